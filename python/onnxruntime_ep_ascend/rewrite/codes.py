"""QuantizeLinear and DequantizeLinear on NumPy arrays, for the constants of a graph."""

from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
import onnx_ir as ir

Array = npt.NDArray[Any]

E8M0_BIAS = 127  # also the code of 1
_CHUNK = 1 << 18  # elements at a time, so that no float copy of a whole weight is made


def code_range(dtype: ir.DataType) -> tuple[float, float]:
    describe: Any = ml_dtypes.finfo if dtype.is_floating_point() else ml_dtypes.iinfo
    limits = describe(dtype.numpy())
    return float(limits.min), float(limits.max)


def from_e8m0(codes: Array) -> Array:
    """The powers of two that the bytes of MX scales stand for."""
    return np.asarray(codes.view(ml_dtypes.float8_e8m0fnu), np.float32)


def _spread(parameter: Array, shape: tuple[int, ...], axis: int, block: int) -> Array:
    """A scale or zero point as float32, shaped to broadcast against the data."""
    parameter = parameter.astype(np.float32)
    if parameter.size == 1:
        return parameter.reshape(())
    if block:
        return parameter.take(np.arange(shape[axis]) // block, axis)
    return parameter.reshape([-1 if index == axis % len(shape) else 1 for index in range(len(shape))])


def quantize_linear(
    values: Array, scale: Array, zero_point: Array | None, dtype: ir.DataType, axis: int = 1, block: int = 0
) -> Array:
    shape, rows = values.shape, np.atleast_1d(values)
    scales = np.broadcast_to(_spread(scale, shape, axis, block), rows.shape)
    offsets = np.broadcast_to(
        np.float32(0) if zero_point is None else _spread(zero_point, shape, axis, block), rows.shape
    )
    codes = np.empty(rows.shape, dtype.numpy())
    step = max(1, _CHUNK * len(rows) // max(1, rows.size))
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        with np.errstate(all="ignore"):
            steps = np.divide(rows[part], scales[part], dtype=np.float32)
            steps = steps if dtype.is_floating_point() else np.rint(steps)
            codes[part] = np.clip(steps + offsets[part], *code_range(dtype))
    return codes.reshape(shape)


def dequantize_linear(codes: Array, scale: Array, zero_point: Array | None, axis: int = 1, block: int = 0) -> Array:
    """The result is float32, whatever the scale's type."""
    values = codes.astype(np.float32)
    if zero_point is not None:
        values -= _spread(zero_point, codes.shape, axis, block)
    values *= _spread(scale, codes.shape, axis, block)
    return values
