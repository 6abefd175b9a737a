"""Finds, in a graph, the nodes through which one row's data can reach another row's answer.

This catches what a trial run may miss, such as a range or a branch that changes only for unusual data. It errs towards
refusing. `probe` catches what it cannot see, such as a product of one row with another.
"""

import onnx_ir as ir

from ..rewrite.cleanup import inline_functions
from ..rewrite.graphs import optional_input, rank_of, required_input, subgraphs

_PER_TENSOR_QUANTIZERS = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
_SIZED_BY_DATA = {"Compress", "NonMaxSuppression", "NonZero", "Unique"}
_READS_ONLY_SHAPE = {"Shape", "Size"}
# Operators that mix values along an axis, with the axis they take by default.
_DEFAULT_AXIS = {
    **dict.fromkeys(("ArgMax", "ArgMin"), 0),
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax", "TopK"), -1),
    **dict.fromkeys(("LayerNormalization", "LpNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), -1),
}
_QUANTIZE_ADVICE = "`ort-ascend quantize` rewrites the model with a scale for each token, which keeps rows apart"


def check_graph(model: ir.Model) -> None:
    """Raises ValueError, with the reason, if rows may be coupled. Inlines the model's functions."""
    inline_functions(model)
    _follow_data(model.graph, {value for value in model.graph.inputs if not value.is_initializer()})


def _follow_data(graph: ir.Graph, from_request: set[ir.Value]) -> None:
    """Adds to `from_request` the values that depend on a request's data, as opposed to its shapes or to weights."""
    for node in graph:
        depends = any(value in from_request for value in node.inputs) and node.op_type not in _READS_ONLY_SHAPE
        if depends and (reason := _coupling(node, from_request)):
            raise ValueError(f"{node.op_type} {node.name or node.outputs[0].name!r} {reason}")
        for body in subgraphs(node):
            from_request.update(body.inputs)  # a later iteration may carry in what an earlier one captured
            _follow_data(body, from_request)
            depends |= any(value in from_request for value in body.outputs)
        if depends:
            from_request.update(node.outputs)


def _coupling(node: ir.Node, from_request: set[ir.Value]) -> str | None:
    if _shares_a_scale(node) and node.inputs[0] in from_request:
        return f"takes one scale from the data of all rows. {_QUANTIZE_ADVICE}"
    if node.op_type == "DynamicQuantV3" and optional_input(node, 2) is not None:
        return "assigns rows to experts by their position"
    if node.op_type in _SIZED_BY_DATA:
        return "gives a result whose size depends on the data of all rows"
    conditions = {"If": node.inputs[:1], "Loop": node.inputs[:2]}.get(node.op_type, ())
    if any(value in from_request for value in conditions):
        return "makes one decision from the data of all rows"
    if _mixes_first_axis(node) and node.inputs[0] in from_request:
        return "works across the first axis"
    return None


def _shares_a_scale(node: ir.Node) -> bool:
    if node.op_type == "DynamicQuantV3":
        return node.attributes.get_string("quant_mode", "pertoken") not in ("pertoken", "pergroup")
    return node.op_type in _PER_TENSOR_QUANTIZERS


def _mixes_first_axis(node: ir.Node) -> bool:
    if node.op_type == "BatchNormalization":
        return bool(node.attributes.get_int("training_mode", 0))
    if node.op_type in _DEFAULT_AXIS:
        axes = [node.attributes.get_int("axis", _DEFAULT_AXIS[node.op_type])]
    elif node.op_type == "MeanVarianceNormalization":
        axes = list(node.attributes.get_ints("axes", [0]))
    elif node.op_type.startswith("Reduce") or node.op_type in ("CumProd", "CumSum"):
        axes = _listed_axes(node)
    else:
        return False
    return 0 in axes or -(rank_of(required_input(node, 0)) or 0) in axes


def _listed_axes(node: ir.Node) -> list[int]:
    """The axes in a node's attribute or second input; none listed means all of them."""
    axes = list(node.attributes.get_ints("axes", []))
    if (listed := optional_input(node, 1)) is not None:
        constant = ir.convenience.get_const_tensor(listed)
        if constant is None:
            return []  # computed at run time, and left to the probe
        axes = constant.numpy().ravel().tolist()
    return axes or ([] if node.attributes.get_int("noop_with_empty_axes", 0) else [0])
