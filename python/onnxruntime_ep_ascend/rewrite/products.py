"""The operators that are matrix products, and the stored weights behind them."""

import math

import onnx_ir as ir

from .constants import constant_tensor
from .graphs import DOMAIN, MICROSOFT, attribute, is_copy, optional_input, static_shape

# The input that holds the second operand.
_PRODUCTS = {
    ("", "MatMul"): 1,
    ("", "Gemm"): 1,
    ("", "MatMulInteger"): 1,
    ("", "QLinearMatMul"): 3,
    ("", "QuantBatchMatMul"): 1,
    (MICROSOFT, "QGemm"): 3,
    (MICROSOFT, "FusedMatMul"): 1,
    (MICROSOFT, "FusedGemm"): 1,
    (MICROSOFT, "GemmFloat8"): 1,
    (MICROSOFT, "MatMulNBits"): 1,
    (MICROSOFT, "MatMulBnb4"): 1,
    (MICROSOFT, "DynamicQuantizeMatMul"): 1,
    (MICROSOFT, "MatMulIntegerToFloat"): 1,
    (MICROSOFT, "Attention"): 1,
    (MICROSOFT, "QAttention"): 1,
    (DOMAIN, "QuantMatmulV5"): 1,
}
_CONVOLUTIONS = {"Conv": 1, "ConvTranspose": 1, "ConvInteger": 1, "FusedConv": 1, "NhwcFusedConv": 1, "QLinearConv": 3}

# What exporters put between a stored weight and its product.
_WEIGHT_STEPS = {
    "Identity",
    "Cast",
    "Clip",
    "Transpose",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Sub",
    "Mul",
    "Div",
    "MXFixNeuron",
}
_LONGEST_WEIGHT_CHAIN = 16


def is_product(node: ir.Node) -> bool:
    return (node.domain, node.op_type) in _PRODUCTS


def second_operand(product: ir.Node) -> ir.Value | None:
    return optional_input(product, _PRODUCTS[product.domain, product.op_type])


def stored_source(value: ir.Value | None) -> ir.Value | None:
    """The initializer, Constant or graph input that the value is a decoded or rearranged form of."""
    for _ in range(_LONGEST_WEIGHT_CHAIN):
        node = None if value is None else value.producer()
        if node is None or node.op_type == "Constant":
            return value
        if not (is_copy(node) or node.op_type in _WEIGHT_STEPS or "quantize" in node.op_type.lower()):
            return None if constant_tensor(value) is None else value
        operands = node.inputs[:2] if node.op_type == "Mul" else node.inputs[:1]
        value = max(operands, key=lambda operand: _size(operand) or math.inf, default=None)
    return None


def is_weight(value: ir.Value | None) -> bool:
    """Whether the value comes from the file, and not from the inputs of a run."""
    source = stored_source(value)
    return source is not None and (source.const_value is not None or source.producer() is not None)


def _size(value: ir.Value | None) -> int:
    shape = None if value is None else static_shape(value)
    return 0 if shape is None else math.prod(shape)


def weight_count(product: ir.Node) -> int:
    """The number of weights that a product multiplies by: 0 for a product of two activations."""
    if product.op_type in ("MatMulNBits", "MatMulBnb4"):
        return int(attribute(product, "K", 0) * attribute(product, "N", 0))
    for operand in second_operand(product), optional_input(product, 0):
        if operand is not None and is_weight(operand):
            eight_to_an_element = product.domain == DOMAIN and operand.dtype == ir.DataType.INT32
            return _size(stored_source(operand)) * (8 if eight_to_an_element else 1)
    return 0


def convolution_weight_count(model: ir.Model) -> int:
    return sum(
        _size(stored_source(optional_input(node, _CONVOLUTIONS[node.op_type])))
        for node in model.graph.all_nodes()
        if node.op_type in _CONVOLUTIONS
    )
