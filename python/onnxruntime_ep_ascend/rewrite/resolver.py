"""Puts nodes of our domain to the operators' own resolver."""

from typing import Any, NamedTuple

import onnx_ir as ir

from .. import _native
from .graphs import Unfusable, attribute, rank_of, required_input, type_name, type_named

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


Call = tuple[str, dict[str, Any], list[tuple[str, list[int | None] | None] | None]]


def call_of(node: ir.Node) -> Call:
    """The node as `_native.resolve` and `chips.place` take it."""
    inputs: list[tuple[str, list[int | None] | None] | None] = []
    for value in node.inputs:
        if value is None:
            inputs.append(None)
            continue
        dtype, dims = outline_of(value)
        if dtype is None:
            raise Unfusable(f"the type of {value.name!r} is not known")
        sizes = None if dims is None else [dim if isinstance(dim, int) else None for dim in dims]
        inputs.append((type_name(value), sizes))
    return node.op_type, {name: found.value for name, found in node.attributes.items()}, inputs


def resolve_outputs(node: ir.Node) -> list[Outline]:
    """The outputs of one of our nodes. Raises Unfusable, with the resolver's reason, if it refuses the node."""
    call = call_of(node)
    try:
        _, outputs = _native.resolve(*call)
    except (ValueError, TypeError) as refusal:
        raise Unfusable(f"{node.op_type} does not take it: {refusal}") from refusal
    names = _leading_dims(node)
    return [
        Outline(
            type_named(dtype),
            None if dims is None else tuple(names.get(axis) if dim is None else dim for axis, dim in enumerate(dims)),
        )
        for dtype, dims in outputs
    ]


def _leading_dims(node: ir.Node) -> dict[int, Dim]:
    """The dimensions that the outputs share with the first input, whose names the resolver does not see."""
    if node.op_type == "QuantMatmulV5":
        shared = rank_of(required_input(node, 1)) == 2 and not attribute(node, "transpose_x1", 0)
    else:
        shared = node.op_type in ("DynamicQuantV3", "Normalize") and attribute(node, "quant_mode") != "perchannel"
    return dict(enumerate((outline_of(required_input(node, 0)).dims or ())[:-1])) if shared else {}
