"""Reads a node as Elementwise steps on one of its inputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..rewrite.constants import Array, constant_array, constant_tensor
from ..rewrite.graphs import BYTE_TYPES, attribute, optional_input
from ..rewrite.kinds import DEQUANTIZE, ELEMENTWISE, QUANTIZE, is_ours, kind_of
from .editor import Editor
from .steps import OPERAND_COUNTS, Step, arithmetic, grid_step
from .views import VIEWS

_ACTIVATIONS = {"Relu": "relu", "Gelu": "gelu", "ms:Gelu": "gelu", "ms:BiasGelu": "gelu", "ms:FastGelu": "gelu_tanh"}
_SIGMOID_GATES = {"Swish": 1.0, "ms:QuickGelu": 1.702}  # x * sigmoid(alpha * x), with alpha's default


class Link(NamedTuple):
    node: ir.Node
    source: ir.Value
    steps: Sequence[Step]

    @property
    def uniform(self) -> bool:
        return all(step.uniform for step in self.steps)

    @property
    def by_column(self) -> bool:
        return all(step.by_column for step in self.steps)


def link_of(editor: Editor, node: ir.Node | None) -> Link | None:
    """For an Elementwise, or a standard node whose other operands are constants along the last axis."""
    if node is None or not editor.may_change(node) or (source := optional_input(node, 0)) is None:
        return None
    kind = kind_of(node)
    if kind in ("Add", "Sub", "Mul", "Div"):
        return _arithmetic(editor, node)
    steps: Sequence[Step] | None = None
    if kind == ELEMENTWISE:
        steps = _listed_steps(editor, node)
    elif kind in QUANTIZE + DEQUANTIZE:
        steps = _grid(editor, node)
    elif kind in _ACTIVATIONS and editor.facts.is_float(source):
        steps = _activation(editor, node)
    elif kind in _SIGMOID_GATES and editor.facts.is_float(source):
        steps = sigmoid_gate(attribute(node, "alpha", _SIGMOID_GATES[kind]))
    return Link(node, source, steps) if steps and editor.facts.dims(source) else None


def sigmoid_gate(alpha: float) -> list[Step] | None:
    """The steps of x * sigmoid(alpha * x)."""
    if alpha == 1:
        return [Step("silu")]
    return [arithmetic("mul", alpha), Step("silu"), arithmetic("div", alpha)] if 0.1 < alpha < 10 else None


def ends_foreign_kernel(editor: Editor, link: Link) -> bool:
    """Whether this is the Q of a DQ-Conv-Q or the like, which ONNX Runtime runs on integers only while it is whole."""
    before = link.source.producer()
    if kind_of(link.node) not in QUANTIZE or before is None or is_ours(before) or kind_of(before) in VIEWS:
        return False
    if editor.may_change(before, "Add", "Mul") or link_of(editor, before):
        return False
    feeders = (value.producer() for value in before.inputs if value is not None)
    return any(feeder is not None and kind_of(feeder) in DEQUANTIZE for feeder in feeders)


def _arithmetic(editor: Editor, node: ir.Node) -> Link | None:
    if not editor.facts.is_float(node.outputs[0]):
        return None
    for source, other in (node.inputs, node.inputs[::-1])[: 2 if node.op_type in ("Add", "Mul") else 1]:
        row = editor.row(other, editor.facts.width(source))
        if source is not None and row is not None and editor.facts.dims(source) and editor.keeps_rank(node, source):
            step = arithmetic("add", -row) if node.op_type == "Sub" else arithmetic(node.op_type.lower(), row)
            return Link(node, source, [step])
    return None


def _activation(editor: Editor, node: ir.Node) -> list[Step] | None:
    step = Step("gelu_tanh" if attribute(node, "approximate") == "tanh" else _ACTIVATIONS[kind_of(node)])
    if (bias := optional_input(node, 1)) is None:
        return [step]
    row = editor.row(bias, editor.facts.width(node.inputs[0]))
    return None if row is None else [arithmetic("add", row), step]


def _grid(editor: Editor, node: ir.Node) -> list[Step] | None:
    facts, quantizes = editor.facts, kind_of(node) in QUANTIZE
    numbers, codes = (node.inputs[0], node.outputs[0])[:: 1 if quantizes else -1]
    dtype = facts.of(codes).dtype
    if dtype is None or dtype not in BYTE_TYPES or not facts.is_float(numbers):
        return None
    if attribute(node, "block_size") or attribute(node, "precision", 0) not in (0, ir.DataType.FLOAT):
        return None
    width = facts.width(numbers) if facts.is_last_axis(numbers, attribute(node, "axis", 1)) else None
    scale, given = editor.row(node.inputs[1], width), optional_input(node, 2)
    zero_point = np.zeros((), dtype.numpy()) if given is None else _short_constant(given, width)
    if scale is None or zero_point is None or not np.all((scale >= 2.0**-126) & (scale < np.inf)):
        return None
    return [grid_step("quantize" if quantizes else "dequantize", scale, zero_point)]


def _short_constant(value: ir.Value, width: int | None) -> Array | None:
    tensor = constant_tensor(value)
    if tensor is None or tensor.shape.numpy() not in ((), (1,), (width,)):
        return None
    return tensor.numpy().reshape(() if tensor.size == 1 else -1)


def _listed_steps(editor: Editor, node: ir.Node) -> list[Step] | None:
    kinds = attribute(node, "steps", "").split(",")
    operands = [value for value in node.inputs[1:] if value is not None]
    out_type = editor.facts.of(node.outputs[0]).dtype
    if out_type is None or len(operands) != sum(OPERAND_COUNTS.get(kind, 0) for kind in kinds):
        return None
    width, steps = editor.facts.width(node.inputs[0]), []
    for position, kind in enumerate(kinds, 1):
        tensors = tuple(operands.pop(0) for _ in range(OPERAND_COUNTS.get(kind, 0)))
        rows = [constant_array(value) if kind == "lookup" else _short_constant(value, width) for value in tensors]
        constants = tuple(row for row in rows if row is not None)
        dtype = (tensors[1].dtype if kind == "quantize" else None) or ir.DataType.FLOAT
        if position == len(kinds):
            if kind == "quantize" and dtype != out_type:
                return None
            dtype = out_type
        fixed = len(constants) == len(tensors)
        steps.append(Step(kind, constants if fixed else (), () if fixed else tensors, dtype))
        width = width // 2 if width and kind == "swiglu" else width
    return steps
