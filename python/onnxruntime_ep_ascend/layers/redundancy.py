"""Removes the nodes that do nothing or repeat another, so that a pattern has fewer spellings."""

from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from ..rewrite.constants import Array, constant_tensor
from ..rewrite.graphs import optional_input
from ..rewrite.kinds import DEQUANTIZE, DYNAMIC_QUANT, QUANTIZE, kind_of
from ..rewrite.shapes.contents import MOST_ITEMS
from .editor import Editor

_MERGED_WHEN_EQUAL = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Cos", "Sin", "ReduceMean", "Cast", "Where", "Equal", "Not"),
    *("Shape", "Gather", "Slice", "Concat", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Expand"),
    *(*QUANTIZE, *DEQUANTIZE, DYNAMIC_QUANT),
}


def remove_redundant_nodes(editor: Editor) -> None:
    first: dict[Hashable, ir.Node] = {}
    for node in editor.nodes():
        if (source := _unchanged_input(editor, node)) is not None:
            _skip(editor, node.outputs[0], source)
        elif (lengths := _fixed_lengths(editor, node)) is not None:
            editor.bypass(node.outputs[0], editor.builder.constant(lengths, "integers"))
        elif kind_of(node) in _MERGED_WHEN_EQUAL and not any(value.is_graph_output() for value in node.outputs):
            earlier = first.setdefault(_signature(node), node)
            if earlier is not node:
                for old, existing in zip(node.outputs, earlier.outputs, strict=True):
                    editor.bypass(old, existing)


def identity_of(value: ir.Value | None) -> Hashable:
    """Equal for values that are the same, or are short constants with the same content."""
    if value is None or ((node := value.producer()) is not None and node.op_type != "Constant"):
        return value
    tensor = constant_tensor(value)
    if tensor is None or tensor.size > MOST_ITEMS or tensor.dtype == ir.DataType.STRING:
        return value
    return tensor.dtype, tuple(tensor.shape.numpy()), tensor.tobytes()


def _signature(node: ir.Node) -> Hashable:
    attributes = sorted((name, repr(found.value)) for name, found in node.attributes.items())
    outputs = tuple(bool(value.name) for value in node.outputs)
    return kind_of(node), tuple(map(identity_of, node.inputs)), tuple(attributes), outputs


def _unchanged_input(editor: Editor, node: ir.Node) -> ir.Value | None:
    """The input that the node merely passes on."""
    facts, kind, source = editor.facts, kind_of(node), optional_input(node, 0)
    if kind in ("Cast", "CastLike"):
        dtype = facts.of(source).dtype
        return source if dtype is not None and dtype == facts.of(node.outputs[0]).dtype else None
    if kind == "Dropout":
        return source if optional_input(node, 2) is None and editor.is_private([node], node.outputs[0]) else None
    if kind in ("Mul", "Div"):
        return source if editor.number(node.inputs[1]) == 1 and editor.keeps_rank(node, source) else None
    if kind == "Concat":
        parts = [part for part in node.inputs if 0 not in (facts.dims(part) or ())]
        return parts[0] if len(parts) == 1 else None
    return source if kind == "Identity" else None


def _fixed_lengths(editor: Editor, node: ir.Node) -> Array | None:
    """The result of a node that looks up dimensions which are the same in every run, such as a head's size."""
    shape = editor.producer(node.inputs[0], "Shape") if kind_of(node) in ("Gather", "Slice") else None
    if shape is None or not editor.facts.of(shape.inputs[0]).activation:
        return None
    fact = editor.facts.of(node.outputs[0])
    return None if fact.integers is None else np.array(fact.integers if fact.dims else fact.integers[0], np.int64)


def _skip(editor: Editor, result: ir.Value, source: ir.Value) -> None:
    if not result.is_graph_output():
        editor.bypass(result, source)
    elif editor.producer(source) and not source.is_graph_output():
        editor.replace(result, source)
