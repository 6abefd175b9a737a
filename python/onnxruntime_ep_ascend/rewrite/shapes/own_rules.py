"""Rules for our operators. The resolver judges a node, but its dimensions are numbers, without names or algebra."""

from __future__ import annotations

import onnx_ir as ir

from ..graphs import optional_input
from ..kinds import PRODUCT
from .fact import (
    Fact,
    Operands,
    Rules,
    broadcast,
    count_of,
    product_dims,
    swapped,
)
from .sizes import quotient

RULES = Rules()


def _named_type(node: ir.Node, attribute: str, default: str) -> ir.DataType | None:
    name = node.attributes.get_string(attribute, default)
    return ir.DataType.FLOAT if name == "float32" else ir.DataType.__members__.get(name.upper())


@RULES.add(PRODUCT)
def _quant_matmul(node: ir.Node, operands: Operands) -> Fact:
    sides = []
    for fact, name in zip(operands, ("transpose_x1", "transpose_x2"), strict=False):
        dims = fact.dims
        if dims and fact.dtype == ir.DataType.INT32:
            dims = (*dims[:-1], count_of((dims[-1], 8)))
        sides.append(swapped(dims, node, name))
    blocked = node.attributes.get_string("x2_format") == "nz"
    return Fact(_named_type(node, "out_type", "float32"), None if blocked else product_dims(*sides))


@RULES.add("oea:DynamicQuantV3")
def _dynamic_quant(node: ir.Node, operands: Operands) -> Fact:
    dtype, dims = _named_type(node, "dst_type", "int8"), operands[0].dims
    return Fact(dtype, (*dims[:-1], None) if dims and dtype == ir.DataType.INT32 else dims)


@RULES.add("oea:Elementwise")
def _steps(node: ir.Node, operands: Operands) -> Fact:
    steps = node.attributes["steps"].as_string().split(",")
    dims = operands[0].dims
    if dims and (width := dims[-1]) is not None:
        dims = (*dims[:-1], quotient(width, 2 ** steps.count("swiglu")))
    tensors = [fact.dims for fact in operands[1:] if fact.dims is None or len(fact.dims) > 1]
    return Fact(_named_type(node, "out_type", "float32"), broadcast(dims, *tensors))


@RULES.add("oea:Attention")
def _attention(node: ir.Node, operands: Operands) -> list[Fact]:
    batch, rows, width = operands[0].dims or (None,) * 3
    heads = node.attributes["num_heads"].as_int()
    key_heads = node.attributes.get_int("kv_num_heads", heads)
    size = width and quotient(width, heads + 2 * key_heads if optional_input(node, 1) is None else heads)
    present = Fact(ir.DataType.FLOAT, (batch, key_heads, None, size))
    return [Fact(ir.DataType.FLOAT, (batch, rows, count_of((heads, size)))), present, present]
