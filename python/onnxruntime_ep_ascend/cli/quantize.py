from pathlib import Path
from typing import Annotated

import typer

from .console import progress
from .options import ExcludeOption, IncludeOption, JsonOption, LayersOption, OutputOption, SourceArgument, StrictOption
from .reports import print_report


def quantize(
    source: SourceArgument,
    output: OutputOption,
    scheme: Annotated[str, typer.Option(metavar="NAME", help="w8a8, w4a8, fp8, hifloat8, mxfp8 or mxfp4.")] = "w8a8",
    target: Annotated[
        str, typer.Option(metavar="CHIP", help="cpu, or write the native forms of a2, a3 or 950.")
    ] = "cpu",
    calibration: Annotated[
        list[Path] | None,
        typer.Option(metavar="NPZ", help="An .npz file with one run's inputs, or a folder of them. Repeatable."),
    ] = None,
    error_budget: Annotated[
        float | None,
        typer.Option(metavar="FRACTION", help="With calibration, the error past which a product is made more precise."),
    ] = None,
    group_size: Annotated[
        int | None,
        typer.Option(
            "--group-size", "--block-size", metavar="N", help="Elements that share a scale; 0 for a whole row."
        ),
    ] = None,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="Also store embedding tables in 8 bits.")] = False,
    float32_attention: Annotated[
        bool, typer.Option("--float32-attention", help="Do not round attention's products to bfloat16.")
    ] = False,
    include: IncludeOption = None,
    exclude: ExcludeOption = None,
    layers: LayersOption = True,
    strict: StrictOption = False,
    as_json: JsonOption = False,
) -> None:
    """Quantize a float model, or give a quantized one per-token activations."""
    with progress("Starting") as update:
        from ..quantization import quantizer

        report = quantizer.quantize(
            source,
            output,
            scheme,
            calibration or None,
            target=target,
            group_size=group_size,
            error_budget=error_budget,
            embeddings=embeddings,
            float32_attention=float32_attention,
            include=include,
            exclude=exclude,
            layers=layers,
            strict=strict,
            progress=update,
        )
    print_report(report, as_json)
