"""What this machine can run the operators on, and a self-test of its NPUs."""

from dataclasses import dataclass

from . import _native
from .progress import Progress, no_progress

DEFAULT_SIZE = (128, 1024, 1024)
# Past k = 18,431 the A8W4 modes refuse, and past 16,384 a case would take more than a gigabyte.
_LARGEST_SIZE = 16384
_TIMED_RUNS = 3


@dataclass(frozen=True)
class Npu:
    index: int
    chip: str
    soc: str
    cann_version: str
    library: str
    """The CANN runtime that was loaded."""

    @property
    def name(self) -> str:
        """As the `device` of a session."""
        return f"npu:{self.index}"


@dataclass(frozen=True)
class Devices:
    cpu_kernels: list[str]
    selected_cpu_kernels: str
    npus: list[Npu]
    why_no_npu: str


@dataclass(frozen=True)
class ModeResult:
    device: str
    operator: str
    mode: str
    outcome: str
    """`passed`, `mismatch`, `refused` by CANN, or `fault`."""
    detail: str
    npu_seconds: float | None
    """The best of three runs, from host memory to host memory."""
    cpu_seconds: float | None
    """The same on one thread of the CPU kernels."""


def list_devices() -> Devices:
    count, chip, soc, version, library, why_none = _native.survey_npus()
    npus = [Npu(index, chip, soc, version, library) for index in range(count)]
    return Devices(_native.available_isas(), _native.selected_isa(), npus, why_none)


def self_test(
    npu: Npu,
    size: tuple[int, int, int] = DEFAULT_SIZE,
    progress: Progress = no_progress,
) -> list[ModeResult]:
    """Runs every mode of the chip against the CPU kernels. A mode rounds `size`, which is m, k, n, up to its needs."""
    if not all(2 <= dimension <= _LARGEST_SIZE for dimension in size):
        raise ValueError(f"size is {size}; expected m, k and n from 2 to {_LARGEST_SIZE}")
    modes = _native.npu_modes()
    results = []
    for number, (operator, mode) in enumerate(modes):
        progress(f"{npu.name}: {mode}", number, len(modes))
        outcome, detail, on_npu, on_cpu = _native.try_npu_mode(npu.index, number, *size, _TIMED_RUNS)
        results.append(ModeResult(npu.name, operator, mode, outcome, detail, on_npu or None, on_cpu or None))
    return results
