"""Attention, with the reshapes, rotary embedding and cache around it, becomes one node on the projections."""

import itertools
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ...rewrite.graphs import DOMAIN
from ...rewrite.shapes.sizes import product
from ..editor import Editor
from ..steps import Step, emit_steps, operands_of, signed, simplified, split_factor
from .core import PRODUCTS, Core, cores_of
from .masks import emit_mask
from .operands import HEADS_FIRST, ROWS_FIRST, Operand, axis_order, exits_of, readings_of
from .results import Result, emit_result, result_of
from .rotary import emit_table


def fuse_attention(editor: Editor) -> None:
    for node in editor.nodes("Attention", *PRODUCTS):
        for core in cores_of(editor, node):
            readings = [readings_of(editor, entry, slot == 0) for slot, entry in enumerate(core.entries)]
            operands = next((three for three in itertools.product(*readings) if _fit_together(core, *three)), None)
            if operands and (result := result_of(editor, core)):
                with editor.rewriting(node):
                    _emit(editor, core, list(operands), result)
                    break


def _fit_together(core: Core, query: Operand, key: Operand, value: Operand) -> bool:
    _, heads, rows, size = core.dims
    return (
        (query.rows, *query.columns.shape) == (rows, heads, size)
        and key.columns.shape == value.columns.shape
        and key.columns.shape[1] == size
        and (key.past is None or key.rows == value.rows)
        and (key.past is None) == (value.past is None)
        and query.rotation == key.rotation
        and (value.rotation, value.factor) == (None, 1)
        and all(operand.source is not operand.present for operand in (key, value))
        and (key.rows == rows or key.rotation is None)
        # Transposing a long cache in each step of decoding costs more than the fusion saves, unless it is requantized.
        and (key.rows == rows or key.layout != HEADS_FIRST or bool(key.steps and key.steps[-1].kind == "dequantize"))
    )


def _emit(editor: Editor, core: Core, operands: list[Operand], result: Result) -> None:
    builder, scale = editor.builder, core.scale
    for slot, operand in enumerate(operands[:2]):
        steps, factor = split_factor(operand.steps) if operand.present is None else (operand.steps, 1)
        operands[slot] = replace(operand, steps=steps)
        scale *= operand.factor * factor
    query, key, value = operands

    grids: list[ir.Value | None] = [None, None]
    if all(map(_is_dequantized, operands)):
        last_steps = [signed(operand.steps[-1], "quantize") for operand in operands]
        parts = zip(*(step.constants for step in last_steps), strict=True)
        grids = [builder.constant(np.stack(part), "attention_grid") for part in parts]
        operands = [_followed_by(editor, operand, step) for operand, step in zip(operands, last_steps, strict=True)]

    heads = len(query.columns)
    inputs = [
        *(_projection(editor, operand) for operand in operands),
        emit_mask(editor, core.masks, core.dims[0], heads),
        key.past,
        value.past,
        *([None, None] if query.rotation is None else [emit_table(editor, table) for table in query.rotation]),
        *grids,
        *operands_of(builder, [*core.score_steps, *core.probability_steps]),
    ]
    attributes = {
        "num_heads": heads,
        "kv_num_heads": len(key.columns),
        "scale": float(scale),
        "causal": int(core.causal) or None,
        "score_steps": ",".join(step.kind for step in core.score_steps),
        "probability_steps": ",".join(step.kind for step in core.probability_steps) or None,
    }
    presents = key.present, value.present
    node = builder.node("Attention", inputs, attributes, domain=DOMAIN, outputs=3 if any(presents) else 1)
    editor.replace(result.value, emit_result(editor, result, node.outputs[0]))
    for old, new in zip(presents, node.outputs[1:], strict=False):
        if old is not None:
            _replace_cache(editor, old, new, core.last)


def _is_dequantized(operand: Operand) -> bool:
    plain = operand.rotation is None and operand.past is None and operand.present is None
    return plain and bool(operand.steps) and operand.steps[-1].kind == "dequantize"


def _followed_by(editor: Editor, operand: Operand, step: Step) -> Operand:
    return replace(operand, steps=simplified([*operand.steps, step], editor.facts.of(operand.source).dtype))


def _projection(editor: Editor, operand: Operand) -> ir.Value:
    """The operand as [batch, rows, heads * head size]."""
    builder, value = editor.builder, operand.source
    if operand.layout != ROWS_FIRST:
        value = builder.shared_op(
            "Transpose", value, perm=axis_order(operand.layout, len(editor.facts.dims(value) or ()))
        )
    dims = editor.facts.dims(value) or ()
    width = product(dims[2:])
    value = editor.reshaped(value, (*dims[:2], width))
    columns = operand.columns.reshape(-1)
    start, end = int(columns[0]), int(columns[0]) + columns.size
    if not np.array_equal(columns, np.arange(start, end)) or (columns.size != width and builder.opset < 10):
        value = builder.op("Gather", value, builder.constant(columns, "columns"), axis=2)
    elif columns.size != width:
        value = builder.op("Slice", value, *map(builder.integers, (start, end, 2)))
    return emit_steps(builder, value, operand.steps)


def _replace_cache(editor: Editor, old: ir.Value, new: ir.Value, last: ir.Node) -> None:
    """The nodes that Attention replaces go on reading the old cache, since its mask may be cut to their shape."""
    exits = exits_of(editor, old)
    uses = [] if old.producer() is last else [use for use in old.uses() if use.node not in exits]
    editor.replace(old, new)
    for node, slot in uses:
        node.replace_input_with(slot, old)
