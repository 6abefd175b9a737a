"""Nodes that together are a function of one tensor: a spelled-out activation, or anything of an 8-bit value.

They are recognised by the values they give, so the order of factors and the way a cube is written do not matter.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..rewrite.constants import Array
from ..rewrite.graphs import BYTE_TYPES
from ..rewrite.kinds import DEQUANTIZE, PRODUCT, is_ours, kind_of
from .editor import Editor
from .links import link_of, sigmoid_gate
from .steps import ACTIVATIONS, Step, all_codes, emit_steps, erf, sigmoid
from .views import VIEWS

# Compositions of these are analytic, so two that agree at every probe do not differ in between.
_ANALYTIC: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Neg": np.negative,
    "Reciprocal": np.reciprocal,
    "Exp": np.exp,
    "Erf": erf,
    "Tanh": np.tanh,
    "Sigmoid": sigmoid,
}
_POINTWISE: dict[str, Callable[..., Array]] = {
    **_ANALYTIC,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Softplus": lambda x: np.logaddexp(x, 0),
}
_PROBES = np.concatenate([[1.0], np.linspace(-12, 12, 192), np.geomspace(16, 512, 6), -np.geomspace(16, 512, 6)])
_TOLERANCE = 3e-7  # of max(1, |x|): what rounding the constants to float32 can cause
_MOST_NODES = 48


@dataclass
class _Function:
    """A value, as a function of the root."""

    results: Array
    nodes: frozenset[ir.Node] = frozenset()


def fuse_functions(editor: Editor) -> None:
    done: set[ir.Node] = set()
    for root in [value for node in editor.graph for value in node.outputs]:
        dtype = editor.facts.of(root).dtype
        if root.producer() in done or not editor.facts.dims(root):
            continue
        if dtype in BYTE_TYPES and any(editor.may_change(reader, *DEQUANTIZE) for reader in root.consumers()):
            done |= _fuse_lookup(editor, root, dtype)
        elif dtype == ir.DataType.FLOAT and len(root.uses()) > 1:
            done |= _fuse_activation(editor, root)


def _fuse_activation(editor: Editor, root: ir.Value) -> frozenset[ir.Node]:
    for value, function in reversed(_functions_of(editor, root, _PROBES, analytic=True).items()):
        if function.nodes and (steps := _activation_steps(function.results)):
            return _replace(editor, root, value, function, steps)
    return frozenset()


def _activation_steps(results: Array) -> list[Step] | None:
    def matches(expected: Array) -> bool:
        return bool(np.all(np.abs(results - expected) <= _TOLERANCE * np.maximum(1, np.abs(_PROBES))))

    with np.errstate(all="ignore"):
        for name in ("gelu", "gelu_tanh", "silu"):
            if matches(ACTIVATIONS[name](_PROBES)):
                return [Step(name)]
        alpha = float(np.log(results[0] / (1 - results[0])))  # the first probe is 1
        return sigmoid_gate(alpha) if matches(_PROBES * sigmoid(alpha * _PROBES)) else None


def _fuse_lookup(editor: Editor, root: ir.Value, dtype: ir.DataType) -> frozenset[ir.Node]:
    for value, function in reversed(_functions_of(editor, root, all_codes(dtype), analytic=False).items()):
        # A last DQ is left to the chains, which know when the next node needs it.
        if editor.producer(value, *DEQUANTIZE) or not np.isfinite(function.results).all():
            continue
        links = [link_of(editor, node) for node in function.nodes]
        if all(link and not any(step.kind in ("gelu", "gelu_tanh", "silu") for step in link.steps) for link in links):
            continue  # plain arithmetic is quicker than a table
        out_type = editor.facts.of(value).dtype or ir.DataType.FLOAT
        if done := _replace(editor, root, value, function, [Step("lookup", (function.results,), dtype=out_type)]):
            return done
    return frozenset()


def _replace(
    editor: Editor, root: ir.Value, value: ir.Value, function: _Function, steps: list[Step]
) -> frozenset[ir.Node]:
    """The nodes that were replaced, if any."""
    inside = [node for node in function.nodes if not (kind_of(node) in DEQUANTIZE and node.inputs[0] is root)]
    beside_ours = _follows_product(editor, root) or any(map(is_ours, value.consumers()))
    last = value.producer()
    if last is not None and beside_ours and editor.is_private(inside, value):
        with editor.rewriting(last) as builder:
            editor.replace(value, emit_steps(builder, root, steps))
            return function.nodes
    return frozenset()


def _follows_product(editor: Editor, value: ir.Value) -> bool:
    """Elsewhere ONNX Runtime may do better, for example by keeping the layout that its convolutions use."""
    for _ in range(_MOST_NODES):
        node = value.producer()
        if node is None or kind_of(node) == PRODUCT:
            return node is not None
        link = link_of(editor, node)
        source = link.source if link else node.inputs[0] if kind_of(node) in VIEWS else None
        if source is None:
            return False
        value = source
    return False


def _functions_of(editor: Editor, root: ir.Value, probes: Array, analytic: bool) -> dict[ir.Value, _Function]:
    """The values that depend on nothing but the root and numbers, each after those it is computed from."""
    functions = {root: _Function(probes)}
    values = [root]
    for value in values:
        for node in editor.readers(value):
            if len(values) > _MOST_NODES or node.outputs[0] in functions or not editor.may_change(node):
                continue
            results = _evaluate(editor, node, functions, analytic)
            if results is not None and editor.keeps_rank(node, root):
                earlier = (functions[operand].nodes for operand in node.inputs if operand in functions)
                functions[node.outputs[0]] = _Function(results, frozenset([node]).union(*earlier))
                values.append(node.outputs[0])
    return functions


def _evaluate(editor: Editor, node: ir.Node, functions: dict[ir.Value, _Function], analytic: bool) -> Array | None:
    operation = (_ANALYTIC if analytic else _POINTWISE).get(kind_of(node))
    if operation is not None and editor.facts.is_float(node.outputs[0]):
        operands = [functions[value].results if value in functions else editor.number(value) for value in node.inputs]
        if any(operand is None for operand in operands):
            return None
        with np.errstate(all="ignore"):
            return operation(*operands)
    link = None if analytic else link_of(editor, node)
    if link is None or not link.uniform or link.source not in functions:
        return None
    results = functions[link.source].results
    for step in link.steps:
        results = step(results)
    return results
