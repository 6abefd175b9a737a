"""The vendor's storage formats: packed scales, int4 in int32, NZ tiles, HiFloat8, y_offset and group_size."""

import operator
from collections.abc import Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native

_SCALE_BITS = np.uint32(0xFFFFE000)
_OFFSET_SHIFT = np.uint64(37)
_PACKED_FLAG = np.uint64(1 << 46)
_NZ_ROWS, _NZ_COLUMNS = 16, 32
_HIFLOAT8_NAN = _HIFLOAT8_SIGN = 0x80
_HIFLOAT8_INFINITY = 0x6F


def group_size(*, m: int = 0, n: int = 0, k: int = 0) -> int:
    """The attribute `group_size` for scales that each cover m rows, n columns and k steps. A zero is derived."""
    fields = {"m": operator.index(m), "n": operator.index(n), "k": operator.index(k)}
    for name, size in fields.items():
        if not 0 <= size <= 0xFFFF:
            raise ValueError(f"{name} is {size}; expected 0 to 65535")
    return fields["m"] << 32 | fields["n"] << 16 | fields["k"]


def pack_scale(scale: ArrayLike, offset: ArrayLike = 0) -> NDArray[np.uint64]:
    """Scales cut to 19 bits, each with the offset that an int8 output adds, rounded and clamped to 9 bits."""
    scales, offsets = np.asarray(scale, np.float32), np.asarray(offset, np.float32)
    for name, values in (("scale", scales), ("offset", offsets)):
        if not np.isfinite(values).all():
            raise ValueError(f"{name} holds NaN or infinity; expected finite values")
    offset_bits = (np.clip(np.rint(offsets), -256, 255).astype(np.int64) & 0x1FF).astype(np.uint64)
    scale_bits = (scales.view(np.uint32) & _SCALE_BITS).astype(np.uint64)
    return np.asarray(scale_bits | offset_bits << _OFFSET_SHIFT | _PACKED_FLAG)


def unpack_scale(packed: ArrayLike) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """The scales and offsets inside packed scales."""
    words = _typed("packed", packed, np.uint64, np.int64).astype(np.uint64)
    scales = np.asarray(words.astype(np.uint32) & _SCALE_BITS).view(np.float32)
    offset_bits = (words >> _OFFSET_SHIFT).astype(np.int32) & 0x1FF
    return scales, np.asarray((offset_bits ^ 0x100) - 0x100)


def pack_int4(values: ArrayLike) -> NDArray[np.int32]:
    """Integers from -8 to 7, eight to an int32 along the last axis, the first in the lowest bits."""
    codes = _int4_values("values", values)
    if codes.ndim == 0 or codes.shape[-1] % 8:
        raise ValueError(f"values has shape {list(codes.shape)}; expected a last dimension that is a multiple of 8")
    nibbles = codes.view(np.uint8) & 15
    return np.ascontiguousarray(nibbles[..., 0::2] | nibbles[..., 1::2] << 4).view(np.int32)


def unpack_int4(packed: ArrayLike) -> NDArray[np.int8]:
    """The values inside int32 words, as int8."""
    pairs = np.ascontiguousarray(_typed("packed", packed, np.int32)).view(np.int8)
    return np.stack([pairs << 4 >> 4, pairs >> 4], axis=-1).reshape(*pairs.shape[:-1], 2 * pairs.shape[-1])


def to_nz(matrix: ArrayLike) -> NDArray[Any]:
    """A weight [..., rows, columns] as FRACTAL_NZ tiles [..., ceil(columns / 32), ceil(rows / 16), 16, 32]."""
    weight = _typed("matrix", matrix, np.int8, ml_dtypes.float4_e2m1fn)
    if weight.ndim < 2:
        raise ValueError(f"matrix has shape {list(weight.shape)}; expected at least two dimensions")
    *batch, rows, columns = weight.shape
    across, down = _nz_tiles(rows, columns)
    padded = np.zeros((*batch, down * _NZ_ROWS, across * _NZ_COLUMNS), weight.dtype)
    padded[..., :rows, :columns] = weight
    return np.ascontiguousarray(np.moveaxis(padded.reshape(*batch, down, _NZ_ROWS, across, _NZ_COLUMNS), -2, -4))


def from_nz(tiles: ArrayLike, shape: Sequence[int]) -> NDArray[Any]:
    """Undo `to_nz`. The last two entries of `shape` are the rows and columns that the padding hides."""
    stored = np.asarray(tiles)
    rows, columns = shape[-2:]
    across, down = _nz_tiles(rows, columns)
    if min(rows, columns) < 0 or stored.shape[-4:] != (across, down, _NZ_ROWS, _NZ_COLUMNS):
        raise ValueError(
            f"tiles has shape {list(stored.shape)}; {rows} rows and {columns} columns need "
            f"{[across, down, _NZ_ROWS, _NZ_COLUMNS]}"
        )
    padded = np.moveaxis(stored, -4, -2).reshape(*stored.shape[:-4], down * _NZ_ROWS, across * _NZ_COLUMNS)
    return np.ascontiguousarray(padded[..., :rows, :columns])


def to_hifloat8(values: ArrayLike) -> NDArray[np.uint8]:
    """The nearest HiFloat8 codes, ties away from zero. Magnitudes past 32768 saturate."""
    numbers = np.asarray(values)
    if numbers.dtype != np.float64:
        numbers = numbers.astype(np.float32)
    codes_by_size, midpoints = _hifloat8_ladder()
    codes = codes_by_size[np.searchsorted(midpoints, np.abs(numbers), side="right")]
    signed = np.where((numbers < 0) & (codes != 0), codes | _HIFLOAT8_SIGN, codes)
    return np.where(np.isnan(numbers), _HIFLOAT8_NAN, signed).astype(np.uint8)


def from_hifloat8(codes: ArrayLike) -> NDArray[np.float32]:
    """The values of HiFloat8 codes."""
    return np.asarray(_hifloat8_table()[_typed("codes", codes, np.uint8)])


def y_offset(x2: ArrayLike, x2_scale: ArrayLike, *, group_size: int = 0) -> NDArray[np.float32]:
    """The `y_offset` that makes A8W4 an ordinary product: 8 times the column sums of the dequantized weight.

    `x2` is [k, n], or int32 [k, n / 8]. `x2_scale` is [n] or [groups, n], packed or float. Groups of uneven
    length need `group_size`.
    """
    weight, scales = np.asarray(x2), np.asarray(x2_scale)
    weight = unpack_int4(weight) if weight.dtype == np.int32 else _int4_values("x2", weight)
    if scales.dtype in (np.uint64, np.int64):
        scales = unpack_scale(scales)[0]
    scales = np.atleast_2d(scales).astype(np.float32)
    attributes = {"group_size": group_size}
    if weight.ndim != 2 or scales.ndim != 2 or scales.shape[1] not in (1, weight.shape[1]):
        raise ValueError(
            f"x2 has shape {list(weight.shape)} and x2_scale {list(scales.shape)}; expected [k, n] and [groups, n]"
        )
    k = len(weight)
    _native.resolve(
        "QuantMatmulV5", attributes, [("int8", (1, k)), ("int4", weight.shape), None, ("float32", scales.shape)]
    )
    if k == 0:
        return np.zeros(weight.shape[1], np.float32)
    starts = np.arange(0, k, group_size & 0xFFFF or k // len(scales))
    sums = np.add.reduceat(weight, starts, axis=0, dtype=np.int64)
    return np.asarray(8 * (sums * scales).sum(axis=0), np.float32)


def _typed(name: str, values: ArrayLike, *types: type) -> NDArray[Any]:
    array = np.asarray(values)
    if array.dtype not in types:
        raise TypeError(f"{name} is {array.dtype}; expected {' or '.join(np.dtype(type_).name for type_ in types)}")
    return array


def _int4_values(name: str, values: ArrayLike) -> NDArray[np.int8]:
    array = np.asarray(values)
    if array.dtype != ml_dtypes.int4:
        if array.dtype.kind not in "iu":
            raise TypeError(f"{name} is {array.dtype}; expected int4 or another integer type")
        if array.size and not -8 <= array.min() <= array.max() <= 7:
            raise ValueError(f"{name} holds values from {array.min()} to {array.max()}; expected -8 to 7")
    return array.astype(np.int8)


def _nz_tiles(rows: int, columns: int) -> tuple[int, int]:
    return -(-columns // _NZ_COLUMNS), -(-rows // _NZ_ROWS)


@cache
def _hifloat8_table() -> NDArray[np.float32]:
    return np.array(_native.hifloat8_values(), np.float32)


@cache
def _hifloat8_ladder() -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """The finite codes without a sign from the least value up, and the points halfway between them."""
    codes = np.delete(np.arange(_HIFLOAT8_SIGN, dtype=np.uint8), _HIFLOAT8_INFINITY)
    codes = codes[np.argsort(_hifloat8_table()[codes])]
    magnitudes = _hifloat8_table()[codes]
    return codes, (magnitudes[:-1] + magnitudes[1:]) / np.float32(2)
