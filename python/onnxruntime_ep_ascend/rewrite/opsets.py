"""Brings a model's standard operators to a later opset. Do it before `prepare`."""

import onnx
import onnx_ir as ir


def raise_opset(model: ir.Model, opset: int, required: bool = True) -> None:
    """Unless the opset is `required`, a model that the converter leaves as it is may keep its own."""
    current = model.opset_imports.get("", 0)
    if current >= opset:
        return
    if any(not node.domain for node in model.graph.all_nodes()):
        from onnxscript import version_converter  # slow to import, and seldom needed

        refusal = ValueError(f"the model needs opset {opset}, and cannot be converted from {current}")
        try:
            version_converter.convert_version(model, opset, fallback=True)
        except (RuntimeError, ir.passes.PassError) as error:
            raise refusal from error
        if model.opset_imports[""] != opset:
            if required:
                raise refusal
            return
    model.opset_imports[""] = opset
    least_ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    model.ir_version = max(model.ir_version, least_ir_version)
