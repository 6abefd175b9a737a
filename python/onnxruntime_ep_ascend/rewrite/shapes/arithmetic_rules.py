"""Rules for the standard operators that compute, and for other domains' spellings of them."""

from __future__ import annotations

import onnx_ir as ir

from ..graphs import optional_input
from . import contents
from .fact import (
    Fact,
    Operands,
    Rules,
    axes_of,
    broadcast,
    leader_of,
    product_dims,
    swapped,
)

RULES = Rules()

_TESTS = "Equal Less LessOrEqual Greater GreaterOrEqual IsNaN"


@RULES.add("Abs Clip Cos CumSum Dropout Erf Exp Gelu Log Relu Round ScatterND Sigmoid Sin Softmax Swish Tanh Trilu")
@RULES.add("LayerNormalization RMSNormalization SimplifiedLayerNormalization RotaryEmbedding oea:Normalize")
@RULES.add("ms:Gelu ms:FastGelu ms:BiasGelu ms:QuickGelu ms:RotaryEmbedding")
@RULES.add("ms:QLinearSoftmax ms:QLinearSigmoid ms:QLinearLeakyRelu quark:MXQuantizeDequantize quark:MXFixNeuron")
def _like_first(_: ir.Node, operands: Operands) -> Fact:
    return Fact(operands[0].dtype, operands[0].dims)


@RULES.add(f"Add Sub Mul Div Mod Pow Max Min Neg Sqrt Floor Reciprocal And Or Not Where {_TESTS}")
def _elementwise(node: ir.Node, operands: Operands) -> Fact:
    dtype = operands[1 if node.op_type == "Where" else 0].dtype
    if node.op_type in _TESTS.split():
        dtype = ir.DataType.BOOL
    dims = broadcast(*(fact.dims for fact in operands), leader=leader_of(operands))
    return Fact(dtype, dims, contents.elementwise(node.op_type, [fact.items for fact in operands], dtype))


@RULES.add("Cast CastLike")
def _cast(node: ir.Node, operands: Operands) -> Fact:
    dtype = ir.DataType(node.attributes["to"].as_int()) if node.op_type == "Cast" else operands[1].dtype
    return Fact(dtype, operands[0].dims, contents.elementwise("Cast", [operands[0].items], dtype))


@RULES.add("QuantizeLinear ms:QuantizeLinear")
def _quantize(node: ir.Node, operands: Operands) -> Fact:
    stated = ir.DataType(node.attributes.get_int("output_dtype") or ir.DataType.UINT8)
    return Fact(stated if optional_input(node, 2) is None else operands[2].dtype, operands[0].dims)


@RULES.add("DequantizeLinear ms:DequantizeLinear")
def _dequantize(node: ir.Node, operands: Operands) -> Fact:
    stated = node.attributes.get_int("output_dtype")
    return Fact(ir.DataType(stated) if stated else operands[1].dtype, operands[0].dims)


@RULES.add("DynamicQuantizeLinear")
def _dynamic_quantize(_: ir.Node, operands: Operands) -> list[Fact]:
    return [Fact(ir.DataType.UINT8, operands[0].dims), Fact(ir.DataType.FLOAT, ()), Fact(ir.DataType.UINT8, ())]


@RULES.add("ReduceMean")
def _reduce(node: ir.Node, operands: Operands) -> Fact:
    data, axes = operands[0], axes_of(node, operands)
    if data.dims is None or not axes:
        return Fact(data.dtype)
    reduced, keep = {range(len(data.dims))[axis] for axis in axes}, node.attributes.get_int("keepdims", 1)
    dims = (1 if axis in reduced else size for axis, size in enumerate(data.dims) if keep or axis not in reduced)
    return Fact(data.dtype, tuple(dims))


@RULES.add("MatMul Gemm ms:FusedMatMul ms:FusedGemm")
def _matmul(node: ir.Node, operands: Operands) -> Fact:
    left, right = (swapped(fact.dims, node, f"trans{side}") for fact, side in zip(operands, "AB", strict=False))
    batches_move = node.attributes.get_int("transBatchA") or node.attributes.get_int("transBatchB")
    if batches_move and left and right:
        return Fact(operands[0].dtype, (None,) * max(len(left), len(right)))
    return Fact(operands[0].dtype, product_dims(left, right))


@RULES.add("MatMulInteger")
def _integer_matmul(_: ir.Node, operands: Operands) -> Fact:
    return Fact(ir.DataType.INT32, product_dims(operands[0].dims, operands[1].dims))


@RULES.add("QLinearMatMul")
def _quantized_matmul(_: ir.Node, operands: Operands) -> Fact:
    return Fact(operands[7].dtype, product_dims(operands[0].dims, operands[3].dims))


@RULES.add("Attention")
def _standard_attention(_: ir.Node, operands: Operands) -> Fact:
    query, key, value = operands[:3]
    same_head_size = key.dims and value.dims and key.dims[-1] == value.dims[-1]
    return Fact(query.dtype, query.dims if same_head_size else None)
