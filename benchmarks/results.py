"""What the benchmark programs share: their options, a results file that partial runs add to, tables and charts."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import models.cache
from onnxruntime_ep_ascend._native import selected_isa

from . import machine
from .timing import OURS

Record = dict[str, Any]


def argument_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    add = parser.add_argument
    add("--threads", type=int, nargs="+", default=[1, 2])
    add("--peers", nargs="*", choices=["onnxruntime", "openvino"], default=["onnxruntime", "openvino"])
    add("--rounds", type=int, choices=range(2, 100), metavar="N", default=3, help="turns for each engine in a case")
    add("--budget", type=float, metavar="SECONDS", default=float("inf"), help="start no case after this long")
    add("--results", type=Path, default=models.cache.folder() / "results" / f"{name}.json", help="default: %(default)s")
    add("--fresh", action="store_true", help="forget all earlier results")
    add("--resume", action="store_true", help="skip the cases that have an undisturbed result")
    add("--report", action="store_true", help="measure nothing, and print all results so far")
    add("--write", type=Path, metavar="FOLDER", help=f"write {name}.md and {name}.svg there, from all results so far")
    return parser


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Results:
    """One record for each case: its fields, and what was last measured for it."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._deadline = time.monotonic() + options.budget
        kept = options.results.exists() and not options.fresh
        self._records: dict[str, Record] = json.loads(options.results.read_text()) if kept else {}
        self._asked: dict[str, None] = {}
        self.unfinished = 0

    def measure(self, case: Record, run: Callable[[], Record], context: Record) -> None:
        key = json.dumps(case, sort_keys=True)
        self._asked[key] = None
        if self._options.resume and key in self._records and not self._records[key].get("disturbed"):
            return
        if time.monotonic() > self._deadline:
            self.unfinished += 1
            return
        self._records[key] = case | context | run()
        path = self._options.results
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_text(json.dumps(self._records))
        path.with_suffix(".part").replace(path)
        times = [
            f"{engine} {seconds * 1e3:.3f} ms" for engine, seconds in self._records[key].get("seconds", {}).items()
        ]
        note(f"{' '.join(map(str, case.values()))}: {', '.join(times) or 'done'}")

    def finish(
        self, name: str, report: Callable[[list[Record]], str], draw: Callable[[list[Record], Path], None]
    ) -> None:
        """Prints the report of the cases that were asked for, and writes that of all cases."""
        everything = list(self._records.values())
        asked = [self._records[key] for key in self._asked if key in self._records]
        print(report(everything if self._options.report else asked))
        if folder := self._options.write:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.md").write_text(report(everything) + "\n")
            draw(everything, folder / f"{name}.svg")
        if self.unfinished:
            note(f"The budget ran out with {self.unfinished} cases to go: run again with --resume.")


def environment(peers: Iterable[str]) -> str:
    packages = dict.fromkeys(["onnxruntime-ep-ascend", "onnxruntime", *peers])
    return (
        f"{machine.processor()}, {selected_isa()} kernels; {', '.join(f'{name} {version(name)}' for name in packages)}"
    )


def select(records: Iterable[Record], **wanted: object) -> list[Record]:
    """The records whose fields have the given values. A tuple stands for any of its items."""
    choices = {field: value if isinstance(value, tuple) else (value,) for field, value in wanted.items()}
    return [record for record in records if all(record.get(field) in values for field, values in choices.items())]


def speedups(records: Iterable[Record], *peers: str) -> list[float]:
    """Our speed over that of the fastest of `peers`, for each record that has one of them."""
    times = (record["seconds"] for record in records)
    return [min(ran) / time[OURS] for time in times if (ran := [time[peer] for peer in peers if peer in time])]


@dataclass(frozen=True)
class Target:
    claim: str
    goal: float
    values: Sequence[float]
    summary: Callable[[Sequence[float]], float] = geometric_mean
    unit: str = "x"  # or "%"
    at_most: bool = False

    def row(self) -> list[object]:
        measured = self.summary(self.values)
        met = measured <= self.goal if self.at_most else measured >= self.goal
        return [self.claim, self._text(self.goal), self._text(measured), len(self.values), "met" if met else "missed"]

    def _text(self, value: float) -> str:
        return f"{value:.0%}" if self.unit == "%" else f"{value:.2f}x"


def targets_table(targets: Iterable[Target]) -> str:
    rows = [target.row() for target in targets if target.values]
    return table("Targets", ["Target", "Goal", "Measured", "Cases", ""], rows)


def table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]], caption: str = "") -> str:
    """A Markdown section whose source is aligned too, or nothing without rows."""
    cells = [list(headers), *([str(cell) for cell in row] for row in rows)]
    if len(cells) == 1:
        return ""
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = ("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)
    return "\n\n".join(filter(None, [f"## {title}", caption, "\n".join(lines)]))


def document(title: str, records: Sequence[Record], sections: Iterable[str]) -> str:
    environments = dict.fromkeys(f"Measured on {record['environment']}." for record in records)
    disturbed = len(select(records, disturbed=True))
    warning = f"Other work took the cores in {disturbed} cases: measure them again with --resume." if disturbed else ""
    return "\n\n".join(filter(None, [f"# {title}", *environments, *sections, warning]))


def ratio_text(record: Record, *peers: str) -> str:
    return "".join(f"{ratio:.2f}x" for ratio in speedups([record], *peers))


def draw_bars(path: Path, axis: str, bars: Mapping[str, Mapping[str, float]], label: str) -> None:
    """One group of bars for each key of `bars`, and one colour for each engine."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    engines = list(dict.fromkeys(engine for group in bars.values() for engine in group))
    figure = Figure(figsize=(8, 1.1 + 0.2 * len(bars) * (len(engines) + 0.6)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / max(len(engines), 1)
    for index, (engine, colour) in enumerate(zip(engines, ["#1f6feb", "#8c959f", "#d4a72c"], strict=False)):
        placed = {row + index * height: group[engine] for row, group in enumerate(bars.values()) if engine in group}
        name = "onnxruntime-ep-ascend" if engine == OURS else engine
        drawn = axes.barh(list(placed), list(placed.values()), height, label=name, color=colour)
        axes.bar_label(drawn, fmt=label, padding=2, fontsize=8)
    axes.set_yticks([row + 0.4 - height / 2 for row in range(len(bars))], list(bars))
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.set_xlabel(axis)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    # The same results give the same file.
    with rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
