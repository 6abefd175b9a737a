"""LayerNorm and RMSNorm, as operators or spelled out, become Normalize."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..rewrite.graphs import DOMAIN, Unfusable, attribute, optional_input, other_input, required_input
from ..rewrite.kinds import kind_of
from .editor import Editor

_OPERATORS = {"LayerNormalization": "layer", "RMSNormalization": "rms", "SimplifiedLayerNormalization": "rms"}
_WITH_SKIP = {"ms:SkipLayerNormalization": "layer", "ms:SkipSimplifiedLayerNormalization": "rms"}


@dataclass
class _Norm:
    kind: str
    x: ir.Value
    epsilon: float
    scale: ir.Value | None = None
    bias: ir.Value | None = None


def fuse_norms(editor: Editor) -> None:
    for node in editor.nodes(*_OPERATORS, *_WITH_SKIP, "ReduceMean"):
        if not editor.facts.is_float(node.inputs[0]) or editor.facts.width(node.inputs[0]) is None:
            continue
        if kind_of(node) in _OPERATORS:
            _fuse_operator(editor, node)
        elif kind_of(node) in _WITH_SKIP:
            _fuse_with_skip(editor, node)
        else:
            _fuse_spelled_out(editor, node)


def _fuse_operator(editor: Editor, node: ir.Node) -> None:
    x, scale, bias = required_input(node, 0), optional_input(node, 1), optional_input(node, 2)
    if editor.facts.is_last_axis(x, attribute(node, "axis", -1)) and editor.is_private([node], node.outputs[0]):
        norm = _Norm(_OPERATORS[kind_of(node)], x, attribute(node, "epsilon", 1e-5), scale, bias)
        with editor.rewriting(node):
            editor.replace(node.outputs[0], _emit(editor, norm))


def _fuse_with_skip(editor: Editor, node: ir.Node) -> None:
    kind = _WITH_SKIP[kind_of(node)]
    x, skip, scale, bias, early_bias = (optional_input(node, index) for index in range(5))
    if kind == "rms":
        bias, early_bias = None, bias
    if not editor.is_private([node], node.outputs[0], *node.outputs[3:]):
        return
    with editor.rewriting(node) as builder:
        summed = builder.op("Add", x if early_bias is None else builder.op("Add", x, early_bias), skip)
        normalized = _emit(editor, _Norm(kind, summed, attribute(node, "epsilon", 1e-12), scale, bias))
        editor.replace(node.outputs[0], normalized)
        if len(node.outputs) > 3 and node.outputs[3].name:
            editor.replace(node.outputs[3], summed)


def _fuse_spelled_out(editor: Editor, mean: ir.Node) -> None:
    """Starts from the mean of the squares, which both kinds have."""
    square = editor.producer(mean.inputs[0], "Pow", "Mul")
    shift = editor.sole_reader(mean.outputs[0], "Add")
    if square is None or shift is None or not _is_row_mean(editor, mean) or not _is_square(editor, square):
        return
    x, epsilon = required_input(square, 0), editor.number(other_input(shift, mean.outputs[0]))
    division = _division_by_root(editor, x, shift.outputs[0])
    if epsilon is None or not division or not editor.keeps_rank(division[-1], x):
        return
    nodes = [square, mean, shift, *division]
    if not editor.is_private(nodes, nodes[-1].outputs[0]):
        return
    norm = _Norm("rms", x, epsilon)
    if (centring := _centring(editor, x)) and editor.is_private([*centring, *nodes], nodes[-1].outputs[0]):
        norm = _Norm("layer", required_input(centring[-1], 0), epsilon)
    norm.scale = _take_row_operand(editor, nodes, "Mul")
    norm.bias = _take_row_operand(editor, nodes, "Add")
    with editor.rewriting(nodes[-1]):
        editor.replace(nodes[-1].outputs[0], _emit(editor, norm))


def _is_row_mean(editor: Editor, mean: ir.Node) -> bool:
    axes = editor.facts.axes(mean) or ()
    return len(axes) == 1 and editor.facts.is_last_axis(mean.inputs[0], axes[0]) and attribute(mean, "keepdims", 1) == 1


def _is_square(editor: Editor, node: ir.Node) -> bool:
    return editor.number(node.inputs[1]) == 2 if node.op_type == "Pow" else node.inputs[0] is node.inputs[1]


def _division_by_root(editor: Editor, x: ir.Value, variance: ir.Value) -> list[ir.Node]:
    """The nodes that compute x * variance ** -0.5, or none."""
    nodes: list[ir.Node] = []
    power, value = 1.0, variance
    while len(nodes) < 4 and (node := editor.sole_reader(value, "Sqrt", "Pow", "Reciprocal", "Div", "Mul")):
        nodes.append(node)
        if node.op_type == "Mul":
            return nodes if other_input(node, value) is x and power == -0.5 else []
        if node.op_type == "Div" and node.inputs[0] is x:
            return nodes if power == 0.5 else []
        if node.op_type == "Div" and editor.number(node.inputs[0]) != 1:
            return []
        power *= {"Sqrt": 0.5, "Reciprocal": -1, "Div": -1}.get(node.op_type) or editor.number(node.inputs[1]) or 0
        value = node.outputs[0]
    return []


def _centring(editor: Editor, value: ir.Value) -> list[ir.Node]:
    difference = editor.producer(value, "Sub")
    if difference is None or (mean := editor.producer(difference.inputs[1], "ReduceMean")) is None:
        return []
    return [mean, difference] if mean.inputs[0] is difference.inputs[0] and _is_row_mean(editor, mean) else []


def _take_row_operand(editor: Editor, nodes: list[ir.Node], op_type: str) -> ir.Value | None:
    """Extends `nodes` by the next one if it applies a number to each column, and returns those numbers."""
    value = nodes[-1].outputs[0]
    node = editor.sole_reader(value, op_type)
    if node is None or not editor.keeps_rank(node, value):
        return None
    operand, width = other_input(node, value), editor.facts.width(value)
    if operand is value or (editor.row(operand, width) is None and editor.facts.dims(operand) != (width,)):
        return None
    nodes.append(node)
    return operand


def _emit(editor: Editor, norm: _Norm) -> ir.Value:
    width = editor.facts.width(norm.x) or 0
    scale = editor.builder.constant(np.ones(width, np.float32), "ones") if norm.scale is None else norm.scale
    rows = [_as_row(editor, value, width) for value in (scale, norm.bias) if value is not None]
    return editor.builder.op("Normalize", norm.x, *rows, domain=DOMAIN, kind=norm.kind, epsilon=float(norm.epsilon))


def _as_row(editor: Editor, value: ir.Value, width: int) -> ir.Value:
    fits = editor.facts.is_float(value) and editor.facts.dims(value) == (width,)
    if not (fits and value.producer() is None) and (row := editor.row(value, width)) is not None:
        return editor.builder.constant(np.broadcast_to(row, width).copy(), f"{value.name}/row")
    if not fits:
        raise Unfusable("its scale or bias is not one number for each column")
    return value
