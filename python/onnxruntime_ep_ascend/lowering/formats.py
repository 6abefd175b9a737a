"""Reading and rounding to the narrow number formats in plain arithmetic, which every opset and runtime has."""

import math
from functools import cache

import numpy as np
import onnx_ir as ir

from ..operands import from_hifloat8, unpack_scale
from ..rewrite.codes import code_range
from ..rewrite.constants import Array, constant_tensor, lazy_tensor
from ..rewrite.graphs import type_named
from .terms import FLOAT, INT8, INT32, INT64, UINT8, Term

HIFLOAT8, E8M0 = "hifloat8", "float8_e8m0fnu"
_BYTES = "ascend.bytes"  # in a constant's meta: its copy as uint8
_RATIOS = 17  # a value is 0 to 16 steps of its binade


@cache
def code_values(format_name: str) -> Array:
    """The value of every code; for a 4-bit format, of the low half of every byte."""
    if format_name == HIFLOAT8:
        return from_hifloat8(np.arange(256, dtype=np.uint8))
    dtype = np.dtype(format_name)
    codes = np.arange(256**dtype.itemsize) % 2 ** ir.DataType.from_numpy(dtype).bitwidth
    with np.errstate(invalid="ignore"):
        return np.asarray(codes.astype(f"u{dtype.itemsize}").view(dtype), np.float32)


@cache
def _magnitudes(format_name: str) -> Array:
    values = code_values(format_name)
    return np.unique(values[np.isfinite(values) & (values > 0)])


def format_range(format_name: str) -> tuple[float, float]:
    if format_name != HIFLOAT8:
        return code_range(type_named(format_name))
    largest = float(_magnitudes(HIFLOAT8)[-1])
    return -largest, largest


@cache
def _steps(format_name: str) -> tuple[int, Array]:
    """A float format's least exponent, and the distance between its values in each binade from there."""
    magnitudes = _magnitudes(format_name)
    starts = np.flatnonzero(np.frexp(magnitudes)[0] == 0.5)
    gaps = np.append(np.diff(magnitudes), magnitudes[-1])
    return round(math.log2(magnitudes[0])), gaps[starts]


def step_at_one(format_name: str) -> float:
    least, steps = _steps(format_name)
    return float(steps[-least])


def log2(magnitude: Term) -> Term:
    """Not exact: it may be on either side of a whole number near a power of two."""
    return magnitude.op("Log") * math.log2(math.e)


def _binade(values: Term, format_name: str) -> tuple[Term, Term]:
    """The index of each value's binade, and its step. Beside a power of two either binade rounds to that power."""
    least, steps = _steps(format_name)
    index = (log2(values.op("Abs")).op("Floor") - least).clip(0, len(steps) - 1)
    return index, index.index_into(steps)


def round_to(values: Term, format_name: str) -> Term:
    """The nearest value of the format, saturating, as float32."""
    values = values.clip(*format_range(format_name))
    if format_name != HIFLOAT8 and type_named(format_name).is_integer():
        return values.op("Round")
    _, step = _binade(values, format_name)
    ratio = values / step
    if format_name != HIFLOAT8:
        return ratio.op("Round") * step
    magnitude = ratio.op("Abs")
    below = magnitude.op("Floor")
    away_from_zero = (below + 1).replaced(magnitude - below < 0.5, below)
    return away_from_zero * step * values.op("Sign")


def encode(values: Term, dst_type: str) -> Term:
    """DynamicQuantV3's y, from values that the format holds exactly."""
    if dst_type == HIFLOAT8:
        return _encode_hifloat8(values)
    if dst_type == "int32":
        return _pack_int4(values)
    return values.cast(type_named(dst_type))


def _encode_hifloat8(values: Term) -> Term:
    codes = {value: code for code, value in enumerate(code_values(HIFLOAT8)[:128].tolist())}
    steps = _steps(HIFLOAT8)[1].tolist()
    table = np.array([codes.get(step * ratio, 0) for step in steps for ratio in range(_RATIOS)], np.float32)
    index, step = _binade(values, HIFLOAT8)
    magnitude = (index * _RATIOS + values.op("Abs") / step).index_into(table)
    return (magnitude + (values < 0).cast(FLOAT) * 128).cast(UINT8)


def _pack_int4(values: Term) -> Term:
    codes = values.cast(INT32)
    packed = codes.slice(-1, 7, step=8)  # the top one keeps its sign
    for position in reversed(range(7)):
        packed = packed * 16 + codes.slice(-1, position, step=8) % 16
    return packed


def unpack_int4(packed: Term) -> Term:
    """Eight int4 from each int32 of the last axis, as int8."""
    unsigned = packed.cast(INT64).unsqueeze(-1) % (1 << 32)
    nibbles = (unsigned / 16 ** np.arange(8) + 8) % 16 - 8
    return nibbles.cast(INT8).merge_last_axes()


def to_float(stored: Term, format_name: str | None = None) -> Term:
    """The float32 values of any tensor. `format_name` says what uint8 carries. A narrow constant stays narrow."""
    dtype, tensor = stored.dtype, constant_tensor(stored.value)
    if format_name is not None and dtype == UINT8:
        return stored.index_into(code_values(format_name))
    if tensor is None or dtype in (FLOAT, INT32, INT8, UINT8, ir.DataType.FLOAT16):
        return stored.cast(FLOAT)
    if dtype.bitwidth > 8 or tensor.size <= 1:
        return stored.cast(FLOAT).folded()

    # The same bytes as uint8, and a table of what each means.
    table, shape = code_values(dtype.numpy().name), tuple(tensor.shape.numpy())
    if dtype.bitwidth == 4:
        table = np.stack([table, table[np.arange(256) >> 4]], axis=1)
    if _BYTES not in stored.value.meta:
        content = lazy_tensor(lambda: np.frombuffer(tensor.tobytes(), np.uint8), UINT8, [tensor.nbytes])
        stored.value.meta[_BYTES] = stored.stored(content, f"{stored.value.name}/bytes")
    values: Term = stored.value.meta[_BYTES].index_into(table)
    if dtype.bitwidth == 4 and tensor.size % 2:
        values = values.reshape(-1).slice(0, 0, tensor.size)
    return values.reshape(*shape)


def is_packed_scale(scale: Term) -> bool:
    return scale.dtype in (INT64, ir.DataType.UINT64)


def scale_to_float(scale: Term) -> Term:
    """A scale of any type: uint8 is E8M0, and a 64-bit one holds the top 19 bits of a float32."""
    if not is_packed_scale(scale):
        return to_float(scale, E8M0)
    if (content := scale.known()) is not None:
        return scale.constant(unpack_scale(content)[0], FLOAT)
    bits = scale.cast(INT64) % (1 << 32) / (1 << 13)
    signed_exponents = np.arange(512, dtype=np.uint32)
    powers = (signed_exponents << 23).view(np.float32)
    units = (np.maximum(signed_exponents & 255, 1) << 23 | signed_exponents >> 8 << 31).view(np.float32)
    fraction = (bits % 1024).cast(FLOAT) / 1024
    return (bits / 1024).index_into(powers) + fraction * (bits / 1024).index_into(units)


def packed_offset(scale: Term) -> Term:
    """The 9-bit output offset inside a 64-bit scale."""
    return ((scale.cast(INT64) % (1 << 46) / (1 << 37) + 256) % 512 - 256).cast(FLOAT)
