"""Finds softmax(q . k) . v, spelled out or as ONNX's Attention operator."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from ...rewrite.graphs import attribute, last_axes_swapped, optional_input, required_input
from ...rewrite.kinds import is_ours, kind_of
from ...rewrite.shapes.sizes import Dims, Size, product, quotient
from ..editor import Editor
from ..links import link_of
from ..steps import ARITHMETIC, GRID_STEPS, Step, simplified, split_factor
from ..views import RESHAPES, View
from .masks import Mask, filling_of, mask_of

PRODUCTS = ("MatMul", "ms:FusedMatMul")
SWAP_HEADS_AND_ROWS = (0, 2, 1, 3)
_MOST_NODES = 48
_SMALLEST_SCALE = 1e-3  # a huge mask is still huge after it


@dataclass(frozen=True)
class Entry:
    """A query, key or value as the core reads it."""

    value: ir.Value
    by_head: Callable[[View], View | None]  # from a view of the value to [batch, heads, rows, head size]
    past: ir.Value | None = None
    present: ir.Value | None = None


@dataclass
class Core:
    last: ir.Node
    entries: tuple[Entry, ...]  # query, key, value
    dims: Dims  # of its result, by head
    scale: float
    score_steps: list[Step] = field(default_factory=lambda: [Step("mask")])
    probability_steps: list[Step] = field(default_factory=list)
    masks: list[Mask] = field(default_factory=list)
    causal: bool = False
    heads_in_columns: bool = False  # its result is [batch, rows, heads * head size] already


@dataclass(frozen=True)
class _Product:
    left: ir.Value
    right: ir.Value
    right_transposed: bool
    factor: float


@dataclass
class _Path:
    """The nodes between two points of the core, in order, and what they do."""

    start: ir.Node
    nodes: list[ir.Node] = field(default_factory=list)
    actions: list[Step | Mask] = field(default_factory=list)


def cores_of(editor: Editor, node: ir.Node) -> list[Core]:
    """The ways to read the core that ends in this node. They differ only in how a merged batch axis splits."""
    if kind_of(node) == "Attention":
        return _of_operator(editor, node)
    mixing = _product(editor, node)
    if mixing is None or mixing.factor != 1 or (after := _path(editor, mixing.left, ("Softmax",))) is None:
        return []
    softmax = after.start
    if not editor.facts.is_last_axis(
        softmax.inputs[0], attribute(softmax, "axis", -1 if editor.builder.opset > 12 else 1)
    ):
        return []
    before = _path(editor, required_input(softmax, 0), PRODUCTS)
    if before is None or (scoring := _product(editor, before.start)) is None:
        return []
    nodes = [before.start, *before.nodes, softmax, *after.nodes, node]
    scores, result = editor.facts.dims(before.start.outputs[0]) or (), editor.facts.dims(node.outputs[0]) or ()
    if not editor.is_private(nodes, node.outputs[0]) or len(scores) < 3 or product(scores[:-1]) != product(result[:-1]):
        return []
    _absorb_zeroing(before.actions, after.actions)
    probability_steps = [step for step in after.actions if isinstance(step, Step)]
    if len(probability_steps) < len(after.actions) or (scored := _score_steps(before.actions)) is None:
        return []
    score_steps, masks, factor = scored
    cores = []
    for batch, heads in _batch_splits(editor, scores, scoring.left):
        entries = (
            Entry(scoring.left, _by_head(scores, batch, heads)),
            Entry(scoring.right, _by_head(scores, batch, heads, not scoring.right_transposed)),
            Entry(mixing.right, _by_head(result, batch, heads, mixing.right_transposed)),
        )
        dims, steps = (batch, heads, *result[-2:]), simplified(probability_steps, ir.DataType.FLOAT)
        cores.append(Core(node, entries, dims, scoring.factor * factor, score_steps, steps, masks))
    return cores


def _product(editor: Editor, node: ir.Node) -> _Product | None:
    if not editor.facts.is_float(node.outputs[0]):
        return None
    if any(attribute(node, name) for name in ("transA", "transBatchA", "transBatchB")):
        return None
    left, right = required_input(node, 0), required_input(node, 1)
    return _Product(left, right, bool(attribute(node, "transB")), attribute(node, "alpha", 1.0))


def _path(editor: Editor, value: ir.Value, start_kinds: tuple[str, ...], depth: int = 0) -> _Path | None:
    """Walks back from a tensor of scores or probabilities to the node that made them."""
    node = editor.producer(value)
    if node is None or depth > _MOST_NODES:
        return None
    if kind_of(node) in start_kinds:
        return _Path(node)
    dims = editor.facts.dims(value) or ()
    for source, nodes, actions in _hops(editor, node, start_kinds == PRODUCTS):
        source_dims = editor.facts.dims(source) or ()
        keeps_rows = len(dims) > 2 and source_dims[-2:] == dims[-2:] and product(source_dims) == product(dims)
        if keeps_rows and (path := _path(editor, source, start_kinds, depth + 1)):
            path.nodes += nodes
            path.actions += actions
            return path
    return None


def _hops(editor: Editor, node: ir.Node, in_scores: bool) -> list[tuple[ir.Value, list[ir.Node], list[Step | Mask]]]:
    """Each input that the node might be passing on, with the nodes that takes and what they do."""
    if kind_of(node) in RESHAPES:
        return [(required_input(node, 0), [node], [])]
    link = link_of(editor, node)
    if link and link.uniform:
        allowed = all(step.kind in ARITHMETIC or step.kind in GRID_STEPS for step in link.steps)
        return [(link.source, [node], list(link.steps))] if allowed else []
    sources = [value for value in node.inputs if value is not None and editor.sole_reader(value) is node]
    if in_scores:
        return [(source, [node], [mask]) for source in sources if (mask := mask_of(editor, node, source))]
    if test := _nan_test(editor, node):
        return [(required_input(node, 2), [test, node], [])]
    return [(source, [node], [mask]) for source in sources if (mask := filling_of(editor, node, source))]


def _nan_test(editor: Editor, node: ir.Node) -> ir.Node | None:
    """Exporters of SDPA turn the NaN of a fully masked row into zeros, which Attention gives there anyway."""
    test = editor.producer(node.inputs[0], "IsNaN") if kind_of(node) == "Where" else None
    if test is None or editor.number(node.inputs[1]) != 0:
        return None
    tested = required_input(node, 2)
    while tested is not test.inputs[0] and (link := link_of(editor, editor.producer(tested))):
        tested = link.source
    return test if tested is test.inputs[0] else None


def _absorb_zeroing(on_scores: list[Step | Mask], on_probabilities: list[Step | Mask]) -> None:
    """A mask that is applied again after the softmax, with zeros, is a mask of minus infinity."""
    last, first = on_scores[-1:], on_probabilities[:1]
    if last and isinstance(last[0], Mask) and first == [replace(last[0], fill=0)]:
        on_scores[-1] = replace(last[0], fill=-math.inf)
        del on_probabilities[0]


def _score_steps(actions: list[Step | Mask]) -> tuple[list[Step], list[Mask], float] | None:
    """Attention adds one mask, so only a scale may lie between two of them."""
    early: list[Step] = []
    masks: list[Mask] = []
    late: list[Step] = []
    for action in actions:
        if isinstance(action, Step):
            (late if masks else early).append(action)
            continue
        if late:
            rest, between = split_factor(late)
            if rest or not _SMALLEST_SCALE <= between <= 1:
                return None
            masks.append(Mask("scale", None, (), between))
            early, late = [*early, *late], []
        masks.append(action)
    if (late or len(masks) > 1) and not all(mask.adds_exactly for mask in masks):
        return None
    rest, factor = split_factor(early[::-1])
    steps = [*rest[::-1], *([Step("mask")] if masks or not rest else []), *late]
    return simplified(steps, ir.DataType.FLOAT), masks, factor


def _batch_splits(editor: Editor, scores: Dims, query: ir.Value) -> list[tuple[Size, int]]:
    """Candidates for the batch size and the number of heads."""
    leading = product(scores[:-2])
    batches = [scores[0]]
    if len(scores) == 3:  # [batch * heads, ...]: an earlier tensor has the batch on an axis of its own
        value: ir.Value | None = query
        for _ in range(_MOST_NODES):
            batches[:0] = (editor.facts.dims(value) or ())[:2]
            if (node := editor.producer(value)) is None or is_ours(node) or kind_of(node) in PRODUCTS:
                break
            link = link_of(editor, node)
            value = link.source if link else optional_input(node, 0)
    splits = ((batch, quotient(leading, batch)) for batch in dict.fromkeys(batches))
    return [(batch, heads) for batch, heads in splits if isinstance(heads, int)]


def _by_head(result: Dims, batch: Size, heads: int, transposed: bool = False) -> Callable[[View], View | None]:
    def arrange(view: View) -> View | None:
        rank = len(view.axes)
        if rank < 2:
            return None
        view = view.transposed(last_axes_swapped(rank)) if transposed else view
        broadcast = view.repeated((*result[:-2], *view.dims[-2:]))
        return broadcast and broadcast.reshaped((batch, heads, *view.dims[-2:]))

    return arrange


def _heads_from_columns(heads: int) -> Callable[[View], View | None]:
    def arrange(view: View) -> View | None:
        size = quotient(view.dims[-1], heads)
        split = None if size is None else view.reshaped((*view.dims[:2], heads, size))
        return split and split.transposed(SWAP_HEADS_AND_ROWS)

    return arrange


def _of_operator(editor: Editor, node: ir.Node) -> list[Core]:
    facts = editor.facts
    query, key, value = (required_input(node, slot) for slot in range(3))
    dims, mask = facts.dims(query) or (), optional_input(node, 3)
    if not facts.is_float(query) or len(dims) not in (3, 4) or not editor.is_private([node], *node.outputs[:3]):
        return []
    known = {"scale", "is_causal", "q_num_heads", "kv_num_heads", "qk_matmul_output_mode", "softmax_precision"}
    if any(attribute(node, name) not in (0, -1) for name in node.attributes if name not in known) or any(
        node.inputs[6:]
    ):
        return []
    heads = [attribute(node, name, 0) for name in ("q_num_heads", "kv_num_heads", "kv_num_heads")]
    arrangements = [_heads_from_columns(count) if len(dims) == 3 else lambda view: view for count in heads]
    pasts, presents = [None, *node.inputs[4:6], None, None], [None, *node.outputs[1:3], None, None]
    entries = tuple(
        Entry(operand, by_head, past, present if present is not None and present.name else None)
        for operand, by_head, past, present in zip((query, key, value), arrangements, pasts, presents, strict=False)
    )
    view = entries[0].by_head(View.whole(dims))
    causal = bool(attribute(node, "is_causal"))
    # ONNX counts the causal order from the first new key and we from the last: the same for as many keys as queries.
    if (
        view is None
        or not isinstance(size := view.dims[-1], int)
        or (causal and (facts.dims(key) or ())[-2:-1] != dims[-2:-1])
    ):
        return []
    masks = [] if mask is None else [Mask("add", mask, view.dims[:2])]
    scale = attribute(node, "scale", size**-0.5)
    return [Core(node, entries, view.dims, scale, masks=masks, causal=causal, heads_in_columns=len(dims) == 3)]
