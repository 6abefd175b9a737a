"""Finds the values inside two models where their difference enters."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from ..differences import difference
from ..feeds import Array, Feeds
from ..rewrite.cleanup import prepare, remove_dead_nodes
from ..rewrite.graphs import attribute, is_op, replace_value, required_input, subgraphs
from .sides import Side

_CUT = "/reference"
_TRACED_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE, ir.DataType.INT8, ir.DataType.UINT8)


@dataclass(frozen=True)
class Layer:
    """A value that both models compute, and the node of the second that makes it."""

    value: str
    node: str
    op_type: str
    own_error: float  # when the second model is given the first one's earlier values
    total_error: float


def trace(first: Side, second: Side, samples: Sequence[Feeds]) -> list[Layer]:
    """Error that has entered spreads, and each later quantization magnifies it. So the second model is also run cut
    apart: every value that it shares with the first is replaced by the first one's, and each piece errs alone."""
    for side in first, second:
        _inline_taken_branches(side.model, samples)
    theirs, ours = _activations(first.model), _activations(second.model)
    shared = [name for name in ours if name in theirs]
    for side, values in [(first, theirs), (second, ours)]:
        side.model.graph.outputs.extend([values[name] for name in shared if not values[name].is_graph_output()])
    run_first, run_whole, run_cut = first.runner(edited=True), second.runner(edited=True), None

    own: dict[str, float] = {}
    total: dict[str, float] = {}
    for sample in samples:
        want, got = run_first(sample), run_whole(sample)
        if run_cut is None:
            shared = [name for name in shared if _outline(want[name]) == _outline(got[name])]
            for name in shared:
                _cut(second.model, ours[name], want[name])
            run_cut = second.runner(edited=True)
        _keep_worst(total, want, got, shared)
        del got
        _keep_worst(own, want, run_cut(sample, {name + _CUT: want[name] for name in shared}), shared)
    makers = {name: ours[name].producer() for name in shared}
    return [Layer(name, node.name or "", node.op_type, own[name], total[name]) for name, node in makers.items() if node]


def _inline_taken_branches(model: ir.Model, samples: Sequence[Feeds]) -> None:
    """A merged decoder is one If on an input. The branch that all samples take is traced like the main graph."""
    graph = model.graph
    for node in [node for node in graph if is_op(node, "If")]:
        name = required_input(node, 0).name or ""
        if not all(name in sample for sample in samples):
            continue
        taken = {"then_branch" if sample[name].all() else "else_branch" for sample in samples}
        if len(taken) > 1:
            continue
        body = attribute(node, taken.pop())
        nodes, results = list(body), [ir.node("Identity", [value]) for value in body.outputs]
        body.outputs.clear()
        body.remove(nodes)
        for value in list(body.initializers):
            graph.initializers.add(body.initializers.pop(value))
        graph.insert_before(node, [*nodes, *results])
        for old, result in zip(node.outputs, results, strict=True):
            replace_value(old, result.outputs[0])
    remove_dead_nodes(model)


def _outline(array: Array) -> tuple[object, ...]:
    return array.dtype, array.shape


def _cut(model: ir.Model, value: ir.Value, example: Array) -> None:
    """Makes the value's readers read a new input."""
    stand_in = ir.val(f"{value.name}{_CUT}", ir.DataType.from_numpy(example.dtype), [None] * example.ndim)
    if value.shape is not None and len(value.shape) == example.ndim:
        stand_in.shape = value.shape
    for node, slot in list(value.uses()):
        node.replace_input_with(slot, stand_in)
    model.graph.inputs.append(stand_in)


def _keep_worst(errors: dict[str, float], want: Feeds, got: Feeds, names: Sequence[str]) -> None:
    for name in names:
        errors[name] = max(errors.get(name, 0), difference(want[name], got[name]).relative_error)


def _activations(model: ir.Model) -> dict[str, ir.Value]:
    """The main graph's numeric values that depend on an input, in running order."""
    prepare(model)
    varying = {value for value in model.graph.inputs if not value.is_initializer()}
    found = {}
    for node in model.graph:
        if subgraphs(node) or not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
            tensors = (value for value in node.outputs if isinstance(value.type, ir.TensorType))
            found.update({value.name: value for value in tensors if value.name and value.dtype in _TRACED_TYPES})
    return found
