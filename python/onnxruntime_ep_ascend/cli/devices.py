"""ort-ascend devices"""

import platform
from importlib.metadata import version
from typing import Annotated

import typer

from .. import devices as machine
from .console import print_json, print_line, progress
from .options import JsonOption


def devices(
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Run every mode of each NPU against the CPU kernels.")
    ] = False,
    npu: Annotated[int | None, typer.Option(help="Test only the NPU with this number.", show_default=False)] = None,
    size: Annotated[
        tuple[int, int, int], typer.Option(metavar="M K N", help="The size of the self-test's products.")
    ] = machine.DEFAULT_SIZE,
    as_json: JsonOption = False,
) -> None:
    """List the CPU's kernels and the NPUs."""
    found = machine.list_devices()
    if not self_test:
        return print_json(found) if as_json else _print_devices(found)

    results = []
    with progress("Testing") as update:
        for chosen in _chosen(found, npu):
            results += machine.self_test(chosen, size, update)
    if as_json:
        print_json({"software": _software(), "devices": found, "size": size, "results": results})
    else:
        _print_report(found, size, results)
    if any(result.outcome != "passed" for result in results):
        raise typer.Exit(1)


def _chosen(found: machine.Devices, index: int | None) -> list[machine.Npu]:
    if not found.npus:
        raise RuntimeError(f"there is no NPU to test: {found.why_no_npu}")
    if index is not None and index not in range(len(found.npus)):
        raise ValueError(f"--npu is {index}; the NPUs here are 0 to {len(found.npus) - 1}")
    return [npu for npu in found.npus if index in (None, npu.index)]


def _software() -> dict[str, str]:
    packages = {name: version(name) for name in ("onnxruntime-ep-ascend", "onnxruntime")}
    return {**packages, "Python": platform.python_version(), "system": platform.platform()}


def _print_devices(found: machine.Devices, bullet: str = "") -> None:
    print_line(f"{bullet}cpu: {found.selected_cpu_kernels} kernels (available: {', '.join(found.cpu_kernels)})")
    for npu in found.npus:
        print_line(f"{bullet}{npu.name}: {npu.soc} ({npu.chip}), CANN {npu.cann_version}, from {npu.library}")
    if not found.npus:
        print_line(f"{bullet}no NPU: {found.why_no_npu}")


def _print_report(found: machine.Devices, size: tuple[int, int, int], results: list[machine.ModeResult]) -> None:
    """Markdown, to be pasted into a bug report."""
    print_line("- " + ", ".join(f"{name} {release}" for name, release in _software().items()))
    _print_devices(found, bullet="- ")
    print_line(f"- m, k, n = {size}; best of three runs, copies included; one CPU thread")
    print_line()
    print_line("| Device | Operator | Mode | Result | NPU ms | CPU ms |")
    print_line("|---|---|---|---|--:|--:|")
    for result in results:
        outcome = f"{result.outcome}: {result.detail}".removesuffix(": ").replace("|", "\\|")
        times = [f"{seconds * 1000:.3f}" if seconds else "" for seconds in (result.npu_seconds, result.cpu_seconds)]
        print_line(f"| {' | '.join([result.device, result.operator, result.mode, outcome, *times])} |")
    print_line()
    print_line(f"{sum(result.outcome == 'passed' for result in results)} of {len(results)} passed")
