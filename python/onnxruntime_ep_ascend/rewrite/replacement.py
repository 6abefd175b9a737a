"""One description of a matrix product, whichever operators spelled it, and its replacement by ours."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from .builder import Builder
from .codes import dequantize_linear
from .constants import constant_array, constant_inputs
from .emission import Dynamic, Plain, Quantized, emit_product, product_behind
from .graphs import (
    FLOAT_TYPES,
    Unfusable,
    attribute,
    only_reader,
    other_input,
    rank_of,
    replace_value,
    static_dim,
    varies_only_along,
)
from .kinds import is_dequantize
from .selection import is_excluded


@dataclass(frozen=True)
class Product:
    """output = epilogue(alpha * x1 @ x2 + bias). An int32 bias is added before the scales."""

    node: ir.Node
    x1: Quantized | Dynamic | Plain
    x2: Quantized | Plain
    output: ir.Value
    out_type: ir.DataType
    bias: ir.Value | None = None  # [n]
    alpha: float = 1
    epilogue: Callable[[ir.Value], ir.Value] | None = None

    @property
    def n(self) -> int | None:
        weight = self.x2.value if isinstance(self.x2, Plain) else self.x2.codes
        return static_dim(weight, -2 if self.x2.transposed else -1)


def as_columns(builder: Builder, product: Product, value: ir.Value) -> ir.Value | None:
    """The value as a vector [n], if it has one number for each column and cannot raise the product's rank."""
    n, rank = product.n, rank_of(value)
    if n is None or rank is None or rank > (rank_of(product.output) or 1):
        return None
    return builder.reshape(value, [n]) if static_dim(value, -1) == n and varies_only_along(value, -1) else None


def as_bias(builder: Builder, product: Product, value: ir.Value) -> ir.Value | None:
    """The value as a constant vector [n], through a DequantizeLinear if it has one."""
    if as_columns(builder, product, value) is None:
        return None
    node = value.producer()
    if node is not None and is_dequantize(node) and not is_excluded(node):
        codes, scale, zero_point = constant_inputs(node, 3) or [None] * 3
        if codes is None or scale is None:
            return None
        if scale.dtype.name not in ("float32", "float16", "bfloat16"):
            return None
        bias = dequantize_linear(codes, scale, zero_point, attribute(node, "axis", 1), attribute(node, "block_size", 0))
        bias = bias.astype((value.dtype or ir.DataType.FLOAT).numpy())
    elif (found := constant_array(value)) is not None:
        bias = found
    else:
        return None
    bias = bias if bias.dtype == np.int32 else bias.astype(np.float32)
    return builder.constant(bias.reshape(-1), f"{value.name}/bias", ("bias", value))


def with_bias_add(builder: Builder, product: Product) -> Product:
    """Takes in an Add of a constant row, where nothing else sees or rounds the sum before it."""
    add = only_reader(product.output, "Add")
    if add is None or is_excluded(add) or product.bias is not None or product.epilogue is not None:
        return product
    bias = as_bias(builder, product, other_input(add, product.output))
    return product if bias is None else replace(product, bias=bias, output=add.outputs[0])


def replace_product(builder: Builder, product: Product) -> ir.Node:
    """Emits a product of two quantized operands in place of its output, and returns the QuantMatmulV5."""
    x1, x2, bias = product.x1, product.x2, product.bias
    assert not isinstance(x1, Plain) and not isinstance(x2, Plain)
    if bias is not None and bias.dtype != ir.DataType.INT32:
        bias = builder.cast(bias, ir.DataType.FLOAT)
    if product.alpha == 1:
        result = emit_product(builder, x1, x2, bias, product.out_type)
        node = product_behind(result)
    elif x2.scale is None or x2.scale.dtype in FLOAT_TYPES:
        scale = builder.constant(np.float32(product.alpha), "alpha")
        if x2.scale is not None:
            scale = builder.op("Mul", builder.cast(x2.scale, ir.DataType.FLOAT), scale)
        result = emit_product(builder, x1, replace(x2, scale=scale), bias, product.out_type)
        node = product_behind(result)
    else:  # a packed or E8M0 scale cannot hold the factor
        result = emit_product(builder, x1, x2)
        node = product_behind(result)
        result = builder.op("Mul", result, builder.constant(np.float32(product.alpha), "alpha"))
        result = result if bias is None else builder.op("Add", result, bias)
        result = result if result.dtype == product.out_type else builder.op("Cast", result, to=int(product.out_type))
    replace_value(product.output, product.epilogue(result) if product.epilogue else result)
    node.name = product.node.name
    node.metadata_props.update(product.node.metadata_props)
    return node


def float_type(*values: ir.Value | None) -> ir.DataType:
    """The first type that is known among values that all have the product's type."""
    for value in values:
        if value is not None and value.dtype is not None:
            return value.dtype
    raise Unfusable("the type of its result is not known")
