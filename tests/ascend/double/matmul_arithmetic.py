"""What the chips compute in each mode of the product, quirks included."""

import ml_dtypes
import numpy as np

from tests.ascend.double.errors import insist
from tests.ascend.double.tensors import DTYPES, cut_to_19_bits


def compute(mode, call):
    x1, x2 = (operand.floats().astype(np.float64) for operand in (call.x1, call.x2))
    x1, x2 = (x1.mT if call.transpose_x1 else x1), (x2.mT if call.transpose_x2 else x2)
    call.out.write(MODES[mode](call, x1, x2))


def _bias(call):
    return call.bias.floats() if call.bias else np.float32(0)


def _plain(call, x1, x2):
    sums = x1 @ x2
    floats = call.operands == "float"
    integer_bias = call.bias and call.bias.type == "INT32"
    if not floats:
        sums = (sums.astype(np.int64) + (call.bias.read() if integer_bias else 0)).astype(np.int32)
    if call.out.type == "INT32":
        return sums
    sums, scale = sums.astype(np.float32), call.x2_scale.floats()
    if call.x2_scale.type.endswith("INT64"):
        insist((call.x2_scale.read() >> np.uint64(46) & np.uint64(1)).all(), "bit 46 of a packed scale is not set")
    if call.out.type == "INT8":  # the x2Offset tensor is never read
        offset = (call.x2_scale.read() >> np.uint64(37) & np.uint64(511)).astype(np.int64)
        return np.clip(np.clip(np.rint(sums * scale), -256, 255) + offset - 512 * (offset > 255), -128, 127)
    tokens = call.x1_scale.floats()[:, None] if call.x1_scale else np.float32(1)
    bias = np.float32(0) if integer_bias else _bias(call)
    one_scale = scale.size == 1 and tokens.size == 1 and (integer_bias or not call.bias)
    if call.chip == "950" and one_scale and floats == bool(call.x1_scale):
        return sums * cut_to_19_bits(np.atleast_1d(scale * tokens))
    if floats and (not call.x1_scale or call.release < (9, 1)):
        return (sums + bias) * scale * tokens
    return sums * scale * tokens + bias


def _groups(x1, x2, length):
    for group, start in enumerate(range(0, x1.shape[-1], length)):
        yield group, x1[..., start : start + length], x2[..., start : start + length, :]


def _a8w4(call, x1, x2):
    """x1 - 8 is split into two 4-bit halves, and each half's sum is kept in float16."""
    scales = call.x2_scale.floats().reshape(-1, x2.shape[-1])
    halves = []
    for half in (x1 // 16, x1 % 16 - 8):
        total = np.float16(0)
        for group, rows, columns in _groups(half, x2, call.group_size or x1.shape[-1]):
            total = total + (rows @ columns * scales[group]).astype(np.float16)
        halves.append(total.astype(np.float32))
    return (16 * halves[0] + halves[1] + call.y_offset.floats()) * call.x1_scale.floats().reshape(-1, 1)


def _a4w4(call, x1, x2):
    scales, offsets = call.x2_scale.floats(), call.x2_offset.floats()
    total = np.float32(0)
    for group, rows, columns in _groups(x1, x2, 256):
        sums = rows @ columns - offsets[group] * rows.sum(-1, keepdims=True)
        total = total + sums.astype(np.float32) * scales[group]
    return total * call.x1_scale.floats()


def _scaled_groups(call, x1, x2, x1_scales, x2_scales, length):
    """The scales are (m, groups) and (groups, n)."""
    total = np.float32(0)
    for group, rows, columns in _groups(x1, x2, length):
        scales = x1_scales[..., :, group, None].astype(np.float64) * x2_scales[..., None, group, :]
        total = total + (rows @ columns * scales).astype(np.float32)
    return total + _bias(call)


def _blocks(call, x1, x2):
    m, _, n = call.sizes
    x1_scales, x2_scales = call.x1_scale.floats(), call.x2_scale.floats()
    x1_scales = (x1_scales.mT if call.transpose_x1 else x1_scales).repeat(call.group_size >> 32, -2)[..., :m, :]
    x2_scales = (x2_scales.mT if call.transpose_x2 else x2_scales).repeat(128, -1)[..., :n]
    return _scaled_groups(call, x1, x2, x1_scales, x2_scales, 128)


def _mx(call, x1, x2):
    def by_line(scale, k_first):
        values = scale.floats().transpose(1, 0, 2) if k_first else scale.floats()
        return values.reshape(len(values), -1)

    x1_scales, x2_scales = by_line(call.x1_scale, call.transpose_x1), by_line(call.x2_scale, not call.transpose_x2).T
    unused = -(-x1.shape[-1] // 32)  # the padding slot multiplies zeros, so a NaN there spoils the sum
    padding = 0 * x1_scales[:, unused:] @ (0 * x2_scales[unused:])
    return _scaled_groups(call, x1, x2, x1_scales, x2_scales, 32) + padding


def _t_cg(call, x1, x2):
    weights = (x2 * call.x2_scale.floats().T.repeat(32, 0)).astype(np.float32).astype(DTYPES[call.x2_scale.type])
    weights = weights.astype(np.float32).astype(ml_dtypes.float8_e4m3fn).astype(np.float64)
    return (x1 @ weights).astype(np.float32) * call.y_scale.floats()


MODES = {"plain": _plain, "a8w4": _a8w4, "a4w4": _a4w4, "blocks": _blocks, "mx": _mx, "t_cg": _t_cg}
