"""The masks on attention's scores, and the one tensor that does their work."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ...rewrite.constants import constant_scalar
from ...rewrite.graphs import Unfusable, other_input, required_input
from ...rewrite.kinds import DEQUANTIZE, QUANTIZE, kind_of
from ...rewrite.shapes.sizes import Dims, Size
from ..editor import Editor
from .indexing import counts_from_zero, reshaped_source

_ABSORBING = -1e30  # adding a score to anything below changes no bit of it
_NEGLIGIBLE = -1e4  # a score below this has a probability of exactly 0 beside any real one
_LOWEST = float(np.finfo(np.float32).min)
_BROADCASTING = ("Add", "Sub", "Mul", "Cast", "Not", "And", "Or", "Equal", "Where")
_ROUNDING = QUANTIZE + DEQUANTIZE
_DEEPEST = 12


@dataclass(frozen=True)
class Mask:
    """`add` adds the tensor. `keep` and `drop` put `fill` where it is false or true.

    Two kinds have no tensor: `floor` is max(scores, fill), and `scale` multiplies the masks before it by `fill`.
    """

    kind: str
    tensor: ir.Value | None
    leading: Dims  # the axes of the scores before the last two, where it applies
    fill: float = -math.inf

    @property
    def adds_exactly(self) -> bool:
        """Whether an addition gives the same scores, and not merely the same probabilities."""
        return self.kind == "scale" or self.fill <= _ABSORBING


def mask_of(editor: Editor, node: ir.Node, scores: ir.Value) -> Mask | None:
    kind, leading = kind_of(node), (editor.facts.dims(node.outputs[0]) or ())[:-2]
    if not editor.facts.is_float(scores) or node.inputs.count(scores) != 1:
        return None
    if kind == "Add":
        return Mask("add", other_input(node, scores), leading)
    if kind == "Max" and len(node.inputs) == 2:
        fill = editor.number(other_input(node, scores))
        return Mask("floor", None, leading, fill) if fill is not None and fill <= _ABSORBING else None
    choice = filling_of(editor, node, scores)
    return choice if choice and choice.fill <= _NEGLIGIBLE else None


def filling_of(editor: Editor, node: ir.Node, value: ir.Value) -> Mask | None:
    """For a Where that chooses between the value and a number."""
    if kind_of(node) != "Where" or value not in node.inputs[1:]:
        return None
    keeps, leading = node.inputs[1] is value, (editor.facts.dims(node.outputs[0]) or ())[:-2]
    fill = editor.number(node.inputs[2 if keeps else 1])
    return None if fill is None else Mask("keep" if keeps else "drop", node.inputs[0], leading, fill)


def emit_mask(editor: Editor, masks: Sequence[Mask], batch: Size, heads: int) -> ir.Value | None:
    """Does to zeros what the masks did to the scores. Layers with the same masks share the result."""
    builder = editor.builder
    combined: ir.Value | None = None
    for mask in masks:
        tensor = mask.tensor and _by_head(editor, _narrowed(editor, mask.tensor), mask.leading, batch, heads)
        if mask.kind == "add":
            combined = tensor if combined is None else builder.shared_op("Add", combined, tensor)
            continue
        fill = builder.constant(np.float32(mask.fill if mask.adds_exactly else _LOWEST), "masked")
        kept = combined or builder.constant(np.float32(0), "unmasked")
        if mask.tensor is None:
            combined = builder.shared_op("Max" if mask.kind == "floor" else "Mul", kept, fill)
        else:
            combined = builder.shared_op("Where", tensor, *((kept, fill) if mask.kind == "keep" else (fill, kept)))
    choice = editor.producer(combined, "Where")
    if choice is not None and [editor.number(value) for value in choice.inputs[1:]] == [0, -math.inf]:
        combined = choice.inputs[0]
    neutral = 1 if editor.facts.of(combined).dtype == ir.DataType.BOOL else 0
    return None if _number(editor, combined) == neutral else combined


def _by_head(editor: Editor, tensor: ir.Value, leading: Dims, batch: Size, heads: int) -> ir.Value:
    """The tensor in a shape that broadcasts to [batch, heads, queries, keys]."""
    if leading == (batch, heads):
        return tensor
    dims = editor.facts.dims(tensor)
    if dims is None:
        raise Unfusable("the rank of its mask is not known")
    if len(dims) <= 4 and all(size == 1 for size in dims[:-2]):
        return tensor
    if len(leading) == 1 and heads == 1:
        return editor.builder.with_axes("Unsqueeze", tensor, [1])
    if dims[:-2] == leading and len(leading) == 1:
        target = editor.builder.integers(-1, heads, 0, 0)
        return editor.builder.shared_op("Reshape", editor.builder.with_axes("Unsqueeze", tensor, [1]), target)
    raise Unfusable("its mask does not broadcast over the batch and the heads")


def _narrowed(editor: Editor, value: ir.Value, depth: int = 0) -> ir.Value:
    """A tensor that broadcasts to this one. Exporters expand a padding mask to queries x keys for no gain."""
    key = "narrowed", editor.graph, value
    if key not in editor.made or editor.made[key].graph is None:
        editor.made[key] = value if depth > _DEEPEST else _narrow(editor, value, depth + 1)
    return editor.made[key]


def _narrow(editor: Editor, value: ir.Value, depth: int) -> ir.Value:
    if (dims := editor.facts.dims(value)) and (source := reshaped_source(editor, value)):
        with suppress(Unfusable):
            return editor.reshaped(source, dims)
    node = editor.producer(value, "Expand", "GreaterOrEqual", *_BROADCASTING, *_ROUNDING)
    if node is None or (kind_of(node) in _ROUNDING and editor.number(node.inputs[1]) is None):
        return value
    if node.op_type == "Expand":
        return _narrowed(editor, required_input(node, 0), depth)
    if node.op_type == "GreaterOrEqual":
        always = editor.number(node.inputs[1]) == 0 and counts_from_zero(editor, required_input(node, 0))
        return editor.builder.constant(np.True_, "true") if always else value
    operands = [operand and _narrowed(editor, operand, depth) for operand in node.inputs]
    if node.op_type in ("And", "Where") and _number(editor, operands[0]) == 1:
        return operands[1] or value
    if node.op_type == "And" and _number(editor, operands[1]) == 1:
        return operands[0] or value
    return value if operands == list(node.inputs) else editor.copy(node, operands).outputs[0]


def _number(editor: Editor, value: ir.Value | None) -> float | None:
    number = editor.number(value)
    return constant_scalar(value) if number is None else number
