"""The protocol's tensor encodings, to and from NumPy.

kserve's own conversion turns binary tensors into Python lists, and truncates or wraps values that do not fit.
"""

import math
import struct
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from ..feeds import Array
from .errors import quoted

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "BYTES": np.dtype(object),
}
DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}

_VALUE_TYPES: dict[str, set[type]] = {"O": {str, bytes}, "b": {bool, int}}
_LENGTH = struct.Struct("<I")


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fV"  # bfloat16 is of kind V


def from_bytes(data: bytes | memoryview, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
    """Little-endian elements in row-major order; each string follows its 32-bit length."""
    if dtype.kind == "O":
        return from_values(_split_strings(data, math.prod(shape)), dtype, shape)
    expected = math.prod(shape) * dtype.itemsize
    if len(data) != expected:
        raise ValueError(f"it has {len(data)} bytes, but shape {list(shape)} needs {expected}")
    if dtype.kind == "b" and np.frombuffer(data, np.uint8).max(initial=0) > 1:
        raise ValueError("a BOOL must be the byte 0 or 1")
    array = np.frombuffer(data, dtype).reshape(shape)
    return array if array.flags.aligned else array.copy()


def to_bytes(array: Array) -> bytes:
    if array.dtype.kind != "O":
        return array.tobytes()
    return b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, array.flat))


def from_values(data: list[Any], dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
    """A flat or nested list of values, each of which `dtype` must be able to hold."""
    values = _flatten(data, shape)
    if len(values) != math.prod(shape):
        raise ValueError(f"it has {len(values)} values, but shape {list(shape)} needs {math.prod(shape)}")
    allowed = _VALUE_TYPES.get(dtype.kind, {int, float})
    if not allowed.issuperset(map(type, values)):
        raise _misfit(next(value for value in values if type(value) not in allowed), dtype)
    convert = _strings if dtype.kind == "O" else _floats if is_float(dtype) else _integers
    return convert(values, dtype).reshape(shape)


def _flatten(data: list[Any], shape: Sequence[int]) -> list[Any]:
    if not data or not isinstance(data[0], list) or len(shape) < 2:
        return data
    values = [data]
    for size in shape:
        if not all(isinstance(row, list) and len(row) == size for row in values):
            raise ValueError(f"its nested lists do not have shape {list(shape)}")
        values = [value for row in values for value in row]
    return values


def _misfit(value: object, dtype: np.dtype[Any]) -> ValueError:
    return ValueError(f"{DATATYPES[dtype]} cannot hold {quoted(value)}")


def _strings(values: list[str | bytes], dtype: np.dtype[Any]) -> Array:
    try:
        return np.array([(text if isinstance(text, bytes) else text.encode()).decode() for text in values], dtype)
    except UnicodeError:
        raise ValueError("ONNX strings must be UTF-8") from None


def _floats(values: list[float], dtype: np.dtype[Any]) -> Array:
    try:
        exact = np.array(values, np.float64)
    except OverflowError:
        raise ValueError("it holds a number too large for any type") from None
    with np.errstate(over="ignore"):
        rounded = exact.astype(dtype)
    overflowed = np.isinf(rounded) & np.isfinite(exact)
    if overflowed.any():
        raise _misfit(values[overflowed.argmax()], dtype)
    return rounded


def _integers(values: list[float], dtype: np.dtype[Any]) -> Array:
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for value in values:
        if not low <= value <= high or value % 1:
            raise _misfit(value, dtype)
    return np.array(values, dtype)


def _split_strings(data: bytes | memoryview, count: int) -> list[bytes]:
    strings: list[bytes] = []
    offset = 0
    while len(strings) < count and offset + _LENGTH.size <= len(data):
        start = offset + _LENGTH.size
        offset = start + _LENGTH.unpack_from(data, offset)[0]
        strings.append(bytes(data[start:offset]))
    if offset != len(data):
        raise ValueError(f"its {len(data)} bytes are not {count} strings, each after its 32-bit length")
    return strings
