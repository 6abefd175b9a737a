"""Which nodes the user allows to be rewritten."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import onnx_ir as ir

from .graphs import DOMAIN, Unfusable
from .products import is_product

Patterns = str | Iterable[str] | None

_EXCLUDED = "ascend.excluded"


def select_nodes(model: ir.Model, include: Patterns = None, exclude: Patterns = None) -> None:
    """Marks the nodes that must stay as they are: those excluded, and with `include` all other products.

    A pattern is a node's name, a shell-style wildcard over names, or an operator type.
    """
    nodes = list(model.graph.all_nodes())
    # Fusing merges and renames nodes, so the patterns that made a model need not all match it.
    strict = DOMAIN not in model.opset_imports
    kept = _matching(nodes, exclude, strict)
    if include := _listed(include):
        kept |= set(filter(is_product, nodes)) - _matching(nodes, include, strict)
    for node in kept:
        node.meta[_EXCLUDED] = True


def is_excluded(node: ir.Node | None) -> bool:
    return node is not None and _EXCLUDED in node.meta


def check_allowed(node: ir.Node) -> None:
    if is_excluded(node):
        raise Unfusable(f"node {node.name!r} is excluded")


def _listed(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns or ())


def _matching(nodes: list[ir.Node], patterns: Patterns, strict: bool) -> set[ir.Node]:
    by_name: dict[str, list[ir.Node]] = {}
    for node in nodes:
        by_name.setdefault(node.name or "", []).append(node)
    matched: set[ir.Node] = set()
    for pattern in _listed(patterns):
        found = by_name.get(pattern) or [
            node for node in nodes if node.op_type == pattern or fnmatchcase(node.name or "", pattern)
        ]
        if strict and not found:
            raise ValueError(f"no node matches {pattern!r}: `ort-ascend inspect` lists the products' names")
        matched.update(found)
    return matched
