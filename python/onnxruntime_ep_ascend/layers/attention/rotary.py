"""Rotary position embedding: x * cos + rotate_half(x) * sin, spelled out or as ONNX's operator."""

from itertools import permutations
from typing import NamedTuple

import onnx_ir as ir

from ...rewrite.graphs import attribute, optional_input, other_input, required_input
from ..editor import Editor
from ..views import View, view_through
from .core import SWAP_HEADS_AND_ROWS


class _Table(NamedTuple):
    value: ir.Value
    head_axis: int | None = None  # where it has its axis of length 1; None for the operator's half tables
    positions: ir.Value | None = None


Rotation = tuple[_Table, _Table]  # cos and sin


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
        cos, sin = (_Table(required_input(node, slot), None, optional_input(node, 3)) for slot in (1, 2))
        return required_input(node, 0), (cos, sin)
    addition = editor.producer(value, "Add")
    terms = [] if addition is None else [editor.producer(term, "Mul") for term in addition.inputs]
    for straight, crossed in permutations(filter(None, terms), 2):
        for half_turned in filter(None, crossed.inputs):
            x = _before_half_turn(editor, half_turned)
            if x is not None and x in straight.inputs and editor.facts.dims(x) == dims:
                tables = other_input(straight, x), other_input(crossed, half_turned)
                if all(_is_table(editor, table, x, head_axis) for table in tables):
                    cos, sin = (_untransposed(editor, table, head_axis) for table in tables)
                    return x, (cos, sin)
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


def _untransposed(editor: Editor, table: ir.Value, head_axis: int) -> _Table:
    """An optimizer may have moved the rotation of just the key across its transpose."""
    node = editor.producer(table, "Transpose")
    if node is not None and tuple(attribute(node, "perm", ())) == SWAP_HEADS_AND_ROWS:
        return _Table(required_input(node, 0), 3 - head_axis)
    return _Table(table, head_axis)


def emit_table(editor: Editor, table: _Table) -> ir.Value:
    """As [1 or batch, rows, head size]. Layers with the same angles share it."""
    builder, (value, head_axis, positions) = editor.builder, table
    if head_axis is None:
        half = value if positions is None else builder.shared_op("Gather", value, positions)
        return builder.shared_op("Concat", half, half, axis=2)
    if (rank := len(editor.facts.dims(value) or ())) < 4:
        value = builder.with_axes("Unsqueeze", value, range(4 - rank))
    widening = editor.producer(value, "Unsqueeze")
    if widening is not None and [axis % 4 for axis in editor.facts.axes(widening) or ()] == [head_axis]:
        return required_input(widening, 0)
    return builder.with_axes("Squeeze", value, [head_axis])
