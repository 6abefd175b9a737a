"""`bench`: one model on stock ONNX Runtime and on the provider, with the same inputs and threads."""

import math
import os
import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from .differences import difference
from .engines import open_session, session_options
from .feeds import Feeds, describe_inputs, load_feeds
from .footprint import Footprint, measure_footprint
from .fusion import fuse_model
from .generated_feeds import generate_feeds
from .lowering import lower
from .profiling import end_profiling, read_profile
from .progress import Progress, no_progress
from .provider import select_device
from .rewrite.files import load_model, save_model
from .rewrite.graphs import DOMAIN
from .running import run
from .timing import Disturbance, time_in_turns

_TURN = 0.2
_PROFILED_RUNS = 3
_CONTROL_FLOW = ("If", "Loop", "Scan")  # their time is that of the nodes inside


@dataclass(frozen=True)
class OperatorTime:
    op_type: str
    nodes: int
    milliseconds: float  # in one run, with the profiler's own cost
    share: float


@dataclass(frozen=True)
class Measurement:
    runs: int
    latency_ms: dict[str, float]  # p50, p90, p99 and mean
    runs_per_second: float
    samples_per_second: float  # a sample is one index along the first input's first axis
    footprint: Footprint
    operators: list[OperatorTime]


@dataclass
class Benchmark:
    inputs: dict[str, tuple[int, ...]]
    threads: int
    device: str
    ascend: Measurement
    stock: Measurement | None  # None if it cannot run the model
    speedup: float | None = None  # of the median latency
    relative_error: float | None = None  # of the worst output
    fused_at_load: Footprint | None = None  # of create_session on the file as it is, if that has to fuse it
    notes: list[str] = field(default_factory=list)


def bench(
    model: str | os.PathLike[str],
    inputs: str | os.PathLike[str] | None = None,
    *,
    baseline: str | os.PathLike[str] | None = None,
    dims: Mapping[str, int] | None = None,
    batch: int = 1,
    length: int = 128,
    threads: int = 0,
    seconds: float = 3,
    device: str = "auto",
    progress: Progress = no_progress,
) -> Benchmark:
    """Times `model` on the provider, and on stock `baseline`, which defaults to `model` or to its lowered form."""
    if not 0 < seconds < math.inf or threads < 0:
        raise ValueError(f"seconds is {seconds} and threads is {threads}; expected more than 0, and 0 or more")
    if inputs is not None and dims:
        raise ValueError("dimensions are set only for generated inputs, and here inputs are given")
    progress("Reading", 0, None)
    source, device = Path(model), select_device(device)
    wanted = describe_inputs(load_model(source))
    feeds = generate_feeds(wanted, dims, batch=batch, length=length) if inputs is None else load_feeds(inputs, wanted)
    notes: list[str] = []
    with tempfile.TemporaryDirectory(prefix="ort-ascend-") as folder:
        scratch = Path(folder)
        ours, is_fused = _our_file(source, scratch, notes, progress)
        contenders = [_Contender(ours, device, feeds, threads)]
        if baseline is not None:
            load_model(baseline)  # for its account of a file that is no model
            contenders.append(_Contender(Path(baseline), None, feeds, threads))
        else:
            try:
                contenders.append(
                    _Contender(_lowered(source, scratch, notes) if is_fused else source, None, feeds, threads)
                )
            except (ValueError, TypeError, RuntimeError) as error:
                notes.append(f"There is nothing to compare with: {error}")

        progress("Timing", 0, None)
        rounds = math.ceil(seconds / max(_TURN, *(contender.first_run for contender in contenders)) / len(contenders))
        calls = {contender: contender.call for contender in contenders}
        disturbance = Disturbance()
        samples = time_in_turns(calls, rounds=max(rounds, 2), turn=min(_TURN, seconds / 4))
        if disturbance.noticed():
            notes.append("Something else was using the cores, so these times are too long and the ratio is unsure.")
        progress("Measuring memory and profiling", 0, None)
        ascend, *stock = (contender.measure(samples[contender], scratch) for contender in contenders)

    shapes = {name: array.shape for name, array in feeds.items()}
    report = Benchmark(shapes, threads, device, ascend, stock[0] if stock else None, notes=notes)
    if stock:
        report.speedup = stock[0].latency_ms["p50"] / ascend.latency_ms["p50"]
        got, want = (contender.outputs for contender in contenders)
        errors = (difference(want[name], got[name]).relative_error for name in want if name in got)
        report.relative_error = max(errors, default=None)
    if ours != source:
        report.fused_at_load = measure_footprint(source, feeds, threads=threads, device=device)
    return report


def _our_file(source: Path, scratch: Path, notes: list[str], progress: Progress) -> tuple[Path, bool]:
    """The file for the provider, and whether the source has our operators already."""
    model = load_model(source)
    if DOMAIN in model.opset_imports:
        return source, True
    report = fuse_model(model, progress=progress)
    if not report.fused:
        notes.append("No product was fused: `ort-ascend inspect` says why, and `ort-ascend quantize` may help.")
    save_model(model, scratch / "fused.onnx", progress)
    return scratch / "fused.onnx", False


def _lowered(source: Path, scratch: Path, notes: list[str]) -> Path:
    lower(source, scratch / "lowered.onnx")
    notes.append("Stock ran the lowered model, which is not its fastest form: give the original file as --baseline.")
    return scratch / "lowered.onnx"


class _Contender:
    def __init__(self, path: Path, device: str | None, feeds: Feeds, threads: int) -> None:
        self._path, self._device, self._feeds, self._threads = path, device, feeds, threads
        session = open_session(path, session_options(threads), device)
        self.call = partial(run, session, feeds)
        results = zip(session.get_outputs(), run(session, feeds), strict=True)
        self.outputs = {output.name: result for output, result in results if isinstance(result, np.ndarray)}
        self.first_run = time_in_turns({0: self.call}, rounds=1, turn=0)[0][0]

    def measure(self, durations: list[float], scratch: Path) -> Measurement:
        del self.call  # frees the session before another is opened
        milliseconds = np.array(durations) * 1e3
        latency = {f"p{rank}": float(np.percentile(milliseconds, rank)) for rank in (50, 90, 99)}
        rate = len(durations) / sum(durations)
        batch = next((array.shape[0] for array in self._feeds.values() if array.ndim > 1), 1)
        footprint = measure_footprint(self._path, self._feeds, threads=self._threads, device=self._device)
        return Measurement(
            len(durations), latency | {"mean": 1e3 / rate}, rate, rate * batch, footprint, self._profile(scratch)
        )

    def _profile(self, scratch: Path) -> list[OperatorTime]:
        options = session_options(self._threads)
        options.enable_profiling, options.profile_file_prefix = True, str(scratch / f"profile-{self._device}")
        session = open_session(self._path, options, self._device)
        for _ in range(1 + _PROFILED_RUNS):
            run(session, self._feeds)
        path = session.end_profiling() if self._device is None else end_profiling(session)
        events = read_profile(path)

        # A run's event follows those of its nodes. The first run allocates, and is left out.
        first_end = next((index for index, event in enumerate(events) if event["name"] == "model_run"), 0)
        microseconds: Counter[str] = Counter()
        calls: Counter[str] = Counter()
        for event in events[first_end:]:
            if event["name"].endswith("_kernel_time") and (op_type := event["args"]["op_name"]) not in _CONTROL_FLOW:
                microseconds[op_type] += event["dur"]
                calls[op_type] += 1
        total = microseconds.total() or 1
        return [
            OperatorTime(op_type, calls[op_type] // _PROFILED_RUNS, spent / _PROFILED_RUNS / 1e3, spent / total)
            for op_type, spent in microseconds.most_common()
        ]
