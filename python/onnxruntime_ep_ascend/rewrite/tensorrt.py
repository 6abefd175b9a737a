"""ModelOpt's Q and DQ nodes in the `trt` domain, which mean what the standard ones do."""

import onnx_ir as ir

from .builder import Builder
from .graphs import (
    FLOAT_TYPES,
    TENSORRT,
    Unfusable,
    all_nodes,
    attribute,
    has_one_element,
    is_op,
    optional_input,
    required_input,
)

_FP8_OPSET, _BLOCKS_OPSET = 19, 21
_QUANTIZERS = "QuantizeLinear", "TRT_FP8QuantizeLinear"
_DEQUANTIZERS = "DequantizeLinear", "TRT_FP8DequantizeLinear"


def is_tensorrt_qdq(node: ir.Node) -> bool:
    return is_op(node, *_QUANTIZERS, *_DEQUANTIZERS, domain=TENSORRT)


def _opset_for(node: ir.Node) -> int:
    return _BLOCKS_OPSET if attribute(node, "block_size", 0) else _FP8_OPSET


def standard_opset(model: ir.Model) -> int:
    """The opset whose Q and DQ can stand in for the model's `trt` ones; 0 if it has none."""
    if not {TENSORRT, ""} <= model.opset_imports.keys():
        return 0
    return max(map(_opset_for, filter(is_tensorrt_qdq, all_nodes(model))), default=0)


def respell_qdq(builder: Builder, node: ir.Node) -> ir.Value:
    if builder.opset < _opset_for(node):
        raise Unfusable(f"the model could not be converted to opset {_opset_for(node)}")
    source, scale, zero_point = required_input(node, 0), required_input(node, 1), optional_input(node, 2)
    quantizes = node.op_type in _QUANTIZERS
    if not quantizes and source.dtype in FLOAT_TYPES:
        raise Unfusable("its weight is marked for quantization, but is still float")
    if quantizes and source.dtype is not None:
        scale = builder.cast(scale, source.dtype)
    if has_one_element(scale):
        scale = builder.reshape(scale, [])
        zero_point = None if zero_point is None else builder.reshape(zero_point, [])
    if node.op_type == "TRT_FP8QuantizeLinear":
        if scale.shape is None or not scale.shape.is_static():
            raise Unfusable("the shape of its scale is not known")
        zero_point = builder.zero_point(ir.DataType.FLOAT8E4M3FN, scale.shape.numpy())
    parameters = (None if value is None else builder.folded(value) for value in (scale, zero_point))
    axis, block = attribute(node, "axis"), attribute(node, "block_size") or None
    return builder.op(
        _QUANTIZERS[0] if quantizes else _DEQUANTIZERS[0], source, *parameters, axis=axis, block_size=block
    )
