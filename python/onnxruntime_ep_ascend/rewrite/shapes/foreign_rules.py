"""Rules for the operators that only ONNX Runtime or TensorRT has."""

from __future__ import annotations

import onnx_ir as ir

from ..graphs import optional_input
from .fact import (
    UNKNOWN,
    Fact,
    Operands,
    Rules,
    broadcast,
    count_of,
    swapped,
)
from .sizes import Size, quotient

RULES = Rules()


def _with_last_dim(x: Fact, last: Size | None, dtype: ir.DataType | None = None) -> Fact:
    return Fact(dtype or x.dtype, (*x.dims[:-1], last) if x.dims else None)


@RULES.add("ms:SkipLayerNormalization ms:SkipSimplifiedLayerNormalization")
def _skip_norm(_: ir.Node, operands: Operands) -> list[Fact]:
    like = Fact(operands[0].dtype, operands[0].dims)
    return [like, UNKNOWN, UNKNOWN, like]


@RULES.add("ms:EmbedLayerNormalization ms:QEmbedLayerNormalization")
def _embedding(node: ir.Node, operands: Operands) -> list[Fact]:
    tokens, table = operands[0], operands[2]
    dtype = ir.DataType.FLOAT if node.op_type == "QEmbedLayerNormalization" else table.dtype
    rows = Fact(dtype, None if tokens.dims is None else (*tokens.dims, table.dims[-1] if table.dims else None))
    return [rows, UNKNOWN, rows]


@RULES.add("ms:Attention ms:QAttention")
def _projecting_attention(node: ir.Node, operands: Operands) -> Fact:
    x, weight = operands[:2]
    columns = weight.dims[-1] if weight.dims else None
    widths = node.attributes.get_ints("qkv_hidden_sizes")
    width = widths[-1] if widths else columns and quotient(columns, 3)
    return _with_last_dim(x, width, operands[2].dtype if node.op_type == "QAttention" else None)


@RULES.add("ms:GroupQueryAttention")
def _grouped_attention(node: ir.Node, operands: Operands) -> Fact:
    query = operands[0]
    width = query.dims[-1] if query.dims else None
    if width and optional_input(node, 1) is None:  # the keys and values are packed beside the queries
        heads, key_heads = (node.attributes[name].as_int() for name in ("num_heads", "kv_num_heads"))
        width = count_of((heads, quotient(width, heads + 2 * key_heads)))
    return _with_last_dim(query, width)


@RULES.add("ms:MultiHeadAttention")
def _multi_head_attention(node: ir.Node, operands: Operands) -> Fact:
    query = operands[0]
    value = None if optional_input(node, 2) is None else operands[2].dims
    batch, rows = (query.dims or (None, None))[:2]
    return Fact(query.dtype, (batch, rows, value[2] if value and len(value) == 3 else None))


@RULES.add("ms:MatMulNBits ms:MatMulBnb4")
def _weight_only(node: ir.Node, operands: Operands) -> Fact:
    return _with_last_dim(operands[0], node.attributes.get_int("N"))


@RULES.add("ms:DynamicQuantizeMatMul ms:MatMulIntegerToFloat")
def _scaled_product(_: ir.Node, operands: Operands) -> Fact:
    x, weight, scale = operands[:3]
    return (
        _with_last_dim(x, weight.dims[1], scale.dtype) if weight.dims and len(weight.dims) == 2 else Fact(scale.dtype)
    )


@RULES.add("ms:QGemm")
def _quantized_gemm(node: ir.Node, operands: Operands) -> Fact:
    weight = swapped(operands[3].dims, node, "transB")
    dtype = ir.DataType.FLOAT if optional_input(node, 8) is None else operands[8].dtype
    return Fact(dtype, (None, weight[-1] if weight else None))


@RULES.add("ms:QLinearAdd ms:QLinearMul")
def _quantized_arithmetic(_: ir.Node, operands: Operands) -> Fact:
    return Fact(operands[0].dtype, broadcast(operands[0].dims, operands[3].dims))


@RULES.add("ms:GatherBlockQuantized")
def _gather_blocks(node: ir.Node, operands: Operands) -> Fact:
    table, indices, scales = operands[:3]
    if table.dims is None or indices.dims is None:
        return Fact(scales.dtype)
    dims = list(table.dims)
    if table.dtype == ir.DataType.UINT8:  # narrower codes are packed along the last axis
        dims[-1] = count_of((dims[-1], 8 // node.attributes.get_int("bits", 4)))
    axis = range(len(dims))[node.attributes.get_int("gather_axis", 0)]
    return Fact(scales.dtype, (*dims[:axis], *indices.dims, *dims[axis + 1 :]))


@RULES.add("trt:TRT_MXFP8DynamicQuantize trt:TRT_MXFP8DequantizeLinear")
def _typed_by_attribute(node: ir.Node, operands: Operands) -> Fact:
    return Fact(ir.DataType(node.attributes["output_dtype"].as_int()), operands[0].dims)
