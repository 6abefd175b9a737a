"""Points Shape nodes at other tensors, where they alone would keep a fused tensor in memory."""

from itertools import combinations

import onnx_ir as ir

from ..rewrite.graphs import Unfusable, required_input
from ..rewrite.kinds import DYNAMIC_QUANT, PRODUCT
from ..rewrite.shapes.sizes import Size, Symbolic, quotient, total
from .editor import Editor

_MOST_ANCESTORS = 64

_Axis = tuple[ir.Value, int]
_Sources = dict[Size, tuple[_Axis, ...]]  # the axes whose lengths add up to a size


def redirect_shape_readers(editor: Editor) -> None:
    shapes = [node for node in editor.nodes("Shape") if editor.facts.of(node.inputs[0]).activation]
    if not shapes:
        return
    # A product and its quantizer are needed, but their results stay in the cache unless somebody else reads them.
    avoided = _unread_nodes(editor).union(editor.nodes(PRODUCT, DYNAMIC_QUANT))
    for node in shapes:
        measured, sizes = required_input(node, 0), editor.facts.of(node.outputs[0]).items
        if measured.producer() not in avoided or not sizes:
            continue
        sources = _sources(editor, measured, avoided)
        with editor.rewriting(node) as builder:
            parts = [_computed(editor, size, sources) for size in sizes]
            editor.replace(node.outputs[0], builder.op("Concat", *parts, axis=0))


def _unread_nodes(editor: Editor) -> set[ir.Node]:
    """The nodes whose elements reach no output."""
    unread: set[ir.Node] = set()
    for node in reversed(editor.nodes()):
        if all(not value.is_graph_output() and unread.issuperset(editor.readers(value)) for value in node.outputs):
            unread.add(node)
    return unread


def _sources(editor: Editor, value: ir.Value, avoided: set[ir.Node]) -> _Sources:
    """The unknown dimensions of the nearest tensors that are computed anyway."""
    axes: dict[Size, _Axis] = {}
    ancestors = [value]
    for ancestor in ancestors:
        node = ancestor.producer()
        if node is None or node not in avoided:
            for axis, size in enumerate(editor.facts.dims(ancestor) or ()):
                if isinstance(size, Symbolic):
                    axes.setdefault(size, (ancestor, axis))
        elif len(ancestors) < _MOST_ANCESTORS:
            operands = (operand for operand in node.inputs if operand is not None and operand not in ancestors)
            ancestors += [operand for operand in operands if len(editor.facts.dims(operand) or ()) > 1]
    sources: _Sources = {size: (axis,) for size, axis in axes.items()}
    for one, other in combinations(axes, 2):
        sources.setdefault(total((one, other)), (axes[one], axes[other]))
    return sources


def _computed(editor: Editor, size: Size | float | None, sources: _Sources) -> ir.Value:
    """The size as a tensor of one element."""
    builder = editor.builder
    if isinstance(size, int):
        return builder.integers(size)
    for factor, axes in sources.items():
        if isinstance(size, Symbolic) and (rest := quotient(size, factor)) is not None:
            lengths = [
                builder.shared_op("Gather", builder.shared_op("Shape", value), builder.integers(axis))
                for value, axis in axes
            ]
            length = lengths[0] if len(lengths) == 1 else builder.shared_op("Add", *lengths)
            return length if rest == 1 else builder.shared_op("Mul", length, _computed(editor, rest, sources))
    raise Unfusable("no other tensor has this dimension")
