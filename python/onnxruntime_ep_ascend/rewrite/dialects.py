"""Replaces other tools' quantized operators with standard ones or ours."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import onnx_ir as ir

from .builder import Builder
from .graphs import Unfusable, replace_value
from .huawei import is_npu_dynamic_quant, respell_dynamic_quant
from .integer_products import is_add_after_product, respell_add
from .microscaling import is_microscaled, respell_rounding
from .selection import is_excluded
from .tensorrt import is_tensorrt_qdq, respell_qdq


def respell_quantizer(builder: Builder, node: ir.Node) -> bool:
    """For the nodes just before and after a product. Returns whether the node was replaced."""
    if is_add_after_product(node):
        return _respell(builder, node, lambda: [respell_add(builder, node)])
    if is_tensorrt_qdq(node):
        return _respell(builder, node, lambda: [respell_qdq(builder, node)])
    return is_npu_dynamic_quant(node) and _respell(builder, node, lambda: respell_dynamic_quant(builder, node))


def respell_leftovers(model: ir.Model) -> bool:
    """For the MX roundings that no product took. Returns whether there were any."""
    builder = Builder(model)

    def respell(node: ir.Node) -> bool:
        return _respell(builder, node, lambda: [respell_rounding(builder, node)])

    return sum(map(respell, filter(is_microscaled, list(model.graph.all_nodes())))) > 0


def _respell(builder: Builder, node: ir.Node, outputs: Callable[[], Sequence[ir.Value]]) -> bool:
    if not is_excluded(node):
        with suppress(Unfusable), builder.at(node):
            for old, new in zip(node.outputs, outputs(), strict=False):
                if old.name:
                    replace_value(old, new)
            return True
    return False
