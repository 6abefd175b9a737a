"""Runs of elementwise nodes beside ours become one Elementwise, which after a product is its epilogue."""

from dataclasses import dataclass
from itertools import dropwhile

import onnx_ir as ir

from ..rewrite.kinds import DEQUANTIZE, ELEMENTWISE, PRODUCT, is_ours, kind_of
from ..rewrite.shapes.sizes import Dims
from .editor import Editor
from .links import Link, ends_foreign_kernel, link_of
from .steps import ARITHMETIC, MOST_STEPS, Step, emit_steps, simplified


@dataclass
class _Chain:
    links: list[Link]
    follows_ours: bool = False  # its source comes from one of our nodes, perhaps through other chains

    @property
    def source(self) -> ir.Value:
        return self.links[0].source

    @property
    def result(self) -> ir.Value:
        return self.links[-1].node.outputs[0]

    def steps(self, editor: Editor, *more: Link) -> list[Step]:
        steps = (step for link in (*self.links, *more) for step in link.steps)
        return simplified(steps, editor.facts.of(self.source).dtype)


def fuse_chains(editor: Editor) -> None:
    absorbed: set[ir.Node] = set()
    for chain in reversed(_find_chains(editor)):  # readers first: what becomes of them decides
        readers = editor.readers(chain.result)
        if kind_of(chain.links[-1].node) in DEQUANTIZE and not all(is_ours(n) or n in absorbed for n in readers):
            chain.links.pop()  # ONNX Runtime needs it to run the next node on integers
        if not chain.links or not _pays(editor, chain):
            continue
        steps = chain.steps(editor)
        with editor.rewriting(chain.links[-1].node) as builder:
            if steps:
                editor.replace(chain.result, emit_steps(builder, chain.source, steps))
            else:
                editor.bypass(chain.result, chain.source)
            absorbed.update(link.node for link in chain.links)


def _find_chains(editor: Editor) -> list[_Chain]:
    """In the order of their last nodes."""
    chains: dict[ir.Value, _Chain] = {}
    for node in editor.nodes():
        link = link_of(editor, node) or _link_of_two_tensors(editor, node, chains)
        if link is None or ends_foreign_kernel(editor, link):
            continue
        chain = chains.get(link.source)
        if chain and _is_last_use(editor, link) and len(chain.steps(editor, link)) <= MOST_STEPS:
            del chains[link.source]
            chain.links.append(link)
        else:
            chain = _Chain([link], chain.follows_ours if chain else is_ours(link.source.producer()))
        chain.follows_ours |= is_ours(node)
        chains[node.outputs[0]] = chain
    return list(chains.values())


def _is_last_use(editor: Editor, link: Link) -> bool:
    return editor.sole_reader(link.source) is link.node and link.node.inputs.count(link.source) == 1


def _link_of_two_tensors(editor: Editor, node: ir.Node, chains: dict[ir.Value, _Chain]) -> Link | None:
    """A residual, a gate or a fed bias. It joins the operand that comes straight from a product, if one does."""
    if kind_of(node) not in ("Add", "Mul") or not editor.facts.is_float(node.outputs[0]):
        return None
    kind, (one, other) = node.op_type.lower(), node.inputs
    links = [
        Link(node, x, [Step(kind, tensors=(y,))])
        for x, y in ((one, other), (other, one))
        if x is not None and y is not None and _is_quick_operand(editor.facts.dims(x), editor.facts.dims(y))
    ]

    def merit(link: Link) -> tuple[bool, bool, bool]:
        chain = chains.get(link.source) or _Chain([link])
        joins = _is_last_use(editor, link)
        epilogue = editor.producer(chain.source, PRODUCT) is not None and _is_last_use(editor, chain.links[0])
        return joins and epilogue, joins and link.source in chains, is_ours(link.source.producer())

    return max(links, key=merit, default=None)


def _is_quick_operand(dims: Dims | None, operand: Dims | None) -> bool:
    """Whether it is shaped like the last axes. Elementwise would be right with any broadcast, but not fast."""
    if not dims or not operand or len(operand) > len(dims):
        return False
    ones = list(dropwhile(bool, (size == 1 for size in operand)))
    return ones == [size == 1 for size in dims[len(dims) - len(ones) :]]


def _pays(editor: Editor, chain: _Chain) -> bool:
    if len(chain.links) == 1 and kind_of(chain.links[0].node) == ELEMENTWISE:
        return False
    if chain.follows_ours:
        return True
    steps = chain.steps(editor)
    return any(map(is_ours, chain.result.consumers())) and not (len(steps) == 1 and steps[0].kind in ARITHMETIC)
