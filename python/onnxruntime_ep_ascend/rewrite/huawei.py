"""The nodes that torch_npu, AMCT and msModelSlim write for Huawei's own tools."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from .builder import Builder
from .constants import constant_array, constant_tensor
from .emission import Quantized
from .graphs import DOMAIN, Unfusable, attribute, only_reader, optional_input, produced_by, required_input
from .operands import make_quantized, sides_of
from .replacement import Product, as_bias, with_bias_add
from .selection import check_allowed

_ACL_TYPES = {
    0: ir.DataType.FLOAT,
    1: ir.DataType.FLOAT16,
    2: ir.DataType.INT8,
    3: ir.DataType.INT32,
    27: ir.DataType.BFLOAT16,
}
_DESTINATIONS = {2: "int8", 3: "int32", 29: "int4"}  # ACL's numbers; an int32 holds eight int4
_ROUNDINGS = {"round": None, "floor": "Floor", "ceil": "Ceil"}


def _given(node: ir.Node, index: int) -> ir.Value | None:
    """torch_npu writes an empty constant for an input that is absent."""
    value = optional_input(node, index)
    tensor = constant_tensor(value)
    return None if tensor is not None and tensor.size == 0 else value


def _acl_type(node: ir.Node, default: ir.DataType) -> ir.DataType:
    number = attribute(node, "dtype")
    if number is not None and number not in _ACL_TYPES:
        raise Unfusable(f"{node.name!r} has the unknown dtype {number}")
    return _ACL_TYPES.get(number, default)


def is_npu_dynamic_quant(node: ir.Node) -> bool:
    return node.op_type in ("NPUDynamicQuant", "NPUDynamicQuantV2") and node.domain in ("npu", "")


def respell_dynamic_quant(builder: Builder, node: ir.Node) -> Sequence[ir.Value]:
    destination, symmetric = attribute(node, "dst_type", 2), node.op_type == "NPUDynamicQuant"
    if destination not in _DESTINATIONS:
        raise Unfusable(f"{node.name!r} has the unknown dst_type {destination}")
    attributes = {"dst_type": _DESTINATIONS[destination], "is_symmetrical": int(symmetric)}
    inputs = required_input(node, 0), _given(node, 1), _given(node, 2)
    return builder.node("DynamicQuantV3", inputs, attributes, domain=DOMAIN, outputs=2 if symmetric else 3).outputs


def read_quant_batch_matmul(builder: Builder, node: ir.Node) -> Product:
    x1 = Quantized(required_input(node, 0), _given(node, 5), transposed=bool(attribute(node, "transpose_x1", 0)))
    x2 = Quantized(
        required_input(node, 1),
        required_input(node, 2),
        transposed=bool(attribute(node, "transpose_x2", 0)),
        out_offset=_given(node, 3),
    )
    return Product(node, x1, x2, node.outputs[0], _acl_type(node, ir.DataType.FLOAT16), _given(node, 4))


def is_amct_product(node: ir.Node) -> bool:
    return produced_by(optional_input(node, 0), "AscendQuant") is not None


def read_amct_product(builder: Builder, node: ir.Node) -> Product:
    """AscendQuant, a MatMul or Gemm on its integers, an optional Add of an int32 bias, and AscendDequant."""
    quantizer = produced_by(node.inputs[0], "AscendQuant")
    assert quantizer is not None
    check_allowed(quantizer)
    # The bias does not hold the activation's offset: Huawei's compiler folds that in, and we take it as a zero point.
    offset = builder.constant(np.float32(attribute(quantizer, "offset", 0)), "offset")
    x1_side, x2_side = sides_of(node)
    x1 = make_quantized(builder, x1_side, _ascend_codes(builder, quantizer), zero_point=offset)
    x2 = make_quantized(builder, x2_side, required_input(node, 1))
    product = Product(node, x1, x2, node.outputs[0], ir.DataType.INT32)

    if attribute(node, "alpha", 1) != 1 or attribute(node, "beta", 1) != 1:
        raise Unfusable("it is a Gemm of integers with an alpha or beta")
    if (addend := optional_input(node, 2)) is not None:
        product = replace(product, bias=as_bias(builder, product, addend))
    product = with_bias_add(builder, product)
    if (addend or product.bias) is not None and (product.bias is None or product.bias.dtype != ir.DataType.INT32):
        raise Unfusable("its bias is not a constant int32 row")

    dequantizer = only_reader(product.output, "AscendDequant")
    packed = None if dequantizer is None else constant_array(optional_input(dequantizer, 1))
    if dequantizer is None or packed is None or packed.dtype not in (np.uint64, np.int64):
        raise Unfusable("no AscendDequant with a constant uint64 parameter follows it")
    check_allowed(dequantizer)
    words = packed.reshape(-1).astype(np.uint64)
    scale = words.astype(np.uint32).view(np.float32) ** (2 if attribute(dequantizer, "sqrt_mode", 0) else 1)
    weight_offset = (words >> np.uint64(32)).astype(np.uint8).view(np.int8)
    parameters = builder.constant(scale, f"{node.name}/scale"), builder.constant(weight_offset, f"{node.name}/offset")
    return replace(
        product,
        x2=make_quantized(builder, x2_side, required_input(node, 1), *parameters),
        output=dequantizer.outputs[0],
        out_type=_acl_type(dequantizer, required_input(quantizer, 0).dtype or ir.DataType.FLOAT),
        epilogue=(lambda result: builder.op("Relu", result)) if attribute(dequantizer, "relu_flag", 0) else None,
    )


def _ascend_codes(builder: Builder, node: ir.Node) -> ir.Value:
    """round(x * scale + offset). QuantizeLinear would divide, and add its zero point after rounding."""
    rounding = attribute(node, "round_mode", "round").lower()
    if str(attribute(node, "dst_type", "int8")).lower() not in ("int8", "2") or attribute(node, "quant_bit", 8) != 8:
        raise Unfusable("its AscendQuant does not give int8")
    if rounding not in _ROUNDINGS:
        raise Unfusable(f"its AscendQuant rounds by {rounding!r}")

    def number(value: float) -> ir.Value:
        return builder.constant(np.float32(value))

    steps = builder.cast(required_input(node, 0), ir.DataType.FLOAT)
    for _ in range(2 if attribute(node, "sqrt_mode", 0) else 1):
        steps = builder.shared_op("Mul", steps, number(attribute(node, "scale", 1)))
    if offset := attribute(node, "offset", 0):
        steps = builder.shared_op("Add", steps, number(offset))
    if op_type := _ROUNDINGS[rounding]:
        steps = builder.shared_op(op_type, steps)
    return builder.shared_op("QuantizeLinear", steps, number(1), builder.zero_point(ir.DataType.INT8))
