"""Steers around ONNX Runtime's optimizer where it would break a model that we wrote, or change its result."""

from collections.abc import Collection
from itertools import filterfalse
from typing import Literal

import numpy as np
import onnx_ir as ir

from .builder import Builder
from .emission import emit_elementwise
from .graphs import (
    BYTE_TYPES,
    FLOAT_TYPES,
    attribute,
    has_one_element,
    is_op,
    only_reader,
    optional_input,
    rank_of,
    replace_value,
    required_input,
)
from .kinds import is_dequantize
from .operands import Side, sides_of, swaps_last_axes
from .products import is_weight, stored_source
from .selection import is_excluded

_MOVERS = "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"  # it copies a DQ's grid across these
_OUTPUT_DTYPE_OPSET = 21


def avoid_optimizer_faults(model: ir.Model, rewritten: bool) -> bool:
    """Returns whether it added any node. A model that was not `rewritten` is spared only from a broken product."""
    builder, nodes = Builder(model), list(model.graph.all_nodes())
    for node in filterfalse(is_excluded, nodes):
        if is_op(node, "MatMul", "Gemm"):
            _keep_product_in_float(builder, node)
            if rewritten:
                _keep_activation_unquantized(builder, node)
        elif rewritten and is_op(node, "Relu"):
            _keep_relu_before_fp8(builder, node)
        elif rewritten and is_op(node, "Softmax"):
            _keep_softmax_in_float(builder, node)
        elif rewritten and is_op(node, *_MOVERS) and builder.opset >= _OUTPUT_DTYPE_OPSET:
            _keep_int8_from_spreading(builder, node)
    return sum(map(len, model.graphs())) > len(nodes)


def _keep_product_in_float(builder: Builder, product: ir.Node) -> None:
    """It makes an integer product of any two dequantized operands, and takes all scales to run along n."""
    sides = sides_of(product)
    activation, weight = (_scaled_axis(optional_input(product, side.is_weight), side) for side in sides)
    if activation is None or weight is None or (activation == "none" and weight != "other"):
        return
    if is_op(product, "MatMul") and only_reader(product.outputs[0], "QuantizeLinear"):
        return  # QLinearMatMul's rule does check the scales
    # A Sum of one value is a copy that it does not see through. A weight left bare would become MatMulNBits.
    index = int(weight != "other")
    with builder.at(product):
        product.replace_input_with(index, builder.op("Sum", product.inputs[index]))


def _scaled_axis(value: ir.Value | None, side: Side) -> Literal["none", "line", "other"] | None:
    """Along which axis the scales of a dequantized 8-bit operand vary. None for any other operand."""
    while (node := value and value.producer()) and swaps_last_axes(node):
        value, side = node.inputs[0], side.flipped()
    if not node or not is_dequantize(node) or attribute(node, "block_size", 0):
        return None
    codes, scale = optional_input(node, 0), optional_input(node, 1)
    if codes is None or scale is None or codes.dtype not in BYTE_TYPES:
        return None
    if has_one_element(scale):
        return "none"
    return "line" if attribute(node, "axis", 1) in (side.line_axis, side.line_axis + (rank_of(codes) or 0)) else "other"


def _keep_activation_unquantized(builder: Builder, product: ir.Node) -> None:
    """A weight-only product becomes MatMulNBits, which quantizes the activation and cannot read an outer graph.

    It spares one whose scale is shared, as a tied embedding's is, but only until we fuse the scale's other reader.
    """
    reader, slot = product, 1
    while (source := required_input(reader, slot).producer()) and swaps_last_axes(source):
        reader, slot = source, 0
    activation = required_input(product, 0).producer()
    if not source or not is_dequantize(source) or (activation and is_dequantize(activation)):
        return
    stored = stored_source(source.outputs[0])
    if stored is None or not is_weight(stored):
        return
    outer = any(value is not None and value.graph is not product.graph for value in source.inputs)
    codes, scale, zero_point = required_input(source, 0), required_input(source, 1), optional_input(source, 2)
    simple = codes.dtype in BYTE_TYPES and scale.dtype == ir.DataType.FLOAT and has_one_element(scale)
    with builder.at(reader):
        if simple and (outer or len(stored.uses()) > 1):  # it computes this once, when it loads the model
            numbers = builder.cast(codes, ir.DataType.FLOAT)
            if zero_point is not None:
                numbers = builder.op("Sub", numbers, builder.cast(zero_point, ir.DataType.FLOAT))
            reader.replace_input_with(slot, builder.op("Mul", numbers, scale))
        elif outer:
            reader.replace_input_with(slot, builder.op("Sum", source.outputs[0]))


def _keep_relu_before_fp8(builder: Builder, relu: ir.Node) -> None:
    """It drops a Relu before any QuantizeLinear whose zero point is 0, although FP8 codes have a sign."""
    x, output = required_input(relu, 0), relu.outputs[0]
    codes = [reader.outputs[0].dtype for reader in output.consumers() if is_op(reader, "QuantizeLinear")]
    if x.dtype in FLOAT_TYPES and any(dtype is not None and dtype.is_floating_point() for dtype in codes):
        with builder.at(relu):
            replace_value(output, builder.op("Max", x, builder.constant(np.zeros((), x.dtype.numpy()), "zero")))


def _keep_softmax_in_float(builder: Builder, softmax: ir.Node) -> None:
    """Between DequantizeLinear and QuantizeLinear it becomes QLinearSoftmax, which rounds in another way."""
    if any(reader.op_type == "QuantizeLinear" for reader in softmax.outputs[0].consumers()):
        _hide_dequantize(builder, softmax, BYTE_TYPES)


def _keep_int8_from_spreading(builder: Builder, mover: ir.Node) -> None:
    """It adds a Q with output_dtype int8 after DQ and Reshape, then gives that Q a uint8 zero point, and fails."""
    output = mover.outputs[0]
    if output.is_graph_output() or any(reader.op_type != "QuantizeLinear" for reader in output.consumers()):
        _hide_dequantize(builder, mover, [ir.DataType.INT8])


def _hide_dequantize(builder: Builder, reader: ir.Node, code_types: Collection[ir.DataType]) -> None:
    """Puts an Elementwise in the place of the per-tensor DequantizeLinear that the node reads, if it reads one."""
    source = required_input(reader, 0).producer()
    if source is None or not is_dequantize(source) or is_excluded(source):
        return
    codes, scale = required_input(source, 0), required_input(source, 1)
    if codes.dtype is None or codes.dtype not in code_types:
        return
    if scale.dtype == ir.DataType.FLOAT and has_one_element(scale):
        with builder.at(reader):
            zero_point = optional_input(source, 2) or builder.zero_point(codes.dtype)
            shape = [] if rank_of(codes) == 0 else [1]
            operands = [builder.reshape(value, shape) for value in (scale, zero_point)]
            reader.replace_input_with(0, emit_elementwise(builder, codes, ["dequantize"], operands))
