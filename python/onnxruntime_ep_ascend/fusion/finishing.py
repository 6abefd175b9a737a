"""The steps that `fuse` and `quantize` share once their products are emitted."""

import onnx_ir as ir

from .. import chips
from ..layers import fuse_layers
from ..progress import Progress, no_progress
from ..rewrite.cleanup import clean_up, remove_dead_nodes
from ..rewrite.dialects import respell_leftovers
from ..rewrite.graphs import DOMAIN, QUARK, TENSORRT, all_nodes
from ..rewrite.report import ProductReport, Report
from ..rewrite.resolver import call_of
from ..rewrite.workarounds import avoid_optimizer_faults

_FOREIGN_DOMAINS = QUARK, TENSORRT, "npu"
_FOREIGN_OPERATORS = "AscendQuant", "AscendDequant", "AscendAntiQuant", "QuantBatchMatMul"


def check_target(target: str | None) -> None:
    """Refuses an unknown chip, also for a model in which there will be nothing to place."""
    if target is not None:
        chips.place(target, "QuantMatmulV5", {}, [("int8", None), ("int8", None)])


def finish(
    model: ir.Model, report: Report, *, layers: bool = True, target: str | None = None, progress: Progress = no_progress
) -> None:
    """Fuses the layers around the products, completes the report, and leaves the model ready to save."""
    remove_dead_nodes(model)
    report.weigh(model)
    products = report.release_nodes()
    present = [(entry, node) for entry, node in products if node.graph is not None]
    if target is not None:
        check_target(target)
        report.target = target
        for entry, node in products:
            _place(entry, node, target)

    report.changed |= respell_leftovers(model)
    if layers:
        progress("Fusing layers", 0, None)
        fuse_layers(model)
    # This comes second because it would hide patterns, and the nodes that it adds may then join their neighbours.
    # Joining can uncover another such place. There are fewer DequantizeLinear nodes left to hide in each round.
    while avoid_optimizer_faults(model, rewritten=report.changed):
        report.changed = True
        if layers:
            fuse_layers(model)
    clean_up(model)

    for entry, node in present:
        if not entry.fused and node.graph is None:
            entry.fused, entry.reason = True, "in Attention"
    _note_foreign_operators(model, report)


def _place(entry: ProductReport, node: ir.Node, target: str) -> None:
    entry.placement, entry.placement_detail = "cpu", "CPU"
    if node.domain == DOMAIN and node.graph is not None:
        placement = chips.place(target, *call_of(node))
        entry.placement, entry.placement_detail = "cpu" if placement.route == "cpu" else "npu", str(placement)


def _note_foreign_operators(model: ir.Model, report: Report) -> None:
    nodes = all_nodes(model)
    for domain in set(_FOREIGN_DOMAINS) - {node.domain for node in nodes} if report.changed else ():
        model.opset_imports.pop(domain, None)
    foreign = {node.op_type for node in nodes if node.domain in _FOREIGN_DOMAINS or node.op_type in _FOREIGN_OPERATORS}
    if foreign:
        report.notes.append(f"The model still has operators that ONNX Runtime lacks: {', '.join(sorted(foreign))}.")
