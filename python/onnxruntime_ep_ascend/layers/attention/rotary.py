"""Rotary position embedding: x * cos + rotate_half(x) * sin, spelled out or as ONNX's operator."""

from dataclasses import dataclass
from itertools import permutations

import onnx_ir as ir

from ...rewrite.graphs import attribute, optional_input, other_input, required_input
from ..editor import Editor
from ..views import View, view_through


@dataclass(frozen=True)
class Rotation:
    cos: ir.Value
    sin: ir.Value
    head_axis: int | None  # where the tables have their axis of length 1; None for the operator's half tables
    positions: ir.Value | None = None


def rotation_of(editor: Editor, value: ir.Value, head_axis: int) -> tuple[ir.Value, Rotation] | None:
    """The tensor of rank 4 that `value` is the rotated form of, and the angles."""
    dims = editor.facts.dims(value) or ()
    if node := editor.producer(value, "RotaryEmbedding"):
        if (
            head_axis != 1
            or attribute(node, "interleaved")
            or attribute(node, "rotary_embedding_dim", 0) not in (0, dims[-1])
        ):
            return None
        cos, sin = required_input(node, 1), required_input(node, 2)
        return required_input(node, 0), Rotation(cos, sin, None, optional_input(node, 3))
    addition = editor.producer(value, "Add")
    terms = [] if addition is None else [editor.producer(term, "Mul") for term in addition.inputs]
    for straight, crossed in permutations(filter(None, terms), 2):
        for half_turned in filter(None, crossed.inputs):
            x = _before_half_turn(editor, half_turned)
            if x is not None and x in straight.inputs and editor.facts.dims(x) == dims:
                cos, sin = other_input(straight, x), other_input(crossed, half_turned)
                if _is_table(editor, cos, x, head_axis) and _is_table(editor, sin, x, head_axis):
                    return x, Rotation(cos, sin, head_axis)
    return None


def _before_half_turn(editor: Editor, value: ir.Value) -> ir.Value | None:
    """x, if the value is x's second half negated, followed by its first."""
    facts, join = editor.facts, editor.producer(value, "Concat")
    if join is None or len(join.inputs) != 2 or not facts.is_last_axis(value, attribute(join, "axis")):
        return None
    negation, cut = editor.producer(join.inputs[0], "Neg"), editor.producer(join.inputs[1], "Slice", "Split")
    if negation is None or cut is None or (other_cut := editor.producer(negation.inputs[0], "Slice", "Split")) is None:
        return None
    x = required_input(cut, 0)
    width, whole = facts.width(x), View.whole(facts.dims(x) or ())
    if other_cut.inputs[0] is not x or not width or width % 2:
        return None
    halves = [view_through(facts, whole, [half]) for half in (required_input(join, 1), required_input(negation, 0))]
    return x if halves == [whole.sliced(-1, start, width // 2) for start in (0, width // 2)] else None


def _is_table(editor: Editor, table: ir.Value, x: ir.Value, head_axis: int) -> bool:
    dims, wanted = editor.facts.dims(table) or (), editor.facts.dims(x) or ()
    if not 2 <= len(dims) <= 4:
        return False
    dims, row_axis = (1,) * (4 - len(dims)) + dims, 3 - head_axis
    return dims[head_axis] == 1 and dims[3] == wanted[3] and (dims[row_axis] != 1 or wanted[row_axis] == 1)


def emit_tables(editor: Editor, rotation: Rotation) -> list[ir.Value]:
    """cos and sin as [1 or batch, rows, head size]. Layers with the same angles share them."""
    return [_table(editor, table, rotation) for table in (rotation.cos, rotation.sin)]


def _table(editor: Editor, table: ir.Value, rotation: Rotation) -> ir.Value:
    builder, rank = editor.builder, len(editor.facts.dims(table) or ())
    if rotation.head_axis is None:
        half = table if rotation.positions is None else builder.shared_op("Gather", table, rotation.positions)
        return builder.shared_op("Concat", half, half, axis=2)
    if rank < 4:
        table = editor.with_axes("Unsqueeze", table, range(4 - rank))
    widening = editor.producer(table, "Unsqueeze")
    if widening is not None and [axis % 4 for axis in editor.facts.axes(widening) or ()] == [rotation.head_axis]:
        return required_input(widening, 0)
    return editor.with_axes("Squeeze", table, [rotation.head_axis])
