"""The operands of ONNX Runtime's MatMulNBits."""

import math

import numpy as np
import onnx_ir as ir

from .builder import Builder
from .constants import Array, Tensor, constant_tensor, lazy_tensor
from .emission import Dynamic, Plain, Quantized
from .graphs import Unfusable, attribute, optional_input, required_input

_INT8_ACCURACY_LEVEL = 4
_WEIGHT, _SCALES, _ZERO_POINTS, _GROUP_INDEX = 1, 2, 3, 4


def read_nbits_activation(node: ir.Node) -> Dynamic | Plain:
    """accuracy_level 4 means symmetric int8 activations, with one scale for each block of the weight."""
    x, zero_points = required_input(node, 0), optional_input(node, _ZERO_POINTS)
    if attribute(node, "accuracy_level", 0) != _INT8_ACCURACY_LEVEL:
        return Plain(x)
    if zero_points is not None and zero_points.dtype != ir.DataType.UINT8:
        return Plain(x, reason="its zero points are floats, with which ONNX Runtime does not quantize the activation")
    return Dynamic(x, quant_mode="pergroup", group=attribute(node, "block_size"))


def read_nbits_weight(builder: Builder, node: ir.Node) -> Quantized:
    k, n, block, bits = (attribute(node, name, 0) for name in ("K", "N", "block_size", "bits"))
    bits = bits or 4
    if bits not in (2, 4, 8) or min(k, n, block) <= 0 or block % 8:
        raise Unfusable(f"it has {bits}-bit weights in blocks of {block}")
    if optional_input(node, _GROUP_INDEX) is not None:
        raise Unfusable("its groups are permuted by g_idx")
    groups = math.ceil(k / block)
    weight, zero_point = required_input(node, _WEIGHT), optional_input(node, _ZERO_POINTS)
    packed = _constant(weight, n * groups * block * bits // 8)
    _constant(required_input(node, _SCALES), n * groups)
    scale = builder.reshape(required_input(node, _SCALES), [n, groups])

    signed = zero_point is None  # the default zero point is the middle of the range, which signed codes make 0
    dtype = ir.DataType[f"{'' if signed else 'U'}INT{max(bits, 4)}"]
    if bits == 4 and k % block == 0:
        codes: Tensor = ir.LazyTensor(lambda: _relabelled(packed, dtype, n, k), dtype, ir.Shape([n, k]))
    else:
        middle = np.uint8(1 << (bits - 1) if signed else 0)
        codes = lazy_tensor(lambda: _as_codes(_unpacked(packed, bits, n, k) - middle, dtype), dtype, [n, k])

    if zero_point is not None and zero_point.dtype == ir.DataType.UINT8:
        stored = _constant(zero_point, n * math.ceil(groups * bits / 8))
        unpacked = lazy_tensor(lambda: _as_codes(_unpacked(stored, bits, n, groups), dtype), dtype, [n, groups])
        zero_point = builder.constant(unpacked, f"{zero_point.name}/unpacked")
    elif zero_point is not None:
        _constant(zero_point, n * groups)
        zero_point = builder.reshape(zero_point, [n, groups])
    key = "nbits", weight, dtype, n, k
    return Quantized(builder.constant(codes, f"{weight.name}/codes", key), scale, zero_point, True, block)


def _constant(value: ir.Value, size: int) -> Tensor:
    tensor = constant_tensor(value)
    if tensor is None:
        raise Unfusable(f"{value.name!r} is not a constant")
    if tensor.size != size:
        raise Unfusable(f"{value.name!r} has {tensor.size} elements, and the node's attributes need {size}")
    return tensor


def _relabelled(packed: Tensor, dtype: ir.DataType, n: int, k: int) -> Tensor:
    """The same bytes as a 4-bit tensor. Flipping a code's top bit subtracts 8 and makes it signed."""
    data = packed.numpy().reshape(-1)
    return ir.PackedTensor(data ^ np.uint8(0x88) if dtype == ir.DataType.INT4 else data, dtype, shape=[n, k])


def _unpacked(packed: Tensor, bits: int, rows: int, columns: int) -> Array:
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    fields: Array = (packed.numpy().reshape(rows, -1, 1) >> shifts) & np.uint8((1 << bits) - 1)
    return fields.reshape(rows, -1)[:, :columns]


def _as_codes(fields: Array, dtype: ir.DataType) -> Array:
    return fields.view(np.int8 if dtype.is_signed() else np.uint8).astype(dtype.numpy())
