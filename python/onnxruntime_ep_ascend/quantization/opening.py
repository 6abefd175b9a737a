"""Loads a model and finds its sites. Every load of one source gives the same sites in the same order."""

from dataclasses import dataclass

import onnx_ir as ir

from ..feeds import Input, describe_inputs
from ..fusion import begin
from ..rewrite.builder import Builder
from ..rewrite.files import ModelSource, load_model
from ..rewrite.opsets import raise_opset
from ..rewrite.products import is_product, stored_source
from ..rewrite.selection import Patterns
from .sites import Site, find_sites
from .widening import widen

_BFLOAT16_OPSET = 13


@dataclass(frozen=True)
class Opened:
    builder: Builder
    sites: list[Site]
    refusals: dict[ir.Node, str]
    inputs: list[Input]  # as the source takes them; only when calibrating
    notes: list[str]


def open_model(source: ModelSource, include: Patterns, exclude: Patterns, target: str, calibrating: bool) -> Opened:
    model, notes = load_model(source), []
    if frozen := _freeze_weights(model):
        notes.append(f"{frozen} weights that the source listed as inputs are now constants.")
    inputs = describe_inputs(model) if calibrating else []
    if target != "cpu":
        raise_opset(model, _BFLOAT16_OPSET)
    # A chip takes float16 as it is, and ONNX Runtime can run the rest of such a model.
    narrow = {ir.DataType.BFLOAT16, *([ir.DataType.FLOAT16] if target == "cpu" else [])}
    if widen(model, narrow, keep_interface=not calibrating):
        notes.append("The model's 16-bit arithmetic is widened to float32. Its inputs and outputs keep their types.")
    builder = begin(model, include, exclude)
    return Opened(builder, *find_sites(builder), inputs, notes)


def _freeze_weights(model: ir.Model) -> int:
    """Some exporters list every initializer as an input. A weight that can be fed could not be quantized."""
    graph = model.graph
    listed = {value for value in graph.inputs if value.is_initializer()}
    products = filter(is_product, graph.all_nodes())
    weights = listed & {stored_source(value) for node in products for value in node.inputs[1:]}
    frozen = listed if weights and len(listed) == len(graph.initializers) else weights
    fed = [value for value in graph.inputs if value not in frozen]
    graph.inputs.clear()
    graph.inputs.extend(fed)
    return len(frozen)
