"""`lower`: a model with our operators becomes standard ONNX."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from ..progress import Progress, no_progress
from ..rewrite.builder import Builder
from ..rewrite.cleanup import clean_up, inline_functions, prepare
from ..rewrite.files import ModelSource, check_destination, load_model, save_model
from ..rewrite.graphs import DOMAIN, replace_value
from ..rewrite.opsets import raise_opset
from ..rewrite.shapes import DECLARED, infer_node
from .dynamic_quant import lower_dynamic_quant
from .layers import lower_attention, lower_elementwise, lower_normalize
from .opsets import LEAST_OPSET, needed_opset
from .product import lower_quant_matmul
from .terms import SPARE, Term

__all__ = ["Lowering", "lower", "lowered_model"]

_RULES: dict[str, Callable[[Builder, ir.Node], list[Term]]] = {
    "DynamicQuantV3": lower_dynamic_quant,
    "QuantMatmulV5": lower_quant_matmul,
    "Elementwise": lower_elementwise,
    "Normalize": lower_normalize,
    "Attention": lower_attention,
}


@dataclass(frozen=True)
class Lowering:
    nodes: dict[str, int]  # how many of each of our operators were replaced
    source_opset: int | None
    opset: int | None


def lower(src: ModelSource, dst: str | os.PathLike[str], *, progress: Progress = no_progress) -> Lowering:
    """Writes `src` with standard operators in place of ours. Raises ValueError for a node that has no such form."""
    model, report = lowered_model(src, progress)
    check_destination(model, dst)
    save_model(model, dst, progress)
    return report


def lowered_model(src: ModelSource, progress: Progress = no_progress) -> tuple[ir.Model, Lowering]:
    # Which types remain, and so which opset they need, shows only once the nodes are lowered.
    opset = LEAST_OPSET
    while True:
        progress("Reading", 0, None)
        model = load_model(src)
        source_opset = model.opset_imports.get("")
        _inline_our_nodes(model)
        if any(node.domain == DOMAIN for node in model.graph.all_nodes()):
            raise_opset(model, opset)
        prepare(model)
        counts = _lower_nodes(model, progress)
        clean_up(model)
        opset = needed_opset(model)
        if not counts or opset <= model.opset_imports[""]:
            return model, Lowering(dict(counts), source_opset, model.opset_imports.get(""))


def _inline_our_nodes(model: ir.Model) -> None:
    for identifier, function in list(model.functions.items()):
        if function.domain == DOMAIN:
            del model.functions[identifier]
    if any(node.domain == DOMAIN for function in model.functions.values() for node in function.all_nodes()):
        inline_functions(model)
    for function in model.functions.values():
        function.opset_imports.pop(DOMAIN, None)


def _lower_nodes(model: ir.Model, progress: Progress) -> Counter[str]:
    builder = Builder(model)
    nodes = [node for node in model.graph.all_nodes() if node.domain == DOMAIN]
    for done, node in enumerate(nodes):
        progress("Lowering", done, len(nodes))
        try:
            with builder.at(node):
                _lower_node(builder, node)
        except (ValueError, TypeError) as error:
            raise ValueError(f"cannot lower {node.op_type} {node.name!r}: {error}") from error
    return Counter(node.op_type for node in nodes)


def _lower_node(builder: Builder, node: ir.Node) -> None:
    if node.op_type not in _RULES:
        raise ValueError(f"version 1 of {DOMAIN} has no such operator")
    infer_node(node, builder.opset)
    results = _RULES[node.op_type](builder, node)
    if any(value.name for value in node.outputs[len(results) :]):
        raise ValueError(f"it has {len(node.outputs)} outputs, and its attributes make {len(results)}")
    for old, result in zip(node.outputs, results, strict=False):
        if not old.name:
            continue
        new = result.value
        if not new.meta.get(SPARE):
            new = builder.op("Identity", new)
            new.meta.update(result.value.meta)
        new.meta[SPARE] = False
        new.meta[DECLARED] = old.meta[DECLARED]
        new.shape = old.shape if old.shape is not None else new.shape
        replace_value(old, new)
