"""Steers around ONNX Runtime's optimizer where it would change the result of a model that we wrote."""

import numpy as np
import onnx_ir as ir

from .builder import Builder
from .emission import emit_elementwise
from .graphs import FLOAT_TYPES, has_one_element, is_op, optional_input, replace_value, required_input
from .operands import is_dequantize
from .selection import is_excluded


def avoid_optimizer_faults(model: ir.Model) -> bool:
    """Returns whether it added any node."""
    builder, nodes = Builder(model), list(model.graph.all_nodes())
    for node in nodes:
        if is_op(node, "Relu") and not is_excluded(node):
            _keep_relu_before_fp8(builder, node)
        elif is_op(node, "Softmax") and not is_excluded(node):
            _keep_softmax_in_float(builder, node)
    return sum(map(len, model.graphs())) > len(nodes)


def _keep_relu_before_fp8(builder: Builder, relu: ir.Node) -> None:
    """It drops a Relu before any QuantizeLinear whose zero point is 0, although FP8 codes have a sign."""
    x, output = required_input(relu, 0), relu.outputs[0]
    codes = [reader.outputs[0].dtype for reader in output.consumers() if is_op(reader, "QuantizeLinear")]
    if x.dtype in FLOAT_TYPES and any(dtype is not None and dtype.is_floating_point() for dtype in codes):
        with builder.at(relu):
            replace_value(output, builder.op("Max", x, builder.constant(np.zeros((), x.dtype.numpy()), "zero")))


def _keep_softmax_in_float(builder: Builder, softmax: ir.Node) -> None:
    """Between DequantizeLinear and QuantizeLinear it becomes QLinearSoftmax, which rounds in another way."""
    source = required_input(softmax, 0).producer()
    requantized = any(reader.op_type == "QuantizeLinear" for reader in softmax.outputs[0].consumers())
    if source is None or not is_dequantize(source) or is_excluded(source) or not requantized:
        return
    codes, scale = required_input(source, 0), required_input(source, 1)
    if codes.dtype in (ir.DataType.INT8, ir.DataType.UINT8) and scale.dtype == ir.DataType.FLOAT:
        if not has_one_element(scale):
            return
        with builder.at(softmax):
            zero_point = optional_input(source, 2) or builder.constant(np.zeros((), codes.dtype.numpy()), "zero_point")
            operands = [builder.reshape(value, [1]) for value in (scale, zero_point)]
            softmax.replace_input_with(0, emit_elementwise(builder, codes, ["dequantize"], operands))
