"""Attention's products in bfloat16, whose rounding is a fraction of that in the int8 projections before them."""

import onnx_ir as ir

from ..rewrite.graphs import attribute, required_input
from ..rewrite.kinds import kind_of


def round_attention(model: ir.Model) -> None:
    for node in model.graph.all_nodes():
        if (
            kind_of(node) == "oea:Attention"
            and required_input(node, 0).dtype == ir.DataType.FLOAT
            and not attribute(node, "probability_steps", "")
        ):
            node.attributes["product_type"] = ir.AttrString("product_type", "bfloat16")
