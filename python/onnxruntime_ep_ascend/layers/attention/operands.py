"""Traces a query, key or value back to the tensor that holds its heads side by side."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ...rewrite.constants import Array
from ...rewrite.graphs import attribute, required_input
from ...rewrite.kinds import is_ours
from ...rewrite.shapes.sizes import Dims, Size, product
from ..editor import Editor
from ..links import ends_foreign_kernel, link_of
from ..steps import Step, simplified, split_factor
from ..views import VIEWS, Axis, View, view_through
from .core import SWAP_HEADS_AND_ROWS, Entry
from .rotary import Rotation, rotation_of

_MOST_NODES = 32
HEADS_FIRST, ROWS_FIRST, SEQUENCE_FIRST = _LAYOUTS = ((0, 2), (0, 1), (1, 0))  # the axes of the batch and the rows


@dataclass(frozen=True, eq=False)
class Operand:
    """The core reads factor * concat(past, rotation(steps(source's columns)))."""

    source: ir.Value
    layout: tuple[int, int]
    rows: Size
    columns: Array  # [heads, head size], counted over the source's other axes
    steps: list[Step]
    nodes: list[ir.Node]  # from the source to the next stage
    factor: float = 1.0
    rotation: Rotation | None = None
    past: ir.Value | None = None
    present: ir.Value | None = None


def readings_of(editor: Editor, entry: Entry, is_query: bool) -> list[Operand]:
    """The ways to read an operand, those that leave the least outside Attention first."""
    operand = _place(editor, entry)
    if operand is None:
        return []
    readings = [replace(operand, past=entry.past, present=entry.present)]
    if not is_query and entry.past is None and entry.present is None:
        readings = [_without_repeats(operand)]
        readings += filter(None, [_before_cache(editor, readings[-1])])
    readings += filter(None, [_before_rotation(editor, readings[-1])])
    return readings[::-1]


def _place(editor: Editor, entry: Entry, past_output: bool = False) -> Operand | None:
    """Reads the operand from the earliest tensor of which it is provably a selection of columns."""
    values = [entry.value]
    steps: list[list[Step]] = [[]]  # steps[i] follow values[i]
    while len(values) < _MOST_NODES and (node := editor.producer(values[0])) and not is_ours(node):
        if values[0].is_graph_output() and not (past_output and len(values) == 1):
            break
        link = link_of(editor, node)
        if link and link.uniform and not ends_foreign_kernel(editor, link):
            values.insert(0, link.source)
            steps.insert(0, list(link.steps))
        elif editor.may_change(node, *VIEWS):
            values.insert(0, required_input(node, 0))
            steps.insert(0, [])
        else:
            break
    for index, source in enumerate(values):
        for layout in _LAYOUTS:
            if found := _columns(editor, source, layout, values[index + 1 :], entry):
                applied = simplified((step for part in steps[index:] for step in part), editor.facts.of(source).dtype)
                nodes = [node for value in values[index + 1 :] if (node := value.producer()) is not None]
                return Operand(source, layout, *found, applied, nodes)
    return None


def axis_order(layout: tuple[int, int], rank: int) -> list[int]:
    """The permutation that puts the batch and the rows first."""
    return [*layout, *(axis for axis in range(rank) if axis not in layout)]


def _columns(
    editor: Editor, source: ir.Value, layout: tuple[int, int], path: list[ir.Value], entry: Entry
) -> tuple[Size, Array] | None:
    dims = editor.facts.dims(source) or ()
    if len(dims) < 3:
        return None
    order = axis_order(layout, len(dims))
    arranged: Dims = tuple(dims[axis] for axis in order)
    whole, width = View.whole(arranged), product(arranged[2:])
    if not isinstance(width, int):
        return None
    view = view_through(editor.facts, whole.transposed(np.argsort(order).tolist()), path)
    view = view and entry.by_head(view)
    if view is None or len(view.axes) != 4 or (view.axes[0], view.axes[2]) != whole.axes[:2]:
        return None
    heads, elements = _offsets(view.axes[1]), _offsets(view.axes[3])
    if heads is None or elements is None or not heads.size or not elements.size:
        return None
    columns = view.offset + np.add.outer(heads, elements)
    return (arranged[1], columns) if columns.max() < width else None


def _offsets(axis: Axis) -> Array | None:
    offsets = np.zeros(1, np.int64)
    for length, stride in axis:
        if not isinstance(length, int) or not isinstance(stride, int):
            return None
        offsets = np.add.outer(offsets, np.arange(length) * stride).reshape(-1)
    return offsets


def _without_repeats(operand: Operand) -> Operand:
    """Each key or value head once, where it was repeated for a group of query heads."""
    columns = operand.columns
    group = int(np.all(columns == columns[0], axis=1).sum())
    repeats = np.array_equal(np.repeat(columns[::group], group, axis=0), columns)
    return replace(operand, columns=columns[::group]) if repeats else operand


def _scaled_only(editor: Editor, operand: Operand) -> float | None:
    """The factor, if the core reads just a multiple of the whole source, which has an axis for the heads."""
    dims = editor.facts.dims(operand.source) or ()
    rest, factor = split_factor(operand.steps)
    if rest or len(dims) != 4 or (dims[3 - operand.layout[1]], dims[3]) != operand.columns.shape:
        return None
    in_order = np.array_equal(operand.columns.reshape(-1), np.arange(operand.columns.size))
    return operand.factor * factor if in_order and operand.layout != SEQUENCE_FIRST else None


def exits_of(editor: Editor, present: ir.Value) -> set[ir.Node]:
    """The readers that only cast a cache for the model's outputs, as in a widened float16 model."""
    casts = (node for node in editor.readers(present) if editor.may_change(node, "Cast"))
    return {node for node in casts if not node.outputs[0].uses()}


def _before_cache(editor: Editor, operand: Operand) -> Operand | None:
    present, factor = operand.source, _scaled_only(editor, operand)
    if factor is None or operand.layout != HEADS_FIRST or editor.producer(present) is None:
        return None
    # Any other reader might feed this very attention, which then could not be the one to write it.
    exits = exits_of(editor, present)
    values = present, *(node.outputs[0] for node in operand.nodes)
    if any(len(set(editor.readers(value)) - exits) > 1 for value in values):
        return None
    join = editor.producer(present, "Concat")
    if join is not None and len(join.inputs) == 2 and attribute(join, "axis") in (2, -2):
        past, inner = join.inputs[0], _place(editor, Entry(required_input(join, 1), lambda view: view))
    elif present.is_graph_output():
        past, inner = None, _place(editor, Entry(present, lambda view: view), past_output=True)
    else:
        return None
    if inner is None or (inner.source is present and _before_rotation(editor, inner) is None):
        return None
    return replace(inner, factor=factor, past=past, present=present)


def _before_rotation(editor: Editor, operand: Operand) -> Operand | None:
    factor, head_axis = _scaled_only(editor, operand), 3 - operand.layout[1]
    if factor is None or (operand.steps and operand.present is not None):
        return None
    if (found := rotation_of(editor, operand.source, head_axis)) is None:
        return None
    order = range(4) if head_axis == 1 else SWAP_HEADS_AND_ROWS
    inner = _place(editor, Entry(found[0], lambda view: view.transposed(order)))
    return inner and replace(inner, factor=factor, rotation=found[1], past=operand.past, present=operand.present)
