"""Follows attention's result through the transposes and reshapes that put its heads side by side again."""

from dataclasses import dataclass

import onnx_ir as ir

from ...rewrite.kinds import is_ours
from ...rewrite.shapes.sizes import Dims
from ..editor import Editor
from ..links import link_of
from ..steps import Step, emit_steps, simplified
from ..views import REARRANGEMENTS, View, view_through
from .core import SWAP_HEADS_AND_ROWS, Core

_MOST_NODES = 32
_AS_WRITTEN, _SEQUENCE_FIRST = (0, 1, 2, 3), (1, 0, 2, 3)


@dataclass(frozen=True)
class Result:
    """`value` is [batch, rows, heads, head size] with its axes in `order`, after steps and a reshape."""

    value: ir.Value
    dims: Dims
    order: tuple[int, ...]
    steps: list[Step]


def result_of(editor: Editor, core: Core) -> Result | None:
    batch, heads, rows, size = core.dims
    dims = batch, rows, heads, size
    whole, value = View.whole(dims), core.last.outputs[0]
    written = whole if core.heads_in_columns else whole.transposed(SWAP_HEADS_AND_ROWS)
    view = written.reshaped(editor.facts.dims(value) or ())
    steps: list[Step] = []
    results: dict[tuple[int, ...], Result] = {}
    for _ in range(_MOST_NODES):
        if view is None:
            break
        if editor.producer(value, *REARRANGEMENTS) or not steps:
            for order in (_AS_WRITTEN, _SEQUENCE_FIRST, SWAP_HEADS_AND_ROWS):
                if view.order == whole.transposed(order).order:
                    results[order] = Result(value, dims, order, simplified(steps, ir.DataType.FLOAT))
        node = editor.sole_reader(value)
        link = None if is_ours(node) else link_of(editor, node)
        if link and link.uniform:
            steps += link.steps
        elif node is None or not editor.may_change(node, *REARRANGEMENTS):
            break
        assert node is not None
        value = node.outputs[0]
        view = view_through(editor.facts, view, [value])
    return results.get(_AS_WRITTEN) or results.get(_SEQUENCE_FIRST) or results.get(SWAP_HEADS_AND_ROWS)


def emit_result(editor: Editor, result: Result, attended: ir.Value) -> ir.Value:
    """The value that replaces the result, from Attention's output."""
    builder = editor.builder
    value = emit_steps(builder, attended, result.steps)
    if result.order == _SEQUENCE_FIRST:
        value = builder.op("Transpose", value, perm=[1, 0, 2])
    elif result.order == SWAP_HEADS_AND_ROWS:
        value = builder.op("Transpose", editor.reshaped(value, result.dims), perm=list(result.order))
    return editor.reshaped(value, editor.facts.dims(result.value) or ())
