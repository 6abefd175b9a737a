"""The outlines of one node's outputs, from the types and shapes that its inputs carry."""

from collections.abc import Sequence

import onnx_ir as ir

from ..constants import constant_tensor
from ..graphs import DOMAIN, is_op, produced_by, rank_of, subgraphs
from ..resolver import Dim, Outline, outline_of, resolve_outputs
from .contents import Items
from .fact import LONGEST_SHAPE, UNKNOWN, Fact
from .rules import output_facts
from .sizes import Size, name_of, named, unknown
from .standard import standard_outputs

# ONNX loses the rank at a Reshape whose target is computed, would copy a Constant's data, and refuses the float16
# input of a DynamicQuantizeLinear, which `quantize_dynamic` writes and DynamicQuantV3 takes.
_NOT_FOR_ONNX = "Reshape", "Constant", "DynamicQuantizeLinear"
_SHAPE_STEPS = "Shape", "Concat", "Unsqueeze", "Squeeze", "Identity", "Gather"


def output_outlines(node: ir.Node, opset: int) -> Sequence[Outline]:
    """For the first outputs. Raises Unfusable if the resolver refuses one of our nodes."""
    if node.domain == DOMAIN:
        return resolve_outputs(node)
    if bodies := subgraphs(node):
        return _by_bodies(node, bodies)
    if node.domain or node.op_type in _NOT_FOR_ONNX:
        return _by_rule(node)
    # ONNX has no answer where an input's type is unknown, or the opset lacks an operator that ONNX Runtime has.
    return _by_onnx(node, opset) or _by_rule(node)


def _by_bodies(node: ir.Node, bodies: list[ir.Graph]) -> Sequence[Outline]:
    if is_op(node, "If"):
        first, second = bodies
        return list(map(_either, first.outputs, second.outputs))
    return [Outline(outline_of(value).dtype, None) for value in bodies[0].outputs[1:]] if is_op(node, "Loop") else ()


def _either(one: ir.Value, other: ir.Value) -> Outline:
    (dtype, first), (_, second) = outline_of(one), outline_of(other)
    if first is None or second is None or len(first) != len(second):
        return Outline(dtype, None)
    return Outline(dtype, tuple(a if a == b else None for a, b in zip(first, second, strict=True)))


def _by_onnx(node: ir.Node, opset: int) -> Sequence[Outline]:
    attributes = tuple(ir.to_proto(found).SerializeToString() for found in node.attributes.values())
    inputs = tuple(None if value is None else (outline_of(value), _small_integers(value)) for value in node.inputs)
    return standard_outputs(node.op_type, opset, attributes, inputs, len(node.outputs))


def _by_rule(node: ir.Node) -> Sequence[Outline]:
    facts = output_facts(node, [_fact_of(value) for value in node.inputs])
    return [Outline(fact.dtype, None if fact.dims is None else tuple(map(_as_dim, fact.dims))) for fact in facts]


def _fact_of(value: ir.Value | None, depth: int = 0) -> Fact:
    if value is None:
        return UNKNOWN
    dtype, dims = outline_of(value)
    sizes = None if dims is None else tuple(_as_size(dim, value, axis) for axis, dim in enumerate(dims))
    return Fact(dtype, sizes, _shape_items(value, depth) if _may_be_shape(value) else None)


def _shape_items(value: ir.Value, depth: int) -> Items | None:
    """The elements of a constant or computed shape, as far as they are known."""
    if (content := _small_integers(value)) is not None:
        return content
    node = produced_by(value, *_SHAPE_STEPS)
    if node is None or depth >= LONGEST_SHAPE:
        return None
    facts = output_facts(node, [_fact_of(operand, depth + 1) for operand in node.inputs])
    return facts[0].items if facts else None


def _may_be_shape(value: ir.Value) -> bool:
    return value.dtype == ir.DataType.INT64 and rank_of(value) in (0, 1)


def _small_integers(value: ir.Value) -> tuple[int, ...] | None:
    """The content of a constant that may be a list of axes, sizes or bounds."""
    tensor = constant_tensor(value) if _may_be_shape(value) else None
    return None if tensor is None or tensor.size > LONGEST_SHAPE else tuple(tensor.numpy().reshape(-1).tolist())


def _as_size(dim: Dim, value: ir.Value, axis: int) -> Size:
    if dim is None:
        return unknown(f"#{id(value)}:{axis}")
    return dim if isinstance(dim, int) else named(dim)


def _as_dim(size: Size | None) -> Dim:
    return size if size is None or isinstance(size, int) else name_of(size)
