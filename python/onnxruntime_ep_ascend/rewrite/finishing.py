"""The steps that `fuse` and `quantize` share once their products are emitted."""

import onnx_ir as ir

from .cleanup import clean_up, remove_dead_nodes
from .files import Progress, no_progress
from .report import Report


def finish(
    model: ir.Model, report: Report, *, layers: bool = True, target: str | None = None, progress: Progress = no_progress
) -> None:
    """Fuses the layers around the products, completes the report, and leaves the model ready to save."""
    report.release_nodes()
    remove_dead_nodes(model)
    report.weigh(model)
    report.target = target
    clean_up(model)
