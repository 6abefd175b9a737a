"""QuantizeLinear and DequantizeLinear on NumPy arrays, for the constants of a graph."""

from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
import onnx_ir as ir

Array = npt.NDArray[Any]


def code_range(dtype: ir.DataType) -> tuple[float, float]:
    limits = ml_dtypes.finfo(dtype.numpy()) if dtype.is_floating_point() else ml_dtypes.iinfo(dtype.numpy())
    return float(limits.min), float(limits.max)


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
    with np.errstate(all="ignore"):
        steps = np.asarray(np.divide(values, _spread(scale, values.shape, axis, block), dtype=np.float32))
        if not dtype.is_floating_point():
            np.rint(steps, out=steps)
        if zero_point is not None:
            steps += _spread(zero_point, values.shape, axis, block)
        return np.clip(steps, *code_range(dtype), out=steps).astype(dtype.numpy())


def dequantize_linear(codes: Array, scale: Array, zero_point: Array | None, axis: int = 1, block: int = 0) -> Array:
    """The result is float32, whatever the scale's type."""
    values = codes.astype(np.float32)
    if zero_point is not None:
        values -= _spread(zero_point, codes.shape, axis, block)
    values *= _spread(scale, codes.shape, axis, block)
    return values
