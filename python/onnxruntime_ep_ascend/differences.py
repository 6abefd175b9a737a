"""How far one array is from another."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

_CHUNK = 1 << 20  # elements widened to float64 at a time


@dataclass(frozen=True)
class Difference:
    relative_error: float  # norm(got - want) / norm(want)
    max_error: float
    cosine: float
    problem: str | None = None  # why the errors are infinite


def mismatch(problem: str) -> Difference:
    return Difference(math.inf, math.inf, math.nan, problem)


def difference(want: npt.NDArray[Any], got: npt.NDArray[Any]) -> Difference:
    """NaN and infinity count as no error where both arrays have the same one, and as an infinite error elsewhere."""
    if want.shape != got.shape:
        return mismatch(f"the shapes differ: {list(want.shape)} and {list(got.shape)}")
    if want.dtype.kind in "OSU" or got.dtype.kind in "OSU":
        return Difference(0, 0, 1) if np.array_equal(want, got) else mismatch("the texts differ")

    want, got = want.reshape(-1), got.reshape(-1)
    largest = error_norm = want_norm = got_norm = 0.0
    for start in range(0, want.size, _CHUNK):
        a, b = (array[start : start + _CHUNK].astype(np.float64) for array in (want, got))
        special = ~(np.isfinite(a) & np.isfinite(b))
        if not np.array_equal(a[special], b[special], equal_nan=True):
            return mismatch("NaN or infinity in only one")
        a[special] = b[special] = 0
        error = np.abs(a - b)
        largest = max(largest, float(error.max()))
        error_norm = math.hypot(error_norm, _norm(error))
        want_norm, got_norm = math.hypot(want_norm, _norm(a)), math.hypot(got_norm, _norm(b))
    if not error_norm:
        return Difference(0, 0, 1)
    if not want_norm:
        return Difference(math.inf, largest, math.nan, "the first is all zero")
    relative, ratio = error_norm / want_norm, got_norm / want_norm
    cosine = (1 + ratio * ratio - relative * relative) / (2 * ratio) if ratio else math.nan
    return Difference(relative, largest, cosine)


def _norm(values: npt.NDArray[np.float64]) -> float:
    # Not BLAS, whose threads would go on spinning while the next model runs.
    return math.sqrt(np.einsum("i,i", values, values))
