"""`ort-ascend bench`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .console import print_json, print_line, print_table, progress
from .options import DeviceOption, DimsOption, JsonOption, parse_dims

if TYPE_CHECKING:
    from ..benchmark import Benchmark, Measurement
    from ..footprint import Footprint

_LISTED_INPUTS = 4
_LISTED_OPERATORS = 8


def bench(
    model: Annotated[Path, typer.Argument(help="The model to time.", show_default=False)],
    baseline: Annotated[Path | None, typer.Option(help="The file for stock to run, if it is not MODEL.")] = None,
    inputs: Annotated[Path | None, typer.Option(help="An .npz file of inputs, in place of generated ones.")] = None,
    batch: Annotated[int, typer.Option(min=1, help="The size of a dynamic batch.")] = 1,
    length: Annotated[int, typer.Option(min=1, help="The size of a dynamic sequence.")] = 128,
    dims: DimsOption = None,
    threads: Annotated[int, typer.Option(min=0, max=1024, help="For each side; 0 is one for each core.")] = 0,
    seconds: Annotated[float, typer.Option(help="How long to time, both sides together.")] = 3,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Time a model on stock ONNX Runtime and on this provider: latency, throughput, memory, where the time goes."""
    with progress("Starting") as update:
        from .. import benchmark

        report = benchmark.bench(
            model,
            inputs,
            baseline=baseline,
            dims=parse_dims(dims or ()),
            batch=batch,
            length=length,
            threads=threads,
            seconds=seconds,
            device=device,
            progress=update,
        )
    if as_json:
        print_json(report)
    else:
        _print_report(report)


def _print_report(report: "Benchmark") -> None:
    shapes = [f"{name} {list(shape)}" for name, shape in report.inputs.items()]
    more = [f"and {len(shapes) - _LISTED_INPUTS} more"] if len(shapes) > _LISTED_INPUTS else []
    print_line(f"Inputs: {', '.join(shapes[:_LISTED_INPUTS] + more) or 'none'}")
    print_line(f"Threads: {report.threads or 'one for each core'}. Device: {report.device}.")
    print_line()
    sides = {name: side for name, side in [("stock", report.stock), ("ascend", report.ascend)] if side is not None}
    headers = ["", "p50 ms", "p90 ms", "p99 ms", "Runs/s", "Samples/s", "Runs"]
    print_table("Speed", headers, [[name, *_speed(side)] for name, side in sides.items()])

    footprints = {name: side.footprint for name, side in sides.items()}
    if report.fused_at_load is not None:
        footprints["ascend, fused file"] = footprints.pop("ascend")
        footprints["ascend, fusing at load"] = report.fused_at_load
    rows = [[name, *_memory(footprint)] for name, footprint in footprints.items()]
    print_table("In a fresh process", ["", "Load ms", "Resident MB", "Peak MB"], rows)

    for name, side in sides.items():
        print_table(f"Where the time goes: {name}", ["Operator", "Nodes", "ms", "Share"], _operators(side))
    for note in report.notes:
        print_line(note)
    if report.relative_error is not None:
        print_line(
            f"Relative error of the worst output: {report.relative_error:.1e} (`ort-ascend compare` explains it)"
        )
    if report.speedup is not None:
        print_line(f"{report.speedup:.2f}x the speed of stock ONNX Runtime", "bold")


def _speed(side: "Measurement") -> list[str]:
    latencies = [f"{side.latency_ms[rank]:.3f}" for rank in ("p50", "p90", "p99")]
    return [*latencies, f"{side.runs_per_second:.1f}", f"{side.samples_per_second:.1f}", str(side.runs)]


def _memory(footprint: "Footprint") -> list[str]:
    figures = footprint.load_seconds * 1e3, footprint.resident_bytes / 1e6, footprint.peak_bytes / 1e6
    return [f"{figure:.0f}" for figure in figures]


def _operators(side: "Measurement") -> list[list[object]]:
    groups = {item.op_type: [item] for item in side.operators[:_LISTED_OPERATORS]}
    groups["others"] = side.operators[_LISTED_OPERATORS:]
    return [
        [
            name,
            sum(item.nodes for item in items),
            f"{sum(item.milliseconds for item in items):.3f}",
            f"{sum(item.share for item in items):.0%}",
        ]
        for name, items in groups.items()
        if items
    ]
