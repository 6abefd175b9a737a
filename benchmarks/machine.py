"""What this machine can do at most. A shared machine's limits drift, so they are timed beside each case."""

import ctypes
import os
import platform
import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from .timing import LIMIT, Entrants

_LEAST_UNCACHED_BYTES = 128 << 20
_MOST_UNCACHED_BYTES = 1 << 30  # one protobuf message must hold as many bytes of weights


def processor() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{name[1] if name else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def uncached_bytes() -> int:
    """A size that the caches cannot hold."""
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    largest = max((int(size.read_text().strip().removesuffix("K")) << 10 for size in sizes), default=0)
    return min(max(4 * largest, _LEAST_UNCACHED_BYTES), _MOST_UNCACHED_BYTES)


@dataclass(frozen=True)
class Limit:
    """Entrants for a race. Each does `work` operations, or reads so many bytes, as fast as the machine can."""

    entrants: Entrants
    work: float


def instruction_peak(arithmetic: str) -> Limit:
    """Of one core, in "int8" or "bf16"."""
    multiply = getattr(_probe(), f"multiply_{arithmetic}")
    multiply.restype = ctypes.c_double
    return Limit({(LIMIT, ""): multiply}, multiply())


def memory_bandwidth(threads: int) -> Limit:
    words, read = _uncached_words(), _probe().read_memory
    read.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_bool
    settings = {"one stream": False, "four streams": True}
    calls = {(LIMIT, name): partial(read, words.ctypes.data, words.size, threads, on) for name, on in settings.items()}
    return Limit(calls, words.nbytes)


@cache
def _uncached_words() -> np.ndarray:
    return np.ones(uncached_bytes() // 8, np.uint64)


@cache
def _probe() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch, "probe.so")
        flags = ["-O2", "-std=c++17", "-march=native", "-pthread", "-shared", "-fPIC"]
        source = Path(__file__).with_name("probe.cc")
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", library], check=True)
        return ctypes.CDLL(str(library))
