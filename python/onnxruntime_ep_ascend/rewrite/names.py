"""Gives every node and value a name of its own."""

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable

import onnx_ir as ir

from .graphs import subgraphs


def make_names_unique(model: ir.Model) -> None:
    """onnx-ir's pass for this also names the optional outputs that a node leaves out, which turns them on."""
    _name_graph(model.graph, ChainMap())


def _name_graph(graph: ir.Graph, outer: ChainMap[str, None]) -> None:
    taken = outer.new_child()
    produced = (value for node in graph for value in node.outputs if value.name)
    values = dict.fromkeys([*graph.inputs, *graph.outputs, *graph.initializers.values(), *produced])
    _rename_duplicates([value for value in values if value.graph is graph], taken, lambda _: "value")
    _rename_duplicates(list(graph), ChainMap(), lambda node: node.op_type)
    for node in graph:
        for body in subgraphs(node):
            _name_graph(body, taken)


def _rename_duplicates(
    items: Iterable[ir.Value] | Iterable[ir.Node], taken: ChainMap[str, None], stem_of: Callable[..., str]
) -> None:
    clashes = []
    for item in items:
        if not item.name or item.name in taken:
            clashes.append(item)
        else:
            taken[item.name] = None
    suffixes: Counter[str] = Counter()
    for item in clashes:
        stem = item.name or stem_of(item)
        while (name := f"{stem}_{suffixes[stem]}") in taken:
            suffixes[stem] += 1
        item.name = name
        taken[name] = None
