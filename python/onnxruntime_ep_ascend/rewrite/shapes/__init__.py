"""Types and shapes for the values of a graph, node by node.

ONNX's own pass loses the rank at the first contrib operator, and at any Reshape whose target is computed. A product
needs the rank of its activation, so this pass carries on through both. It reads no weight.

The rules in this package also serve `layers.facts`, which keeps the algebra between dimensions that a value's shape
cannot hold.
"""

from contextlib import suppress

import onnx_ir as ir

from ..graphs import is_op, subgraphs
from ..resolver import Dim, outline_of
from .outlines import output_outlines

DECLARED = "ascend.declared"  # in a value's meta: the type and shape that the file gave it

_INVALID_NODE = ValueError, TypeError, IndexError  # such a node is for the runtime to report


def infer_shapes(model: ir.Model) -> None:
    """Fills in what follows from the declared inputs. `clean_up` puts the file's own declarations back."""
    _infer_graph(model.graph, model.opset_imports.get("", 1))


def _infer_graph(graph: ir.Graph, opset: int) -> None:
    for value in graph.initializers.values():
        if value.const_value is not None and not value.is_graph_input():
            value.dtype, value.shape = value.const_value.dtype, ir.Shape(value.const_value.shape.numpy())
    for node in graph:
        for value in node.outputs:
            value.meta.setdefault(DECLARED, (value.type, value.shape))
        for body in subgraphs(node):
            if is_op(node, "Loop"):  # a carried value keeps its type from turn to turn, but not its shape
                for carried, initial in zip(body.inputs[2:], node.inputs[2:], strict=False):
                    carried.type = carried.type or (None if initial is None else initial.type)
            _infer_graph(body, opset)
        with suppress(*_INVALID_NODE):
            infer_node(node, opset)


def refresh_outputs(node: ir.Node, opset: int) -> None:
    """Asks again about a node that came after a foreign one, which a rewrite may have replaced since."""
    if any(value.name and (value.type is None or value.shape is None) for value in node.outputs):
        with suppress(*_INVALID_NODE):
            infer_node(node, opset)


def infer_node(node: ir.Node, opset: int) -> None:
    """Adds to what is known of the node's outputs. Raises Unfusable if the resolver refuses one of our nodes."""
    for value, outline in zip(node.outputs, output_outlines(node, opset), strict=False):
        if value.type is None and outline.dtype is not None:
            value.dtype = outline.dtype
        if outline.dims is None or not isinstance(value.type, ir.TensorType):
            continue
        dims = outline.dims
        known = outline_of(value).dims
        if known is not None and len(known) == len(dims):
            dims = tuple(map(_more_precise, dims, known))
        value.shape = ir.Shape(dims)


def _more_precise(inferred: Dim, declared: Dim) -> Dim:
    # A declared number is not trusted over an inferred name: files keep stale shapes after an axis is made dynamic.
    return declared if inferred is None else inferred
