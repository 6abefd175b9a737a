"""ONNX's own shape inference, for one node at a time."""

from functools import lru_cache

import onnx
import onnx_ir as ir

from ..resolver import Outline


@lru_cache(maxsize=4096)  # the layers of a model repeat the same few questions
def standard_outputs(
    op_type: str,
    opset: int,
    attributes: tuple[bytes, ...],
    inputs: tuple[tuple[Outline, tuple[int, ...] | None] | None, ...],
    output_count: int,
) -> tuple[Outline, ...]:
    types, data = {}, {}
    for index, operand in enumerate(inputs):
        if operand is not None:
            (dtype, dims), content = operand
            if dtype is None:
                return ()
            types[f"x{index}"] = onnx.helper.make_tensor_type_proto(dtype, dims)
            if content is not None:
                data[f"x{index}"] = onnx.helper.make_tensor("", dtype, [len(content)] if dims else [], content)
    names = [f"y{index}" for index in range(output_count)]
    node = onnx.helper.make_node(op_type, [f"x{i}" if operand else "" for i, operand in enumerate(inputs)], names)
    node.attribute.extend(map(onnx.AttributeProto.FromString, attributes))
    try:
        schema = onnx.defs.get_schema(op_type, opset)
        imports = [onnx.helper.make_opsetid("", opset)]
        results = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
    except (onnx.defs.SchemaError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return ()
    return tuple(_outline_of_type(results.get(name, onnx.TypeProto()).tensor_type) for name in names)


def _outline_of_type(tensor: onnx.TypeProto.Tensor) -> Outline:
    dims = tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim)
    return Outline(
        ir.DataType(tensor.elem_type) if tensor.elem_type else None, dims if tensor.HasField("shape") else None
    )
