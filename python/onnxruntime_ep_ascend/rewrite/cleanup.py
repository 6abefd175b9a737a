"""The first and last steps of any rewrite: one flat graph with shapes, and then a tidy one."""

from collections.abc import Collection

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveInitializersFromInputsPass

from .files import in_execution_order
from .graphs import DOMAIN, DOMAIN_VERSION, MICROSOFT, all_graphs, all_nodes, attribute, is_op, subgraphs
from .names import make_names_unique
from .shapes import DECLARED, infer_shapes

_DOMAINS_WITH_KERNELS = "", MICROSOFT, DOMAIN  # a function in one of these only stands in for a kernel
_FIRST_IR_VERSION = {
    ir.DataType.FLOAT8E4M3FN: 9,
    ir.DataType.FLOAT8E5M2: 9,
    ir.DataType.INT4: 10,
    ir.DataType.UINT4: 10,
    ir.DataType.FLOAT4E2M1: 11,
}


def prepare(model: ir.Model) -> None:
    """Inlines local functions, names every node, and infers shapes."""
    if not any(node.domain == DOMAIN for node in all_nodes(model)):
        model.opset_imports.pop(DOMAIN, None)  # ONNX Runtime saves an import for every domain that is registered
    if model.opset_imports.get(DOMAIN, DOMAIN_VERSION) != DOMAIN_VERSION:
        raise ValueError(f"the model needs version {model.opset_imports[DOMAIN]} of {DOMAIN}: upgrade this package")
    if model.ir_version < 4:
        # Such a file had to list its initializers as inputs, and a runtime does not let them be fed.
        RemoveInitializersFromInputsPass()(model)
        model.ir_version = 4
    inline_functions(model, except_in=_DOMAINS_WITH_KERNELS)
    make_names_unique(model)
    infer_shapes(model)


def inline_functions(model: ir.Model, except_in: Collection[str] = ()) -> None:
    """Replaces the calls of local functions by their nodes, except for the functions in some domains."""
    if not model.functions:
        return
    domains = {function.domain for function in model.functions.values()}.difference(except_in)
    for function in model.functions.values():
        # A function may name another opset than its model only where both give its operators the same meaning.
        for domain in function.opset_imports.keys() & model.opset_imports.keys():
            function.opset_imports[domain] = model.opset_imports[domain]
    try:
        InlinePass(lambda function: function.domain in domains)(model)
    except ir.passes.PassError as error:
        raise ValueError(f"the model's functions cannot be inlined: {error.__cause__ or error}") from error
    in_use = {node.domain for node in all_nodes(model)} | {key[0] for key in model.functions}
    for domain in domains.difference(in_use, _DOMAINS_WITH_KERNELS):
        model.opset_imports.pop(domain, None)


def remove_dead_nodes(model: ir.Model) -> None:
    """Removes the nodes and initializers that no output needs, in subgraphs too.

    onnx-ir's pass for this also edits the outputs and attributes of the nodes that stay, even excluded ones.
    """
    if not in_execution_order(model.graph):
        model.graph.sort()
    _remove_dead(model.graph)


def _remove_dead(graph: ir.Graph) -> None:
    for node in reversed(graph):
        if any(value.uses() or value.is_graph_output() for value in node.outputs):
            for body in subgraphs(node):
                _remove_dead(body)
            continue
        for body in subgraphs(node):
            for inner in body.all_nodes():
                inner.resize_inputs(0)
        graph.remove(node, safe=True)
    for name, value in list(graph.initializers.items()):
        if not (value.uses() or value.is_graph_output() or value.is_graph_input()):
            del graph.initializers[name]


def clean_up(model: ir.Model) -> None:
    """Makes a rewritten model ready to save. It imports our domain exactly when it uses it."""
    remove_dead_nodes(model)
    make_names_unique(model)
    uses_domain = False
    for graph in all_graphs(model):
        for node in graph:
            uses_domain |= node.domain == DOMAIN
            _restore_declarations(node)
        for value in graph.initializers.values():
            model.ir_version = max(model.ir_version, _FIRST_IR_VERSION.get(value.dtype or ir.DataType.FLOAT, 0))
    if uses_domain:
        model.opset_imports[DOMAIN] = DOMAIN_VERSION
    else:
        model.opset_imports.pop(DOMAIN, None)


def _restore_declarations(node: ir.Node) -> None:
    for value in node.outputs:
        declared, value.shape = value.meta.pop(DECLARED, (value.type, value.shape))
        # ONNX Runtime cannot learn the type of our outputs when an input's rank is unknown.
        if declared is not None or node.domain != DOMAIN:
            value.type = declared
    # Inlined copies of a Constant share a tensor, which a second load would rename.
    tensor = attribute(node, "value") if is_op(node, "Constant") else None
    if tensor is not None and tensor.name != node.outputs[0].name and tensor.dtype != ir.DataType.STRING:
        own = ir.LazyTensor(lambda: tensor, tensor.dtype, tensor.shape, name=node.outputs[0].name)
        node.attributes.add(ir.AttrTensor("value", own))
