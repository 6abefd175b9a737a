"""Shifts uint8 activations to int8, which the kernels read as they are, where only our nodes see them."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..rewrite.constants import constant_array
from ..rewrite.graphs import optional_input
from ..rewrite.kinds import ELEMENTWISE, PRODUCT
from ..rewrite.slots import Slot
from .editor import Editor
from .links import link_of
from .steps import emit_steps, signed, signed_codes


def make_codes_signed(editor: Editor) -> None:
    # Backwards, so that a reader which also writes uint8 has been replaced before its own input is.
    for node in reversed(editor.nodes(ELEMENTWISE)):
        codes = node.outputs[0]
        if editor.facts.of(codes).dtype != ir.DataType.UINT8 or codes.is_graph_output():
            continue
        link, readers = link_of(editor, node), editor.readers(codes)
        if link is None or link.steps[-1].tensors or not all(_can_follow(editor, each, codes) for each in readers):
            continue
        *steps, last = link.steps
        if last.kind == "lookup":
            last = replace(last, constants=(last.constants[0] - 128,), dtype=ir.DataType.INT8)
        else:
            last = signed(last)
        with editor.rewriting(node) as builder:
            shifted = emit_steps(builder, link.source, [*steps, last])
            for reader in readers:
                _follow(editor, reader)
            editor.bypass(codes, shifted)
            editor.graph.remove(node, safe=True)


def _can_follow(editor: Editor, reader: ir.Node, codes: ir.Value) -> bool:
    if codes in reader.inputs[1:]:
        return False
    if editor.may_change(reader, PRODUCT):
        offset = optional_input(reader, Slot.X1_OFFSET)
        return offset is None or (constant_array(offset) is not None and offset.dtype != ir.DataType.INT8)
    link = link_of(editor, reader) if editor.may_change(reader, ELEMENTWISE) else None
    if link is None or not (first := link.steps[0]).constants:
        return False
    return first.kind == "lookup" or (first.kind == "dequantize" and first.constants[1].dtype == np.uint8)


def _follow(editor: Editor, reader: ir.Node) -> None:
    """Gives the reader the zero point or the table for codes that are 128 lower."""
    is_product = editor.may_change(reader, PRODUCT)
    is_lookup = not is_product and reader.attributes["steps"].as_string().startswith("lookup")
    slot = Slot.X1_OFFSET if is_product else 1 if is_lookup else 2
    old = constant_array(optional_input(reader, slot))
    if old is None:
        old = np.zeros((), np.uint8)
        reader.resize_inputs(max(len(reader.inputs), slot + 1))
    new = np.roll(old, 128) if is_lookup else signed_codes(old) if old.dtype == np.uint8 else np.asarray(old - 128)
    symmetric = is_product and not new.any()  # as the vendor's int8 modes want it
    reader.replace_input_with(slot, None if symmetric else editor.builder.constant(new, "signed"))
