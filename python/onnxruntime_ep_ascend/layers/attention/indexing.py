"""Finds a Gather whose computed indices take every element in order, and so is only a reshape.

Exporters write `mask[batch_index, key_index]` that way, in some twenty nodes.
"""

import onnx_ir as ir

from ...rewrite.graphs import attribute, required_input
from ...rewrite.shapes.sizes import Size, Symbolic, product
from ..editor import Editor
from ..views import RESHAPES, Run, View, joined, view_through

_DEEPEST = 10


def reshaped_source(editor: Editor, value: ir.Value) -> ir.Value | None:
    """The tensor whose elements the value holds in the same order, if it gets them through indices."""
    gather = editor.producer(before_reshapes(editor, value), "Gather", "GatherND")
    if gather is None or attribute(gather, "axis") or attribute(gather, "batch_dims"):
        return None
    data, indices = required_input(gather, 0), required_input(gather, 1)
    coordinates = [indices]
    if gather.op_type == "GatherND":
        join = editor.producer(indices, "Concat")
        if join is None or not editor.facts.is_last_axis(indices, attribute(join, "axis")):
            return None
        coordinates = [part for part in join.inputs if editor.facts.width(part) == 1 and part is not None]
        if len(coordinates) != len(join.inputs):
            return None
    indexed = (editor.facts.dims(data) or ())[: len(coordinates)]
    views = [_times(_numbers(editor, part), product(indexed[axis + 1 :])) for axis, part in enumerate(coordinates)]
    addresses = _sum(views)
    if addresses is None or len(indexed) != len(coordinates) or addresses.order != View.whole(indexed).order:
        return None
    return before_reshapes(editor, data)


def before_reshapes(editor: Editor, value: ir.Value) -> ir.Value:
    while node := editor.producer(value, *RESHAPES):
        value = required_input(node, 0)
    return value


def counts_from_zero(editor: Editor, value: ir.Value) -> bool:
    node = editor.producer(before_reshapes(editor, value), "Range")
    return node is not None and editor.number(node.inputs[0]) == 0 and editor.number(node.inputs[2]) == 1


def _numbers(editor: Editor, value: ir.Value | None, depth: int = 0) -> View | None:
    """An integer tensor as a view of the sequence 0, 1, 2, ..."""
    node, dims = editor.producer(value, "Range", "Add", "Mul", "Expand", *RESHAPES), editor.facts.dims(value)
    if value is None or node is None or dims is None or depth > _DEEPEST:
        return None
    if node.op_type == "Range":
        return View.whole(dims) if counts_from_zero(editor, value) else None
    first = _numbers(editor, node.inputs[0], depth + 1)
    if node.op_type == "Add":
        return _sum([view and view.repeated(dims) for view in (first, _numbers(editor, node.inputs[1], depth + 1))])
    if node.op_type == "Mul":
        factor, *more = editor.facts.of(node.inputs[1]).items or (None,)
        return _times(first, factor) if isinstance(factor, int | Symbolic) and not more else None
    return view_through(editor.facts, first, [value])


def _times(view: View | None, factor: Size) -> View | None:
    if view is None:
        return None
    return View(tuple(joined(Run(run.length, product((run.stride, factor))) for run in axis) for axis in view.axes))


def _sum(views: list[View | None]) -> View | None:
    """For views of one shape, of which no two vary along the same axis."""
    known = [view for view in views if view is not None]
    if len(known) < len(views) or len({view.dims for view in known}) != 1:
        return None
    axes = []
    for choices in zip(*(view.axes for view in known), strict=True):
        varying = [axis for axis in choices if any(run.stride != 0 for run in axis)]
        if len(varying) > 1:
            return None
        axes.append((varying or choices)[0])
    return View(tuple(axes))
