"""A model's load time and memory, measured in a process that has done nothing else."""

import pickle
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from .engines import open_session, session_options
from .running import run

_RUNS = 2  # ONNX Runtime plans its memory after the first


@dataclass(frozen=True)
class Footprint:
    load_seconds: float  # from imported onnxruntime to a session, so the provider's own imports count
    resident_bytes: int  # of the whole process, after the runs
    peak_bytes: int


def measure_footprint(model: Path, feeds: Mapping[str, Any], *, threads: int, device: str | None) -> Footprint:
    """Loads and runs `model` on the provider's `device`, or on stock ONNX Runtime if that is None."""
    request = pickle.dumps((model, dict(feeds), threads, device))
    child = subprocess.run([sys.executable, "-P", "-m", __name__], input=request, capture_output=True, check=False)
    if child.returncode:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RuntimeError(f"a fresh process could not run {model}: {last_line or f'status {child.returncode}'}")
    seconds, resident, peak = child.stdout.split()[-3:]
    return Footprint(float(seconds), int(resident), int(peak))


def _measure_here(model: Path, feeds: dict[str, Any], threads: int, device: str | None) -> Footprint:
    start = time.perf_counter()
    session = open_session(model, session_options(threads), device)
    seconds = time.perf_counter() - start
    for _ in range(_RUNS):
        run(session, feeds)
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    resident, peak = (int(status[field].split()[0]) * 1024 for field in ("VmRSS", "VmHWM"))
    return Footprint(seconds, resident, peak)


if __name__ == "__main__":
    print(*astuple(_measure_here(*pickle.load(sys.stdin.buffer))))
