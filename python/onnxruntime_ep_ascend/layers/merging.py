"""Products that read the same activation become one: q, k and v side by side, gate and up interleaved."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..rewrite.constants import Array, constant_array
from ..rewrite.graphs import Unfusable, attribute, optional_input, required_input
from ..rewrite.kinds import PRODUCT, kind_of
from .alignment import side_by_side
from .editor import Editor
from .links import link_of
from .steps import Step, emit_steps, simplified
from .weights import emit_joined_product

_MOST_NODES = 48


@dataclass
class _Branch:
    """A value as some columns of a source, with steps applied to them."""

    source: ir.Value
    columns: Array
    steps: list[Step]
    nodes: list[ir.Node]


def merge_projections(editor: Editor) -> None:
    for node in editor.nodes("oea:Attention"):
        if optional_input(node, 1) is None:
            continue
        with editor.rewriting(node):
            branches = [_branch(editor, required_input(node, slot)) for slot in range(3)]
            order = np.arange(sum(branch.columns.size for branch in branches))
            packed = _merged(editor, branches, order, node)
            copy = editor.copy(node, [packed, None, None, *node.inputs[3:]])
            copy.name = node.name
            for old, new in zip(node.outputs, copy.outputs, strict=True):
                editor.replace(old, new)


def merge_gates(editor: Editor) -> None:
    for node in editor.nodes("Mul"):
        links = [link_of(editor, editor.producer(value)) for value in node.inputs]
        gated = [link is not None and link.steps[-1].kind == "silu" for link in links]
        if gated.count(True) != 1:
            continue
        with editor.rewriting(node):
            gate, up = (_branch(editor, required_input(node, gated.index(is_gate))) for is_gate in (True, False))
            if not gate.steps or gate.steps.pop().kind != "silu" or gate.columns.size != up.columns.size:
                continue
            interleaved = np.arange(2 * gate.columns.size).reshape(2, -1).T.reshape(-1)
            result = _merged(editor, [gate, up], interleaved, node, Step("swiglu"))
            editor.replace(node.outputs[0], result)


def _merged(editor: Editor, branches: Sequence[_Branch], order: Array, reader: ir.Node, *last: Step) -> ir.Value:
    """The branches' columns side by side, rearranged by `order`."""
    sources = list(dict.fromkeys(branch.source for branch in branches))
    widths = [editor.facts.width(source) or 0 for source in sources]
    starts = dict(zip(sources, np.cumsum([0, *widths]), strict=False))
    columns = np.concatenate([starts[branch.source] + branch.columns for branch in branches])[order]
    as_it_is = len(sources) == 1 and np.array_equal(columns, np.arange(widths[0]))
    joined = [] if as_it_is else [editor.producer(source, PRODUCT) for source in sources]
    nodes = [reader, *(node for branch in branches for node in branch.nodes), *filter(None, joined)]
    if None in joined or not editor.is_private(nodes, *reader.outputs):
        raise Unfusable("not all of them are products that nothing else reads")
    steps = side_by_side([branch.steps for branch in branches], [branch.columns.size for branch in branches])
    result = sources[0] if as_it_is else emit_joined_product(editor, list(filter(None, joined)), columns)
    return emit_steps(editor.builder, result, [*(step.for_columns(order) for step in steps), *last])


def _branch(editor: Editor, value: ir.Value) -> _Branch:
    width = editor.facts.width(value)
    if width is None:
        raise Unfusable("its width is not fixed")
    branch = _Branch(value, np.arange(width), [], [])
    while len(branch.nodes) < _MOST_NODES and (node := editor.producer(branch.source)):
        if (link := link_of(editor, node)) and link.by_column:
            branch.steps[:0] = [step.for_columns(branch.columns) for step in link.steps]
            branch.source = link.source
        elif (picked := _picked_columns(editor, node, branch.source)) is not None:
            branch.columns = picked[branch.columns]
            branch.source = required_input(node, 0)
        else:
            break
        branch.nodes.append(node)
    branch.steps = simplified(branch.steps, editor.facts.of(branch.source).dtype)
    return branch


def _picked_columns(editor: Editor, node: ir.Node, value: ir.Value) -> Array | None:
    """The columns of its input that a Slice, Split or Gather gives as `value`."""
    facts, kind = editor.facts, kind_of(node)
    if kind not in ("Slice", "Split", "Gather") or (width := facts.width(node.inputs[0])) is None:
        return None
    source, columns = node.inputs[0], np.arange(width)
    if kind == "Slice":
        cuts = facts.cuts(node) or ()
        for axis, start, end, step in cuts if len(cuts) == 1 else ():
            if facts.is_last_axis(source, axis) and isinstance(start, int) and isinstance(end, int) and step > 0:
                return columns[start:end:step]
        return None
    if not facts.is_last_axis(source, attribute(node, "axis", 0)):
        return None
    if kind == "Gather":
        indices = constant_array(node.inputs[1])
        return columns[indices] if indices is not None and indices.ndim == 1 and np.all(abs(indices) < width) else None
    widths = [facts.width(part) or 0 for part in node.outputs]
    return np.split(columns, np.cumsum(widths))[node.outputs.index(value)] if sum(widths) == width else None
