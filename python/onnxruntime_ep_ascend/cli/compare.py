"""`ort-ascend compare`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .console import print_json, print_line, print_table, progress
from .options import DeviceOption, DimsOption, JsonOption, parse_dims

if TYPE_CHECKING:
    from ..comparison import Comparison

_TOLERANCE_HELP = "The relative error that passes. Without it: 0.01, or layers that differ only in rounding."
_ROUNDING = 1e-5  # the relative error that the order of float32 sums explains


def compare(
    first: Annotated[Path, typer.Argument(metavar="A", help="The reference model.", show_default=False)],
    second: Annotated[Path | None, typer.Argument(metavar="[B]", help="The model to judge; else A, fused.")] = None,
    inputs: Annotated[list[Path] | None, typer.Option(help="An .npz file with one sample. Repeatable.")] = None,
    dims: DimsOption = None,
    runs: Annotated[int, typer.Option(min=1, help="How many samples to generate.")] = 4,
    tolerance: Annotated[float | None, typer.Option(min=0, help=_TOLERANCE_HELP)] = None,
    layers: Annotated[int, typer.Option(min=0, help="How many layers to list; 0 does not trace them.")] = 10,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Compare two models' outputs, and find the layers where the error enters. Exits with 1 past the tolerance."""
    with progress("Starting") as update:
        from .. import comparison

        report = comparison.compare(
            first,
            second,
            inputs or (),
            dims=parse_dims(dims or ()),
            runs=runs,
            tolerance=tolerance,
            layers=layers > 0,
            device=device,
            progress=update,
        )
    if as_json:
        print_json(report)
    else:
        _print_outputs(report)
        _print_layers(report, layers)
        _print_verdict(report)
        if not report.passed and tolerance is None:
            print_line("That bound suits a fused model. For one that was quantized, give --tolerance.")
    raise typer.Exit(0 if report.passed else 1)


def _print_outputs(report: "Comparison") -> None:
    print_line(f"A ran on {report.engines[0]}; B on {report.engines[1]}.")
    rows = [
        [name, "", "", ""]
        if item.problem
        else [name, *map(_error, (item.relative_error, item.max_error)), f"{item.cosine:.6f}"]
        for name, item in report.outputs.items()
    ]
    title = "Outputs" if report.samples == 1 else f"Outputs, each on its worst of {report.samples} samples"
    print_table(title, ["Output", "Relative error", "Largest error", "Cosine"], rows)
    for name, item in report.outputs.items():
        if item.problem:
            print_line(f"{name}: {item.problem}")


def _print_layers(report: "Comparison", count: int) -> None:
    worst = sorted(report.layers, key=lambda layer: -layer.own_error)[:count]
    entering = [layer for layer in report.layers if layer in worst and layer.own_error > _ROUNDING]
    if entering:
        rows = [[layer.value, layer.op_type, *map(_error, (layer.own_error, layer.total_error))] for layer in entering]
        title = f"Where the error enters, of {len(report.layers)} values in both models"
        print_table(title, ["Value", "Made by", "Own error", "Total error"], rows)
    elif worst:
        print_line(
            f"Given A's earlier values, each of {len(report.layers)} values of B equals A's up to float rounding."
        )


def _print_verdict(report: "Comparison") -> None:
    for note in report.notes:
        print_line(note)
    within = all(item.relative_error <= report.tolerance for item in report.outputs.values())
    if report.only_rounding and not within:
        print_line("No layer differs by more than its roundings. Each later quantization magnifies those.")
    if report.passed and not within:
        print_line("Passed: B keeps A's arithmetic. To bound the outputs themselves, give --tolerance.", "green")
    elif report.passed:
        print_line(f"Passed: every output is within a relative error of {report.tolerance:g}.", "green")
    else:
        print_line(f"Failed: not every output is within a relative error of {report.tolerance:g}.", "red")


def _error(value: float) -> str:
    return f"{value:.1e}" if value else "0"
