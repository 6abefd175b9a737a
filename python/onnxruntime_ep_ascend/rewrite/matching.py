"""Reads any operator that multiplies matrices as a Product."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from . import huawei, integer_products
from .builder import Builder
from .emission import Dynamic, Plain
from .graphs import MICROSOFT, Unfusable, attribute, optional_input, required_input
from .nbits import read_nbits_activation, read_nbits_weight
from .operands import sides_of
from .reading import read_operand
from .replacement import Product, as_bias, float_type, with_bias_add
from .selection import is_excluded


def read_product(builder: Builder, node: ir.Node) -> Product:
    """Call it, and `replace_product`, inside `with builder.at(node)`. Raises Unfusable for a form without a reader."""
    if is_excluded(node):
        raise Unfusable("it is excluded")
    reader = _READERS.get((node.domain, node.op_type))
    if reader is None:
        raise Unfusable(_NEVER_FUSED.get(node.op_type, f"{node.op_type} is not among the operators that are fused"))
    return reader(builder, node)


def _read_float_product(builder: Builder, node: ir.Node) -> Product:
    """MatMul or Gemm, without Gemm's C."""
    a, b = required_input(node, 0), required_input(node, 1)
    x1_side, x2_side = sides_of(node)
    x1 = read_operand(builder, a, x1_side)
    x2 = read_operand(builder, b, x2_side)
    if isinstance(x2, Dynamic):
        x2 = Plain(b, x2_side.transposed)
    out_type = float_type(node.outputs[0], a, b, x1.x if isinstance(x1, Dynamic) else None)
    return Product(node, x1, x2, node.outputs[0], out_type, alpha=attribute(node, "alpha", 1))


def _read_matmul(builder: Builder, node: ir.Node) -> Product:
    if huawei.is_amct_product(node):
        return huawei.read_amct_product(builder, node)
    product = _read_float_product(builder, node)
    addend, beta = optional_input(node, 2), attribute(node, "beta", 1)
    if addend is None or beta == 0:
        return with_bias_add(builder, product)

    def times_beta(value: ir.Value) -> ir.Value:
        factor = np.array(beta, (value.dtype or product.out_type).numpy())
        return value if beta == 1 else builder.op("Mul", value, builder.constant(factor, "beta"))

    if (bias := as_bias(builder, product, addend)) is not None:
        return replace(product, bias=times_beta(bias))
    return replace(product, epilogue=lambda result: builder.op("Add", result, times_beta(addend)))


def _read_nbits(builder: Builder, node: ir.Node) -> Product:
    x1, x2 = read_nbits_activation(node), read_nbits_weight(builder, node)
    out_type = required_input(node, 0).dtype = float_type(node.inputs[0], node.inputs[2])
    return with_bias_add(builder, Product(node, x1, x2, node.outputs[0], out_type, optional_input(node, 5)))


_READERS: dict[tuple[str, str], Callable[[Builder, ir.Node], Product]] = {
    ("", "MatMul"): _read_matmul,
    ("", "Gemm"): _read_matmul,
    ("", "MatMulInteger"): integer_products.read_matmul_integer,
    ("", "QLinearMatMul"): integer_products.read_qlinear_matmul,
    ("", "QuantBatchMatMul"): huawei.read_quant_batch_matmul,
    (MICROSOFT, "QGemm"): integer_products.read_qgemm,
    (MICROSOFT, "DynamicQuantizeMatMul"): integer_products.read_dynamic_quantize_matmul,
    (MICROSOFT, "MatMulIntegerToFloat"): integer_products.read_matmul_integer_to_float,
    (MICROSOFT, "MatMulNBits"): _read_nbits,
}
_NEVER_FUSED = {
    "Attention": "its projection is inside ONNX Runtime's attention operator",
    "QAttention": "its projection is inside ONNX Runtime's attention operator",
    "MatMulBnb4": "its 4-bit codes index a table, and are not linear",
}
