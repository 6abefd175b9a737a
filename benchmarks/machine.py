"""What this machine can do at most, measured by probe.cc."""

import json
import os
import platform
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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


def measure_limits(threads: Sequence[int]) -> dict[str, Any]:
    """`peaks`: GOPS of one core by arithmetic. `bandwidth`: GB/s read, by thread count."""
    with tempfile.TemporaryDirectory() as scratch:
        probe = Path(scratch, "probe")
        flags = ["-O2", "-std=c++17", "-march=native", "-pthread"]
        source = Path(__file__).with_name("probe.cc")
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", probe], check=True)
        return json.loads(subprocess.check_output([probe, str(uncached_bytes()), *map(str, threads)]))
