"""Small questions about nodes and values, and the replacement of one value by another."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from .. import _native

DOMAIN, DOMAIN_VERSION = _native.DOMAIN, _native.DOMAIN_VERSION
MICROSOFT, QUARK, TENSORRT = "com.microsoft", "com.amd.quark", "trt"
FLOAT_TYPES = ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16
BYTE_TYPES = ir.DataType.INT8, ir.DataType.UINT8


class Unfusable(ValueError):
    """Why a product stays as it is. The message completes the sentence "It was left because ..."."""


def is_op(node: ir.Node | None, *op_types: str, domain: str = "") -> bool:
    return node is not None and node.op_type in op_types and node.domain == domain


def produced_by(value: ir.Value | None, *op_types: str, domain: str = "") -> ir.Node | None:
    """The value's producer, if it is one of these operators."""
    node = None if value is None else value.producer()
    return node if is_op(node, *op_types, domain=domain) else None


def only_reader(value: ir.Value, *op_types: str, domain: str = "") -> ir.Node | None:
    """The node that alone reads the value, once and in the same graph; it must be one of `op_types`, if given."""
    uses = value.uses()
    if len(uses) != 1 or value.is_graph_output():
        return None
    node = next(iter(uses)).node
    if node.graph is not value.graph or (op_types and not is_op(node, *op_types, domain=domain)):
        return None
    return node


def optional_input(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def required_input(node: ir.Node, index: int) -> ir.Value:
    value = optional_input(node, index)
    if value is None:
        raise Unfusable(f"{node.op_type} {node.name!r} lacks input {index}")
    return value


def other_input(node: ir.Node, value: ir.Value) -> ir.Value:
    """The second operand of a binary node, given one of them."""
    return required_input(node, 1 if node.inputs[0] is value else 0)


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None or found.value is None else found.value


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    graphs: list[ir.Graph] = []
    for found in node.attributes.values():
        if found.type == ir.AttributeType.GRAPH:
            graphs.append(found.value)
        elif found.type == ir.AttributeType.GRAPHS:
            graphs.extend(found.value)
    return graphs


def all_graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """The main graph, the bodies of local functions, and the subgraphs of both."""
    yield from model.graphs()
    for function in model.functions.values():
        yield function.graph
        yield from function.subgraphs()


def all_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for graph in all_graphs(model) for node in graph]


def type_name(value: ir.Value | None) -> str:
    return "unknown" if value is None or value.dtype is None else value.dtype.numpy().name


def type_named(name: str) -> ir.DataType:
    """The type that NumPy, ml_dtypes and our attributes spell like this."""
    return ir.DataType.from_numpy(np.dtype(name))


def rank_of(value: ir.Value) -> int | None:
    return None if value.shape is None else len(value.shape)


def static_dim(value: ir.Value, axis: int) -> int | None:
    if value.shape is None or not -len(value.shape) <= axis < len(value.shape):
        return None
    dim = value.shape[axis]
    return dim if isinstance(dim, int) and dim >= 0 else None  # some exporters write -1 for a dynamic dimension


def static_shape(value: ir.Value) -> tuple[int, ...] | None:
    if value.shape is None or not all(isinstance(dim, int) and dim >= 0 for dim in value.shape):
        return None
    return value.shape.numpy()


def has_one_element(value: ir.Value) -> bool:
    shape = static_shape(value)
    return shape is not None and set(shape) <= {1}


def varies_only_along(value: ir.Value, axis: int) -> bool:
    """Whether all the value's other dimensions are known to be 1. The axis counts from the end."""
    rank = rank_of(value)
    return rank is not None and all(static_dim(value, other) == 1 for other in range(-rank, 0) if other != axis)


def last_axes_swapped(rank: int) -> list[int]:
    """The permutation that transposes each matrix of a batch."""
    return [*range(rank - 2), rank - 1, rank - 2]


def is_copy(node: ir.Node) -> bool:
    """Whether the node's output is its first input."""
    if is_op(node, "Reshape"):
        shape = static_shape(node.outputs[0])
        return shape is not None and shape == static_shape(required_input(node, 0))
    return is_op(node, "Identity", "Sum") and len(node.inputs) == 1


def without_copies(value: ir.Value) -> ir.Value:
    """The value before any Identity nodes and Casts to the same type."""
    while (node := produced_by(value, "Identity", "Cast")) and (source := required_input(node, 0)).dtype == value.dtype:
        if value.dtype is None and node.op_type == "Cast":
            break
        value = source
    return value


def replace_value(old: ir.Value, new: ir.Value) -> None:
    """Makes every reader of `old` read `new`, a value just made, which takes over its name and its declared type."""
    old.name, new.name = f"{old.name}/replaced", old.name
    if old.is_graph_output():
        new.type, new.shape = old.type or new.type, old.shape
        new.doc_string = old.doc_string
        new.metadata_props.update(old.metadata_props)
        new.meta.update(old.meta)
    else:
        new.type = new.type or old.type
        new.shape = new.shape if new.shape is not None else old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)
