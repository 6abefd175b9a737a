"""Products whose operands arrive as codes: MatMulInteger and the scaling after it, and the QOperator nodes."""

from dataclasses import replace

import onnx_ir as ir

from .builder import Builder
from .emission import Quantized
from .graphs import (
    DOMAIN,
    FLOAT_TYPES,
    MICROSOFT,
    Unfusable,
    attribute,
    has_one_element,
    is_op,
    only_reader,
    optional_input,
    other_input,
    produced_by,
    rank_of,
    required_input,
    without_copies,
)
from .operands import Side, as_dynamic, make_quantized, sides_of
from .replacement import Product, as_columns, float_type, with_bias_add
from .selection import is_excluded
from .spelled_out import covers_tokens, own_parameter

_ACTIVATION, _WEIGHT = Side(is_weight=False), Side(is_weight=True)


def _operand(builder: Builder, node: ir.Node, side: Side, codes: int, scale: int | None, zero_point: int) -> Quantized:
    parameters = None if scale is None else required_input(node, scale), optional_input(node, zero_point)
    return make_quantized(builder, side, required_input(node, codes), *parameters)


def read_matmul_integer(builder: Builder, node: ir.Node) -> Product:
    """MatMulInteger, with as much of the Cast, the Muls by scales and the bias Add after it as nothing else reads."""
    x1, x2 = _operand(builder, node, _ACTIVATION, 0, None, 2), _operand(builder, node, _WEIGHT, 1, None, 3)
    product = with_bias_add(builder, Product(node, x1, x2, node.outputs[0], ir.DataType.INT32))
    cast = only_reader(product.output, "Cast")
    if cast is None or is_excluded(cast) or (out_type := ir.DataType(attribute(cast, "to"))) not in FLOAT_TYPES:
        return product

    product = replace(product, output=cast.outputs[0], out_type=out_type)
    while (scaling := only_reader(product.output, "Mul")) is not None and not is_excluded(scaling):
        factor = other_input(scaling, product.output)
        scaled = _with_factors(builder, product, _factors(factor)) or _with_factors(builder, product, [factor])
        if scaled is None:
            break
        product = replace(scaled, output=scaling.outputs[0])
    assert isinstance(product.x1, Quantized)
    return with_bias_add(builder, replace(product, x1=as_dynamic(builder, product.x1)))


def _factors(scale: ir.Value) -> list[ir.Value]:
    node = produced_by(scale, "Mul")
    return [scale] if node is None or is_excluded(node) else [required_input(node, 0), required_input(node, 1)]


def _with_factors(builder: Builder, product: Product, factors: list[ir.Value]) -> Product | None:
    """Makes each factor the scale of one operand, or gives None."""
    x1, x2 = product.x1, product.x2
    assert isinstance(x1, Quantized) and isinstance(x2, Quantized)
    quantizer = x1.codes.producer()
    # The activation's own scale goes first, so that a weight's single scale does not take its place.
    for factor in sorted(map(without_copies, factors), key=lambda factor: factor.producer() is not quantizer):
        single = has_one_element(factor) and (rank_of(factor) or 0) <= (rank_of(product.output) or 1)
        per_token = rank_of(x2.codes) == 2 and covers_tokens(factor, x1.codes)
        if x1.scale is None and (single or per_token):
            x1 = replace(x1, scale=builder.cast(own_parameter(factor, x1.codes), ir.DataType.FLOAT))
        elif x2.scale is None and (columns := factor if single else as_columns(builder, product, factor)) is not None:
            x2 = replace(x2, scale=builder.cast(columns, ir.DataType.FLOAT))
        else:
            return None
    return replace(product, x1=x1, x2=x2)


def _with_own_bias(builder: Builder, product: Product, index: int) -> Product:
    bias = optional_input(product.node, index)
    if bias is None:
        return with_bias_add(builder, product)
    columns = builder.reshape(bias, [1]) if has_one_element(bias) else as_columns(builder, product, bias)
    if columns is None:
        raise Unfusable("its bias does not have one value for each column")
    return replace(product, bias=columns)


def read_dynamic_quantize_matmul(builder: Builder, node: ir.Node) -> Product:
    codes, scale, zero_point = builder.node("DynamicQuantizeLinear", node.inputs[:1], outputs=3, shared=True).outputs
    x1, x2 = as_dynamic(builder, Quantized(codes, scale, zero_point)), _operand(builder, node, _WEIGHT, 1, 2, 3)
    return _with_own_bias(builder, Product(node, x1, x2, node.outputs[0], ir.DataType.FLOAT), 4)


def read_matmul_integer_to_float(builder: Builder, node: ir.Node) -> Product:
    x1, x2 = _operand(builder, node, _ACTIVATION, 0, 2, 4), _operand(builder, node, _WEIGHT, 1, 3, 5)
    product = Product(node, as_dynamic(builder, x1), x2, node.outputs[0], float_type(node.inputs[2]))
    return _with_own_bias(builder, product, 6)


def read_qlinear_matmul(builder: Builder, node: ir.Node) -> Product:
    x1, x2 = _operand(builder, node, _ACTIVATION, 0, 1, 2), _operand(builder, node, _WEIGHT, 3, 4, 5)
    product = Product(node, x1, x2, node.outputs[0], ir.DataType.FLOAT)
    return _requantized(builder, product, required_input(node, 6), required_input(node, 7))


def read_qgemm(builder: Builder, node: ir.Node) -> Product:
    x1_side, x2_side = sides_of(node)
    x1 = _operand(builder, node, x1_side, 0, 1, 2)
    x2 = _operand(builder, node, x2_side, 3, 4, 5)
    product = Product(node, x1, x2, node.outputs[0], ir.DataType.FLOAT, alpha=attribute(node, "alpha", 1))
    if (scale := optional_input(node, 7)) is not None:
        product = _requantized(builder, product, scale, required_input(node, 8))
    return _with_own_bias(builder, product, 6)


def _requantized(builder: Builder, product: Product, scale: ir.Value, zero_point: ir.Value) -> Product:
    if not (has_one_element(scale) and has_one_element(zero_point)):
        raise Unfusable("its result is not quantized with one scale")

    def quantize(result: ir.Value) -> ir.Value:
        parameters = (builder.reshape(value, []) for value in (builder.cast(scale, ir.DataType.FLOAT), zero_point))
        return builder.op("QuantizeLinear", result, *map(builder.folded, parameters))

    return replace(product, epilogue=quantize)


def is_add_after_product(node: ir.Node) -> bool:
    """Whether the node is the QLinearAdd of a bias or a residual to a product that has been fused."""
    if not is_op(node, "QLinearAdd", domain=MICROSOFT):
        return False
    scales = (optional_input(node, index) for index in (1, 4, 6))
    if not all(scale is not None and has_one_element(scale) for scale in scales):
        return False
    return any(_follows_product(optional_input(node, index), steps=4) for index in (0, 3))


def _follows_product(value: ir.Value | None, steps: int) -> bool:
    if produced_by(value, "QuantMatmulV5", domain=DOMAIN):
        return True
    node = produced_by(value, "QuantizeLinear", "DequantizeLinear", "Add")
    return node is not None and steps > 0 and any(_follows_product(source, steps - 1) for source in node.inputs)


def respell_add(builder: Builder, node: ir.Node) -> ir.Value:
    """A QLinearAdd as standard nodes, which can then run in the product's epilogue."""
    dtype = required_input(node, 0).dtype
    if dtype is None:
        raise Unfusable("the type of its codes is not known")

    def parameters(index: int) -> list[ir.Value]:
        zero_point = optional_input(node, index + 1) or builder.zero_point(dtype)
        return [builder.folded(builder.reshape(value, [])) for value in (required_input(node, index), zero_point)]

    terms = [builder.op("DequantizeLinear", node.inputs[index], *parameters(index + 1)) for index in (0, 3)]
    return builder.op("QuantizeLinear", builder.op("Add", *terms), *parameters(6))
