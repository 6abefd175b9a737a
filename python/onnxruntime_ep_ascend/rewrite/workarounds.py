"""Steers around ONNX Runtime's optimizer where it would change the result of a model that we wrote."""

import numpy as np
import onnx_ir as ir

from .builder import Builder
from .graphs import FLOAT_TYPES, is_op, replace_value, required_input
from .selection import is_excluded


def avoid_optimizer_faults(model: ir.Model) -> None:
    builder = Builder(model)
    for node in list(model.graph.all_nodes()):
        if is_op(node, "Relu") and not is_excluded(node):
            _keep_relu_before_fp8(builder, node)


def _keep_relu_before_fp8(builder: Builder, relu: ir.Node) -> None:
    """It drops a Relu before any QuantizeLinear whose zero point is 0, although FP8 codes have a sign."""
    x, output = required_input(relu, 0), relu.outputs[0]
    codes = [reader.outputs[0].dtype for reader in output.consumers() if is_op(reader, "QuantizeLinear")]
    if x.dtype in FLOAT_TYPES and any(dtype is not None and dtype.is_floating_point() for dtype in codes):
        with builder.at(relu):
            replace_value(output, builder.op("Max", x, builder.constant(np.zeros((), x.dtype.numpy()), "zero")))
