"""What the operators mean, in plain NumPy. It shares no code and no tables with the package."""

import math

import en_dtypes
import ml_dtypes
import numpy as np

F32 = np.float32
LIMITS = {
    "int8": (-128, 127),
    "uint8": (0, 255),
    "int4": (-8, 7),
    "uint4": (0, 15),
    "float4_e2m1fn": (-6, 6),
    "float8_e4m3fn": (-448, 448),
    "float8_e5m2": (-57344, 57344),
    "hifloat8": (-32768, 32768),
}


def encode(values, format):
    """The nearest codes, saturating, as the operators store them."""
    if format == "int32":
        nibbles = encode(values, "int4").astype(np.int64) & 15
        words = nibbles.reshape(*nibbles.shape[:-1], nibbles.shape[-1] // 8, 8) << 4 * np.arange(8)
        return words.sum(-1).astype(np.uint32).view(np.int32)
    clamped = np.asarray(np.clip(np.asarray(values, F32), *LIMITS[format]))
    if format == "hifloat8":
        return clamped.astype(en_dtypes.hifloat8).view(np.uint8)
    return np.asarray(np.rint(clamped) if "int" in format else clamped).astype(format)


def decode(codes, format):
    if format == "int32":
        nibbles = codes[..., None] >> 4 * np.arange(8) & 15
        return np.where(nibbles > 7, nibbles - 16, nibbles).reshape(*codes.shape[:-1], 8 * codes.shape[-1]).astype(F32)
    return (codes.view(en_dtypes.hifloat8) if format == "hifloat8" else codes).astype(F32)


def tile_nz(matrix):
    *batch, rows, columns = matrix.shape
    tiles = np.zeros((*batch, -(-columns // 32), -(-rows // 16), 16, 32), matrix.dtype)
    row, column = np.indices((rows, columns))
    tiles[..., column // 32, row // 16, row % 16, column % 32] = matrix
    return tiles


def _power_of_two_scale(amax, format, rounding):
    largest = LIMITS[format][1]
    amax = amax.astype(np.float64)
    if rounding == "even":
        fraction, exponent = np.frexp(amax)
        steps = 2 << ml_dtypes.finfo(format).nmant
        amax = np.ldexp(np.floor(fraction * steps + 0.5) / steps, exponent)
    exponent = np.frexp(amax)[1] - 1 - math.floor(math.log2(largest))
    if rounding == "ceil":
        exponent += np.ldexp(float(largest), exponent) < amax
    return np.where(np.isfinite(amax), np.where(amax == 0, 0, np.clip(exponent + 127, 0, 254)), 255).astype(np.uint8)


@np.errstate(all="ignore")
def _quantize(v, axis, format, symmetric, scale_type, scale_rounding, amax_floor):
    """Unrounded codes, and the scale and offset with `axis` kept."""
    least, most = LIMITS[format]
    if symmetric:
        amax = np.maximum(np.abs(v).max(axis, keepdims=True, initial=0), F32(amax_floor))
        scale = stored = amax * F32(1 / most)
        if scale_type != "float32":
            stored = _power_of_two_scale(amax, format, scale_rounding)
            scale = stored.view(ml_dtypes.float8_e8m0fnu).astype(F32)
        return np.where(np.isfinite(scale) & (scale > 0), v / scale, 0), stored, np.zeros_like(scale)
    low, high = v.min(axis, keepdims=True), v.max(axis, keepdims=True)
    if format == "uint8":
        low, high = np.minimum(low, 0), np.maximum(high, 0)
        scale = np.where(high == low, F32(1), (high - low) / F32(255))
        offset = np.rint(np.clip(-low / scale, 0, 255))
        return np.where(np.isfinite(scale), np.rint(v / scale) + offset, 0), scale, offset
    scale = (high - low) * F32(1 / (most - least))
    offset = F32(most) - high / scale
    constant = scale == 0
    y = np.where(constant, np.sign(v), np.where(np.isfinite(scale), v / scale + offset, 0))
    return y, np.where(constant, np.abs(high), scale), np.where(constant, F32(0), offset)


def dynamic_quant(
    x,
    smooth_scales=None,
    group_index=None,
    *,
    dst_type="int8",
    is_symmetrical=1,
    quant_mode="pertoken",
    group_size=0,
    scale_type="float32",
    scale_rounding="floor",
    amax_floor=0.0,
    hadamard_size=0,
):
    v = x.astype(F32)
    if group_index is not None:
        v = v * np.repeat(smooth_scales.astype(F32), np.diff(group_index, prepend=0), axis=0).reshape(x.shape)
    elif smooth_scales is not None:
        v = v * smooth_scales.astype(F32).reshape((-1, 1) if quant_mode == "perchannel" else -1)
    for distance in (1 << power for power in range(hadamard_size.bit_length() - 1)):
        a, b = np.split(v.reshape(-1, 2 * distance), 2, axis=1)
        with np.errstate(all="ignore"):
            v = np.concatenate([a + b, a - b], axis=1).reshape(x.shape)
    settings = ("int4" if dst_type == "int32" else dst_type, is_symmetrical, scale_type, scale_rounding, amax_floor)
    if quant_mode == "pergroup":
        groups = [_quantize(v[..., k : k + group_size], -1, *settings) for k in range(0, x.shape[-1], group_size)]
        y, scale, offset = (np.concatenate(part, -1) for part in zip(*groups, strict=True))
        if scale_type != "float32":
            scale = in_pairs(scale)
    else:
        axis = {"pertoken": -1, "perchannel": -2, "pertensor": None}[quant_mode]
        y, *parameters = _quantize(v, axis, *settings)
        scale, offset = (np.reshape(part, 1) if axis is None else part.squeeze(axis) for part in parameters)
    return (encode(y, dst_type), scale, offset)[: 2 if is_symmetrical else 3]


def in_pairs(codes):
    """E8M0 codes [..., groups] as [..., pairs, 2]."""
    padding = np.full((*codes.shape[:-1], codes.shape[-1] % 2), 127, np.uint8)
    return np.concatenate([codes, padding], -1).reshape(*codes.shape[:-1], -(-codes.shape[-1] // 2), 2)


@np.errstate(over="ignore")
def _silu(v):
    return v / (1 + np.exp(-v))


ACTIVATIONS = {
    "relu": lambda v: np.maximum(v, 0),
    "gelu": lambda v: v * np.vectorize(math.erfc, otypes=[float])(-v / math.sqrt(2)) / 2,
    "gelu_tanh": lambda v: v * (1 + np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))) / 2,
    "silu": _silu,
    "swiglu": lambda v: _silu(v[..., 0::2]) * v[..., 1::2],
}


def apply_steps(v, steps, operands, mask=0):
    """Takes each step's operands from the iterator `operands`."""
    for step in filter(None, steps.split(",")):
        if step in ACTIVATIONS:
            v = ACTIVATIONS[step](v.astype(np.float64)).astype(v.dtype)
        elif step == "mask":
            v = v + mask
        elif step == "lookup":
            v = next(operands)[v.astype(np.int64) & 255]
        elif step in ("quantize", "dequantize"):
            scale, zero_point = next(operands), next(operands)
            limits, zero_point = LIMITS[zero_point.dtype.name], zero_point.astype(F32)
            v = np.clip(np.rint(v / scale) + zero_point, *limits) if step == "quantize" else (v - zero_point) * scale
        else:
            v = {"add": np.add, "mul": np.multiply, "div": np.divide}[step](v, next(operands))
    return v


def elementwise(x, *operands, steps="", out_type="float32"):
    return np.asarray(apply_steps(x.astype(F32), steps, iter(operands))).astype(out_type)


def normalize(x, scale, bias=None, *, kind="layer", epsilon=1e-5):
    v = x.astype(np.float64)
    if kind == "layer":
        v = v - v.mean(-1, keepdims=True)
    return v / np.sqrt((v * v).mean(-1, keepdims=True) + epsilon) * scale + (0 if bias is None else bias)


def attention(
    inputs, operands=(), *, num_heads, kv_num_heads=None, scale=1.0, causal=0, product_type="float32", **steps
):
    """Returns out, present_key and present_value in float64. `inputs` go by name."""
    kv_heads = kv_num_heads or num_heads
    projections = [inputs[name] for name in ("query", "key", "value") if name in inputs]
    if len(projections) == 1:
        size = inputs["query"].shape[-1] // (num_heads + 2 * kv_heads)
        projections = np.split(inputs["query"], [num_heads * size, (num_heads + kv_heads) * size], -1)
    projections = [part.astype(np.float64) for part in projections]
    if "scales" in inputs:
        parameters = zip(projections, inputs["scales"], inputs["zero_points"], strict=True)
        projections = [(part - zero_point) * step for part, step, zero_point in parameters]
    q, k, v = (
        part.reshape(*part.shape[:2], heads, part.shape[2] // heads).swapaxes(1, 2)
        for part, heads in zip(projections, (num_heads, kv_heads, kv_heads), strict=True)
    )
    if "cos" in inputs:
        half = q.shape[-1] // 2
        cos, sin = inputs["cos"][:, None], inputs["sin"][:, None]
        q, k = (x * cos + np.concatenate([-x[..., half:], x[..., :half]], -1) * sin for x in (q, k))
    if "past_key" in inputs:
        k, v = np.concatenate([inputs["past_key"], k], 2), np.concatenate([inputs["past_value"], v], 2)

    mask = inputs.get("mask", np.zeros(()))
    mask = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    operands = iter(operands)
    shared = num_heads // kv_heads

    def operand(values):
        return values if product_type == "float32" else values.astype(F32).astype(product_type).astype(np.float64)

    scores = operand(q) @ np.repeat(operand(k), shared, 1).swapaxes(2, 3) * F32(scale)
    scores = apply_steps(scores, steps.get("score_steps", "mask"), operands, mask)
    if causal:
        queries, keys = scores.shape[2:]
        scores = np.where(np.tri(queries, keys, keys - queries, bool), scores, -np.inf)
    top = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(np.isinf(top), 0, top))
    probabilities = operand(weights) / np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    out = apply_steps(probabilities, steps.get("probability_steps", ""), operands) @ np.repeat(operand(v), shared, 1)
    return out.swapaxes(1, 2).reshape(*projections[0].shape), k, v
