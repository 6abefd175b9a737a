"""Puts nodes of our domain to the operators' own resolver."""

from typing import NamedTuple

import onnx_ir as ir

from .graphs import attribute, required_input

Dim = int | str | None


class Outline(NamedTuple):
    """What is known of a tensor before a run."""

    dtype: ir.DataType | None
    dims: tuple[Dim, ...] | None


def outline_of(value: ir.Value) -> Outline:
    dtype = value.dtype if isinstance(value.type, ir.TensorType) else None
    if value.shape is None:
        return Outline(dtype, None)
    return Outline(
        dtype, tuple((dim if dim >= 0 else None) if isinstance(dim, int) else dim.value for dim in value.shape)
    )


_TYPES = {"float32": "FLOAT", "float8_e4m3fn": "FLOAT8E4M3FN", "float8_e5m2": "FLOAT8E5M2", "hifloat8": "UINT8",
          "float4_e2m1fn": "FLOAT4E2M1", "float8_e8m0fnu": "UINT8"}  # fmt: skip


def resolve_outputs(node: ir.Node) -> list[Outline]:
    def named(name: str, default: str) -> ir.DataType:
        text = attribute(node, name, default)
        return ir.DataType[_TYPES.get(text, text.upper())]

    dims = outline_of(required_input(node, 0)).dims
    if node.op_type == "DynamicQuantV3":
        scale = Outline(named("scale_type", "float32"), None)
        return [Outline(named("dst_type", "int8"), dims), scale, scale]
    if node.op_type == "QuantMatmulV5" and dims is not None:
        weight = outline_of(required_input(node, 1)).dims
        known = weight is not None and len(weight) == 2
        dims = (*dims[:-1], weight[-1 - attribute(node, "transpose_x2", 0)]) if weight and known else None
    return [Outline(named("out_type", "float32"), dims)]
