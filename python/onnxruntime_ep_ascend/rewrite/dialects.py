"""Replaces other tools' operators, which ONNX Runtime cannot load, with standard ones or ours."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import onnx_ir as ir

from .builder import Builder
from .graphs import Unfusable, replace_value
from .huawei import is_npu_dynamic_quant, respell_dynamic_quant
from .microscaling import is_microscaled, respell_rounding
from .selection import is_excluded
from .tensorrt import is_tensorrt_qdq, respell_qdq


def respell_quantizer(builder: Builder, node: ir.Node) -> bool:
    """For the nodes that a product's operands are read through. Returns whether the node was replaced."""
    if is_tensorrt_qdq(node):
        return _respell(builder, node, lambda: [respell_qdq(builder, node)])
    return is_npu_dynamic_quant(node) and _respell(builder, node, lambda: respell_dynamic_quant(builder, node))


def respell_leftovers(model: ir.Model) -> bool:
    """For the MX roundings that no product took. Returns whether there were any."""
    builder = Builder(model)

    def respell(node: ir.Node) -> bool:
        return _respell(builder, node, lambda: [respell_rounding(builder, node)])

    return any([respell(node) for node in filter(is_microscaled, list(model.graph.all_nodes()))])  # noqa: C419


def _respell(builder: Builder, node: ir.Node, outputs: Callable[[], Sequence[ir.Value]]) -> bool:
    if not is_excluded(node):
        with suppress(Unfusable), builder.at(node):
            for old, new in zip(node.outputs, outputs(), strict=False):
                if old.name:
                    replace_value(old, new)
            return True
    return False
