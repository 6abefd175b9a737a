"""`ort-ascend lower`"""

from pathlib import Path
from typing import Annotated

import typer

from .console import print_json, print_line, progress
from .options import JsonOption, OutputOption


def lower(
    model: Annotated[Path, typer.Argument(help="A model with ascend.quant operators.", show_default=False)],
    output: OutputOption,
    as_json: JsonOption = False,
) -> None:
    """Rewrite a model into standard ONNX that stock ONNX Runtime runs with the same results."""
    with progress("Starting") as update:
        from .. import lowering

        report = lowering.lower(model, output, progress=update)
    if as_json:
        return print_json(report)
    replaced = ", ".join(f"{count} {op_type}" for op_type, count in report.nodes.items())
    print_line(f"Replaced {replaced}." if replaced else "The model has no ascend.quant operator.")
    if report.opset != report.source_opset:
        print_line(f"The standard operators need opset {report.opset}, and the whole model now has it.")
    print_line(f"Wrote {output}")
