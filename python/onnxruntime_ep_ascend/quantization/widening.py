"""Runs a 16-bit model in float32, which is what the CPU has kernels for. Large weights stay stored in 16 bits."""

import numpy as np
import onnx_ir as ir

from ..rewrite.constants import Tensor, lazy_tensor
from ..rewrite.graphs import MICROSOFT, is_op

_FLOAT32 = ir.DataType.FLOAT
_TYPE_ATTRIBUTES = "to", "dtype", "output_dtype", "precision", "stash_type", "softmax_precision"
_LARGEST_CONVERTED = 1 << 14  # elements


def widen(model: ir.Model, types: set[ir.DataType], keep_interface: bool = True) -> bool:
    """Call it before `prepare`. Returns whether anything changed.

    With `keep_interface` the inputs and outputs keep their types. A model with an operator that may need its types
    exactly is left as it is.
    """
    bodies = [model.graph, *(function.graph for function in model.functions.values())]
    nodes = [node for body in bodies for node in body.all_nodes()]
    if not all(_takes_any_float(model, node) for node in nodes):
        return False
    main = model.graph
    graphs = [graph for body in bodies for graph in (body, *body.subgraphs())]
    kept = [value for value in main.inputs if keep_interface or value.is_initializer()]
    outputs = [(value, value.dtype) for value in main.outputs] if keep_interface else []

    changed = False
    for node in nodes:
        changed |= _widen_attributes(node, types)
    for graph in graphs:
        for value in list(graph.initializers.values()):
            changed |= _widen_stored(graph, value, types)
        formal = [value for value in graph.inputs if value not in kept and not value.is_initializer()]
        for value in *formal, *(value for node in graph for value in node.outputs):
            if value.dtype in types:
                value.dtype, changed = _FLOAT32, True
    for value in kept:
        if value.dtype in types and not value.is_initializer():
            _cast_for_readers(main, value)
            changed = True
    for index, (value, dtype) in enumerate(outputs):
        if dtype is not None and dtype in types and value.dtype != dtype:
            narrow = _cast(value, dtype, value.name)
            value.name = f"{value.name}/float32"
            main.append(narrow)
            main.outputs[index] = narrow.outputs[0]
    return changed


def _takes_any_float(model: ir.Model, node: ir.Node) -> bool:
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    known = node.domain in ("", MICROSOFT) or node.op_identifier() in model.functions
    at_interface = [value for value in values if value.is_graph_input() or value.is_graph_output()]
    tensors = all(value.type is None or isinstance(value.type, ir.TensorType) for value in at_interface)
    return known and tensors and node.op_type != "BitCast"


def _widened(tensor: Tensor) -> Tensor:
    return lazy_tensor(lambda: tensor.numpy().astype(np.float32), _FLOAT32, tensor.shape.numpy())


def _widen_attributes(node: ir.Node, types: set[ir.DataType]) -> bool:
    changed = False
    for name, found in list(node.attributes.items()):
        if found.is_ref():
            continue
        if found.type == ir.AttributeType.TENSOR and found.value.dtype in types:
            node.attributes.add(ir.AttrTensor(name, _widened(found.value)))
            changed = True
        elif found.type == ir.AttributeType.INT and name in _TYPE_ATTRIBUTES and found.value in types:
            node.attributes.add(ir.AttrInt64(name, _FLOAT32))
            changed = True
    return changed


def _widen_stored(graph: ir.Graph, value: ir.Value, types: set[ir.DataType]) -> bool:
    tensor = value.const_value
    if tensor is None or tensor.dtype not in types:
        return False
    if tensor.size <= _LARGEST_CONVERTED and not value.is_graph_input():
        value.const_value, value.dtype = _widened(tensor), _FLOAT32
    else:
        _cast_for_readers(graph, value)
    return True


def _cast_for_readers(graph: ir.Graph, value: ir.Value) -> None:
    """Casts a value that stays in 16 bits. A Gather goes first, so that a table is never widened whole."""
    cast = _cast(value, _FLOAT32, f"{value.name}/float32")
    for node, slot in value.uses():
        if node is cast:
            continue
        if is_op(node, "Gather") and node.graph is not None:
            rows = ir.node("Gather", node.inputs, node.attributes, name=node.name)
            rows.outputs[0].name = f"{node.outputs[0].name}/stored"
            node.graph.insert_before(node, rows)
            node.op_type, node.name = "Cast", f"{node.name}/Cast"
            node.attributes.clear()
            node.attributes.add(ir.AttrInt64("to", _FLOAT32))
            node.resize_inputs(1)
            node.replace_input_with(0, rows.outputs[0])
        else:
            node.replace_input_with(slot, cast.outputs[0])
    if len(graph):
        graph.insert_before(graph[0], cast)
    else:
        graph.append(cast)


def _cast(value: ir.Value, dtype: ir.DataType, name: str | None) -> ir.Node:
    result = ir.Value(name=name, type=ir.TensorType(dtype), shape=value.shape, doc_string=value.doc_string)
    return ir.node("Cast", [value], {"to": int(dtype)}, outputs=[result], name=f"{name}/Cast")
