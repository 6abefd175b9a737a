"""MX formats as Quark and ModelOpt write them: blocks of FP8 or FP4 codes that share a power of two."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..numpy_ops import dynamic_quant
from .builder import Builder
from .codes import E8M0_BIAS, dequantize_linear, from_e8m0
from .constants import Array, Tensor, constant_tensor, lazy_tensor
from .emission import Dynamic, Quantized, emit_product
from .graphs import (
    QUARK,
    TENSORRT,
    Unfusable,
    attribute,
    is_op,
    produced_by,
    rank_of,
    required_input,
    static_dim,
    type_named,
)
from .operands import Operand, Side, axis_from_end
from .selection import check_allowed

_QUARK_FORMATS = {"fp8_e4m3": "float8_e4m3fn", "fp8_e5m2": "float8_e5m2", "fp4_e2m1": "float4_e2m1fn"}
_QUARK_TIES_TO_EVEN = 2


class _Stored(NamedTuple):
    """A constant whose blocks run along its last axis, with scales in pairs: [..., ceil(blocks / 2), 2]."""

    codes: Tensor
    scale: Tensor
    block: int
    name: str


def is_microscaled(node: ir.Node) -> bool:
    """Whether the node's output is float values that have been rounded to an MX format."""
    return is_op(node, "MXQuantizeDequantize", "MXFixNeuron", domain=QUARK) or is_op(
        node, "TRT_MXFP8DequantizeLinear", domain=TENSORRT
    )


def read_microscaled(builder: Builder, node: ir.Node, side: Side) -> Operand:
    if axis_from_end(_axis(node), required_input(node, 0), side) != side.k_axis:
        raise Unfusable(f"the MX blocks of its {side.name} do not run along k")
    blocks = _read(node)
    if isinstance(blocks, Dynamic):
        if side.k_axis != -1:
            raise Unfusable(f"its {side.name} is quantized to MX in each run, along an axis that is not the last")
        return blocks
    codes, scale = (
        builder.constant(tensor, f"{blocks.name}/{part}", (part, node))
        for part, tensor in (("codes", blocks.codes), ("scale", blocks.scale))
    )
    return Quantized(codes, scale, transposed=side.is_weight, group=blocks.block)


def _axis(node: ir.Node) -> int:
    return int(attribute(node, "axis", 1 if node.domain == QUARK else -1))


def _read(node: ir.Node) -> Dynamic | _Stored:
    """The node's rounding, with the axis of the blocks taken to be the last."""
    source, block = required_input(node, 0), attribute(node, "block_size", 32)
    if block <= 0:
        raise Unfusable(f"{node.name!r} has blocks of {block}")
    rounding = Dynamic(source, "float8_e4m3fn", quant_mode="pergroup", group=block, scale_type="float8_e8m0fnu")
    if node.domain == QUARK:
        element = attribute(node, "element_dtype", "int8")
        if element not in _QUARK_FORMATS:
            raise Unfusable(f"its MX elements are {element}, which no mode takes")
        if attribute(node, "rounding_mode", 0) != _QUARK_TIES_TO_EVEN:
            raise Unfusable("its MX rounding does not take ties to even")
        rounding = replace(rounding, dst_type=_QUARK_FORMATS[element], scale_rounding="floor")
        values = constant_tensor(source)
        return rounding if values is None else _quantized(values, _axis(node), rounding)

    if quantizer := produced_by(source, "TRT_MXFP8DynamicQuantize", domain=TENSORRT):
        check_allowed(quantizer)
        agree = _axis(quantizer) == _axis(node) and attribute(quantizer, "block_size", 32) == block
        if agree and tuple(quantizer.outputs) == tuple(node.inputs):
            return replace(rounding, x=required_input(quantizer, 0), scale_rounding="ceil")
    codes, scale = constant_tensor(source), constant_tensor(required_input(node, 1))
    if codes is None or scale is None or scale.dtype.bitwidth != 8 or not len(codes.shape):
        raise Unfusable(f"the MX codes and scales of {node.name!r} are neither constants nor made together")
    return _paired(codes, scale, _axis(node), block, source.name or "")


def _blocks_last(tensor: Tensor, axis: int) -> Array:
    """Swapping, unlike moving, is its own inverse."""
    return np.atleast_1d(tensor.numpy()).swapaxes(axis if len(tensor.shape) > 1 else 0, -1)


def _shapes(tensor: Tensor, axis: int, block: int) -> tuple[list[int], list[int]]:
    """Of the codes and of their paired scales, once the blocks' axis is last."""
    shape = list(tensor.shape.numpy()) or [1]
    axis = axis if len(shape) > 1 else 0
    if not -len(shape) <= axis < len(shape):
        raise Unfusable(f"its MX blocks run along axis {axis} of a tensor of rank {len(shape)}")
    shape[axis], shape[-1] = shape[-1], shape[axis]
    return shape, [*shape[:-1], math.ceil(shape[-1] / (2 * block)), 2]


def _quantized(values: Tensor, axis: int, rounding: Dynamic) -> _Stored:
    shape, scale_shape = _shapes(values, axis, rounding.group)

    def quantize() -> tuple[Array, ...]:
        rows = _blocks_last(values, axis).reshape(-1, shape[-1]).astype(np.float32)
        return dynamic_quant(
            np.pad(rows, [(0, 0), (0, -shape[-1] % rounding.group)]),
            dst_type=rounding.dst_type,
            quant_mode="pergroup",
            group_size=rounding.group,
            scale_type="float8_e8m0fnu",
            scale_rounding="floor",
        )

    dtype = type_named(rounding.dst_type)
    codes = lazy_tensor(lambda: quantize()[0][:, : shape[-1]].reshape(shape), dtype, shape)
    scale = lazy_tensor(lambda: quantize()[1].reshape(scale_shape), ir.DataType.UINT8, scale_shape)
    return _Stored(codes, scale, rounding.group, rounding.x.name or "")


def _paired(codes: Tensor, scale: Tensor, axis: int, block: int, name: str) -> _Stored:
    shape, scale_shape = _shapes(codes, axis, block)
    blocks = math.ceil(shape[-1] / block)
    if _shapes(scale, axis, block)[0] != [*shape[:-1], blocks]:
        raise Unfusable(f"{name!r} does not have one scale for each MX block")

    def pairs() -> Array:
        padding = [(0, 0)] * (len(shape) - 1) + [(0, blocks % 2)]
        return np.pad(_blocks_last(scale, axis).view(np.uint8), padding, constant_values=E8M0_BIAS).reshape(scale_shape)

    swapped = lazy_tensor(lambda: _blocks_last(codes, axis), ir.DataType(codes.dtype), shape)
    return _Stored(swapped, lazy_tensor(pairs, ir.DataType.UINT8, scale_shape), block, name)


def respell_rounding(builder: Builder, node: ir.Node) -> ir.Value:
    """The output of an MX node that feeds no product, from operators that can run here."""
    blocks, axis, dtype = _read(node), _axis(node), node.outputs[0].dtype or ir.DataType.FLOAT
    if isinstance(blocks, _Stored):
        shape = required_input(node, 0).shape
        assert shape is not None

        def values() -> Array:
            scale = from_e8m0(blocks.scale.numpy()).reshape(*blocks.codes.shape.numpy()[:-1], -1)
            floats = dequantize_linear(blocks.codes.numpy(), scale, None, -1, blocks.block)
            return floats.swapaxes(axis if floats.ndim > 1 else 0, -1).reshape(shape.numpy()).astype(dtype.numpy())

        return builder.op("Identity", builder.constant(lazy_tensor(values, dtype, shape.numpy()), blocks.name))

    rank = rank_of(blocks.x)
    if not rank:
        raise Unfusable(f"the rank of {blocks.x.name!r} is not known")
    order = list(range(rank))
    order[axis], order[-1] = order[-1], order[axis]
    if order == sorted(order):
        return _round_last_axis(builder, blocks, rank, dtype)
    swapped = replace(blocks, x=builder.op("Transpose", blocks.x, perm=order))
    return builder.op("Transpose", _round_last_axis(builder, swapped, rank, dtype), perm=order)


def _round_last_axis(builder: Builder, rounding: Dynamic, rank: int, dtype: ir.DataType) -> ir.Value:
    """No standard operator decodes MX, but a product of each block with the identity matrix does, exactly."""
    x, block = rounding.x, rounding.group
    length = None
    if (static_dim(x, -1) or 1) % block:
        length = builder.op("Gather", builder.op("Shape", x), builder.integers(rank - 1))
        missing = builder.op("Mod", builder.op("Neg", length), builder.integers(block))
        x = builder.op("Pad", x, builder.op("Concat", builder.integers(*[0] * (2 * rank - 1)), missing, axis=0))

    identity = np.eye(block).astype(rounding.dst_type)
    ones = np.full([block, 1, 2], E8M0_BIAS, np.uint8)
    parts = builder.constant(identity, "mx_identity", ("identity", block, rounding.dst_type))
    decoder = Quantized(parts, builder.constant(ones, "mx_ones", ("ones", block)), transposed=True, group=block)
    rows = emit_product(builder, replace(rounding, x=builder.reshape(x, [-1, block])), decoder, out_type=dtype)
    rounded = builder.reshape_to(rows, builder.op("Shape", x))
    return (
        rounded if length is None else builder.op("Slice", rounded, builder.integers(0), length, builder.integers(-1))
    )
