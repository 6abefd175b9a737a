"""The opset that a lowered model needs."""

import onnx_ir as ir

from .terms import CAST_TYPES

LEAST_OPSET = 11  # for Round, Range and negative axes

# A narrow type remains where a tensor of it is fed, is an output, or comes from or goes to another operator.
_FIRST_OPSET_OF_CAST = {
    ir.DataType.BFLOAT16: 13,
    ir.DataType.FLOAT8E4M3FN: 19,
    ir.DataType.FLOAT8E5M2: 19,
    ir.DataType.INT4: 21,
    ir.DataType.UINT4: 21,
    ir.DataType.FLOAT8E8M0: 24,
}


def needed_opset(model: ir.Model) -> int:
    opset = LEAST_OPSET
    for node in model.graph.all_nodes():
        for dtype, value in zip(node.meta.get(CAST_TYPES, ()), (*node.inputs, *node.outputs), strict=False):
            if dtype == ir.DataType.FLOAT4E2M1 and value is not None:
                ours = (node.name or "").rpartition("/Cast")[0]
                raise ValueError(
                    f"cannot lower {ours!r}: {value.name!r} is float4_e2m1fn, which stock ONNX Runtime can neither "
                    "read nor write; only a constant, or DynamicQuantV3's codes for a QuantMatmulV5, may have that type"
                )
            opset = max(opset, _FIRST_OPSET_OF_CAST.get(dtype, opset))
    return opset
