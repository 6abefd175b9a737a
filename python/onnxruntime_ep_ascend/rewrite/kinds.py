"""An operator's domain and type as one string, so that tables and patterns stay short."""

import onnx_ir as ir

from .graphs import DOMAIN, MICROSOFT, QUARK, TENSORRT

PRODUCT = "oea:QuantMatmulV5"
DYNAMIC_QUANT = "oea:DynamicQuantV3"
ELEMENTWISE = "oea:Elementwise"
QUANTIZE = ("QuantizeLinear", "ms:QuantizeLinear")
DEQUANTIZE = ("DequantizeLinear", "ms:DequantizeLinear")

_PREFIXES = {"": "", MICROSOFT: "ms:", DOMAIN: "oea:", QUARK: "quark:", TENSORRT: "trt:"}


def kind_of(node: ir.Node) -> str:
    return _PREFIXES.get(node.domain, "other:") + node.op_type


def is_ours(node: ir.Node | None) -> bool:
    return node is not None and node.domain == DOMAIN


def is_dequantize(node: ir.Node | None) -> bool:
    return node is not None and kind_of(node) in DEQUANTIZE
