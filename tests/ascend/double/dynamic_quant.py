"""aclnnDynamicQuantV2 and V3: what each chip accepts, and its arithmetic."""

import math

import numpy as np

from tests.ascend.double.errors import insist, require
from tests.ascend.double.tensors import ND, TYPES, as_int4

LARGEST = {"INT8": 127, "INT4": 7, "E4M3FN": 448, "E5M2": 57344, "HIFLOAT8": 32768}
RANGE = {"INT8": 255, "INT4": 15, "E4M3FN": 896, "E5M2": 114688, "HIFLOAT8": 65536}
AXES = {"pertoken": -1, "pertensor": None, "perchannel": -2}
f32 = np.float32


def prepare(chip, x, smooth, group_index, dst_type, symmetric, mode, y, scale, offset):
    """Phase 1. Returns the work."""
    require(x and y and scale, "x, yOut and scaleOut are required", 161001)
    insist(TYPES.get(dst_type, [None])[0] == y.type, "dstType is not the type of yOut")
    y = as_int4(y)
    require(all(tensor.format == ND for tensor in (x, smooth, group_index, y, scale, offset) if tensor), "not ND")
    require(x.type in ("FLOAT16", "BF16") and 2 <= len(x.shape) <= 8, f"x cannot be {x.type} {x.shape}")
    require(y.type in (LARGEST if chip == "950" else ("INT8", "INT4")), f"yOut cannot be {y.type}")
    require(y.shape == x.shape and (y.type != "INT4" or x.shape[-1] % 2 == 0), "yOut has the wrong shape")
    require(mode in AXES, "unknown quantMode")
    require(symmetric == (offset is None), "offsetOut goes with asymmetric quantization")
    kept = {"pertoken": x.shape[:-1], "pertensor": (1,), "perchannel": x.shape[:-2] + x.shape[-1:]}[mode]
    require(all((t.type, t.shape) == ("FLOAT32", kept) for t in (scale, offset) if t), f"scale is FLOAT32 {kept}")
    smoothed = x.shape[-2:-1] if mode == "perchannel" else x.shape[-1:]
    if group_index:
        require(mode == "pertoken" and smooth, "groupIndex needs pertoken and smoothScales")
        require(group_index.type == "INT32" and len(group_index.shape) == 1, "groupIndex is INT32 (E)")
        require(1 <= group_index.shape[0] <= min(1024, math.prod(x.shape[:-1])), "too many experts")
        smoothed = group_index.shape + smoothed
    require(not smooth or (smooth.type, smooth.shape) == (x.type, smoothed), f"smoothScales is {x.type} {smoothed}")
    if chip == "310p":
        require((x.type, y.type, symmetric) == ("FLOAT16", "INT8", True), "only FLOAT16 to symmetric INT8")
        require(x.shape[-1] % 32 == 0, "the last dim must be a multiple of 32", 561002)
        smooth = group_index = None  # accepted and ignored

    def work():
        values = _smoothed(x, smooth, group_index, mode)
        quantize = _symmetric if symmetric else _asymmetric
        codes, scales, offsets = quantize(chip, values, AXES[mode], y.type)
        y.write(_cast(codes, y.type))
        scale.write(scales)
        if offset:
            offset.write(offsets)

    return work


def _smoothed(x, smooth, group_index, mode):
    values = x.floats()
    if group_index:
        rows = np.arange(math.prod(x.shape[:-1]))
        return values * smooth.floats()[np.searchsorted(group_index.read(), rows, side="right")].reshape(x.shape)
    if smooth:
        return values * (smooth.floats()[:, None] if mode == "perchannel" else smooth.floats())
    return values


def _symmetric(chip, values, axis, kind):
    peak = np.abs(values).max(axis, keepdims=True)
    if chip == "950":
        scale = peak * f32(1 / LARGEST[kind])
        return values / scale, scale, None
    factor = f32(LARGEST[kind]) / peak
    return values * factor, 1 / factor, None


def _asymmetric(chip, values, axis, kind):
    """A constant row gives an infinite offset on the 950, and a useless one elsewhere."""
    high, low = values.max(axis, keepdims=True), values.min(axis, keepdims=True)
    if chip == "950":
        scale = (high - low) * f32(1 / RANGE[kind])
    else:
        scale = np.maximum((high - low) / f32(RANGE[kind]), f32(1e-12))
    offset = f32(LARGEST[kind]) - high / scale
    return (values / scale if chip == "950" else values * (1 / scale)) + offset, scale, offset


def _cast(codes, kind):
    codes = np.nan_to_num(codes, nan=0)
    if kind.startswith("INT"):
        return np.rint(codes).astype(np.int64).astype(np.int8)  # wraps, since nobody promises that the chip clamps
    return np.clip(codes, -LARGEST[kind], LARGEST[kind])
