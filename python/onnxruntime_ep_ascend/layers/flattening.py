"""Takes the reshapes off a product that was exported as Reshape, Gemm, Reshape: ours keep the leading axes."""

import onnx_ir as ir

from ..rewrite.constants import constant_tensor
from ..rewrite.graphs import Unfusable, attribute, required_input
from ..rewrite.kinds import DEQUANTIZE, DYNAMIC_QUANT, PRODUCT, QUANTIZE, kind_of
from ..rewrite.slots import Slot, group_size_of
from .editor import Editor
from .links import link_of
from .views import RESHAPES

_MOST_NODES = 64
_X1_SIDE = Slot.X1, Slot.X1_SCALE, Slot.X1_OFFSET


def remove_flattening(editor: Editor) -> None:
    position = {node: index for index, node in enumerate(editor.graph)}
    for flatten in editor.nodes("Reshape", "Flatten"):
        source, rows = required_input(flatten, 0), flatten.outputs[0]
        dims, flat = editor.facts.dims(source) or (), editor.facts.dims(rows) or ()
        if len(dims) < 3 or len(flat) != 2 or dims[-1] != flat[-1] or (found := _region(editor, rows)) is None:
            continue
        region, exits = found
        if any(kind_of(node) == PRODUCT for node in region) and all(node in position for node in region):
            with editor.rewriting(flatten):
                _unflatten(editor, flatten, sorted(region, key=position.__getitem__), exits)


def _region(editor: Editor, rows: ir.Value) -> tuple[list[ir.Node], list[ir.Node]] | None:
    """The nodes that work row by row on what comes from `rows`, if all of it ends in reshapes, and those."""
    region: list[ir.Node] = []
    exits: list[ir.Node] = []
    values = [rows]
    for value in values:
        if value.is_graph_output() or len(region) > _MOST_NODES:
            return None
        for node in editor.readers(value):
            if editor.may_change(node, *RESHAPES) and node.inputs[0] is value:
                exits.append(node)
            elif node not in region:
                region.append(node)
                values += node.outputs
    return (region, exits) if all(_is_row_wise(editor, node, set(values)) for node in region) else None


def _is_row_wise(editor: Editor, node: ir.Node, flat: set[ir.Value]) -> bool:
    if not editor.may_change(node) or node.inputs[0] is None:
        return False
    if kind_of(node) == PRODUCT:
        for slot, value in enumerate(node.inputs):
            if slot in _X1_SIDE and value in flat:
                continue
            tensor = constant_tensor(value)
            if value is not None and (tensor is None or (slot in _X1_SIDE and tensor.size != 1)):
                return False
        return not attribute(node, "transpose_x1") and group_size_of(node).m <= 1
    if kind_of(node) == DYNAMIC_QUANT:
        return attribute(node, "quant_mode") != "perchannel" and len(node.inputs) < 3 and node.inputs[0] in flat
    link = link_of(editor, node)
    if link is None or link.source not in flat:
        return False
    return link.uniform if kind_of(node) in QUANTIZE + DEQUANTIZE else link.by_column  # their axis would move


def _unflatten(editor: Editor, flatten: ir.Node, region: list[ir.Node], exits: list[ir.Node]) -> None:
    unflattened = {flatten.outputs[0]: required_input(flatten, 0)}
    copies = []
    for node in region:
        copies.append(editor.copy(node, [value and unflattened.get(value, value) for value in node.inputs]))
        unflattened.update(zip(node.outputs, copies[-1].outputs, strict=True))
    results = {}
    for node in exits:
        value, wanted = unflattened[required_input(node, 0)], editor.facts.dims(node.outputs[0])
        if wanted is None:
            raise Unfusable("the shape of its result is not known")
        results[node.outputs[0]] = editor.reshaped(value, wanted)
    for node, copy in zip(region, copies, strict=True):
        copy.name, node.name = node.name, f"{node.name}/replaced"
    for old, new in results.items():
        editor.bypass(old, new)
