"""Four-bit weights. With 16 levels the grid matters, so each group tries several and keeps the best."""

from collections.abc import Iterator

import ml_dtypes
import numpy as np

from ..rewrite.constants import Array

_LOW, _HIGH = -8, 7
# Of the step that just covers the group. A smaller one clips the extremes and serves the rest better.
_STEP_FACTORS = 1.04, 1.0, 0.96, 0.92, 0.88, 0.84
_TINY = np.finfo(np.float32).tiny


def quantize_int4(rows: Array, group: int, importance: Array, zero_points: bool) -> tuple[Array, Array, Array | None]:
    """Codes [n, k], with bfloat16 scales and zero points [n, groups]. `importance` weighs each column's error."""
    n, k = rows.shape
    groups = -(-k // group)
    padding = groups * group - k
    # With a group's elements on the first axis, NumPy reduces whole vectors at a time.
    values = np.pad(rows, ((0, 0), (0, padding))).reshape(n, groups, group).transpose(2, 1, 0).copy()
    weights = np.pad(importance, (0, padding)).reshape(groups, group).T[..., None]
    peak = np.maximum(np.abs(values).max(axis=0), _TINY)
    values /= peak  # keeps the squares below within float32's range
    weighted = values * weights

    best_gain, best_step, best_zero = np.full_like(peak, -1), np.ones_like(peak), np.zeros_like(peak)
    for step, zero in _grids(values, zero_points):
        levels = _levels(values, step, zero)
        match = np.einsum("egn,egn->gn", levels, weighted)
        fitted = match / np.maximum(np.einsum("egn,egn,eg->gn", levels, levels, weights[..., 0]), _TINY)
        gain = match * fitted  # what the least-squares step takes off the error
        better = gain > best_gain
        for best, candidate in (best_gain, gain), (best_step, fitted), (best_zero, zero):
            np.copyto(best, candidate, where=better)

    scale = (best_step * peak).astype(ml_dtypes.bfloat16)
    codes = _levels(values, scale.astype(np.float32) / peak, best_zero) + best_zero
    codes = codes.astype(np.int8).transpose(2, 1, 0).reshape(n, -1)[:, :k]
    return codes.astype(ml_dtypes.int4), scale.T, best_zero.T.astype(ml_dtypes.int4) if zero_points else None


def _grids(values: Array, zero_points: bool) -> Iterator[tuple[Array, Array]]:
    low, high = np.minimum(values.min(axis=0), 0), np.maximum(values.max(axis=0), 0)
    covering = (high - low) / (_HIGH - _LOW) if zero_points else np.maximum(high / _HIGH, low / _LOW)
    for factor in _STEP_FACTORS:
        step = np.maximum(covering * factor, _TINY)
        centred = np.clip(np.rint((_LOW + _HIGH - (low + high) / step) / 2), _LOW, _HIGH)
        yield step, centred if zero_points else np.zeros_like(step)


def _levels(values: Array, step: Array, zero: Array) -> Array:
    """code - zero point."""
    levels: Array = values * (1 / np.maximum(step, _TINY))
    np.rint(levels, out=levels)
    np.maximum(levels, _LOW - zero, out=levels)
    np.minimum(levels, _HIGH - zero, out=levels)
    return levels
