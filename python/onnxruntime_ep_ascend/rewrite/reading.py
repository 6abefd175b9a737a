"""Follows an operand of a float product upwards to whatever dequantized it."""

from dataclasses import replace

import onnx_ir as ir

from .builder import Builder
from .constants import constant_tensor
from .emission import Dynamic, Plain, Quantized
from .graphs import BYTE_TYPES, FLOAT_TYPES, Unfusable, is_copy, is_op, required_input, static_dim
from .kinds import is_dequantize
from .microscaling import is_microscaled, read_microscaled
from .operands import Operand, Side, as_dynamic, read_dequantize, swaps_last_axes
from .selection import check_allowed
from .spelled_out import read_arithmetic, read_grouped_arithmetic

_REARRANGEMENTS = "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Gather", "Slice"
_LONGEST_CHAIN = 16


def read_operand(builder: Builder, value: ir.Value, side: Side) -> Operand | Plain:
    reason = ""
    try:
        operand = _read(builder, value, side, value.dtype, 0)
    except Unfusable as refusal:
        operand, reason = None, str(refusal)
    if isinstance(operand, Quantized) and not side.is_weight:
        return as_dynamic(builder, operand)
    if operand is not None:
        return operand
    if side.transposed and not side.is_weight:
        return Plain(builder.shared_op("Transpose", value, perm=[1, 0]), reason=reason)
    return Plain(value, side.transposed, reason)


def _read(builder: Builder, value: ir.Value, side: Side, precision: ir.DataType | None, depth: int) -> Operand | None:
    node = value.producer()
    if node is None or not node.inputs or depth > _LONGEST_CHAIN:
        return None
    source = required_input(node, 0)

    def upwards(side: Side) -> Operand | None:
        return _read(builder, source, side, precision, depth + 1)

    # A Cast to a type coarser than the product's own is a rounding that must stay.
    widens = is_op(node, "Cast") and source.dtype in FLOAT_TYPES and value.dtype in (precision, ir.DataType.FLOAT)
    operand: Operand | None
    if is_dequantize(node):
        operand = read_dequantize(builder, node, side)
    elif widens or is_copy(node):
        operand = upwards(side)
    elif swaps_last_axes(node):
        operand = upwards(side.flipped())
    elif is_op(node, "Reshape") and side.is_weight and (grouped := read_grouped_arithmetic(builder, node, side)):
        operand = grouped
    elif is_op(node, *_REARRANGEMENTS):
        operand = _rearranged(builder, node, upwards(replace(side, transposed=False, rearranged=True)), side)
    elif is_microscaled(node):
        operand = read_microscaled(builder, node, side)
    elif "quantize" in node.op_type.lower() and node.domain:
        raise Unfusable(f"its {side.name} comes from {node.domain}:{node.op_type}, which has no exact form here")
    else:
        operand = read_arithmetic(builder, value, side)
    if operand is not None:
        check_allowed(node)
    return operand


def _rearranged(builder: Builder, node: ir.Node, operand: Operand | None, side: Side) -> Operand | None:
    """With one scale for the whole tensor, the codes can be rearranged in place of the values.

    A quantization of each row can instead come after a node that leaves the rows whole.
    """
    if operand is None:
        return None
    attributes = {name: found.value for name, found in node.attributes.items()}
    if isinstance(operand, Dynamic) and _keeps_rows(node) and not side.transposed:
        return replace(operand, x=builder.shared_op(node.op_type, operand.x, *node.inputs[1:], **attributes))
    if isinstance(operand, Dynamic) or not operand.per_tensor or operand.group:
        raise Unfusable(f"its {side.name} has several scales, and is rearranged before the product")
    dtype, is_constant = operand.codes.dtype, constant_tensor(operand.codes) is not None
    movable = dtype in BYTE_TYPES or (
        node.op_type == "Reshape" and dtype is not None and (dtype.bitwidth == 8 or is_constant)
    )
    if operand.transposed or not movable:
        raise Unfusable(f"a {node.op_type} lies between its {side.name}'s dequantization and the product")
    codes = builder.shared_op(node.op_type, operand.codes, *node.inputs[1:], **attributes)
    return replace(operand, codes=codes, transposed=side.transposed)


def _keeps_rows(node: ir.Node) -> bool:
    k = static_dim(node.outputs[0], -1)
    return is_op(node, "Reshape", "Flatten") and k is not None and k == static_dim(required_input(node, 0), -1)
