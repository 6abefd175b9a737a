"""Looks rows up in a quantized table before dequantizing them. Otherwise each run dequantizes the whole table."""

from ..rewrite.constants import constant_tensor
from ..rewrite.graphs import attribute
from ..rewrite.kinds import DEQUANTIZE
from .editor import Editor
from .links import link_of
from .steps import emit_steps


def look_up_codes(editor: Editor) -> None:
    for node in editor.nodes("Gather", "Slice"):
        link = link_of(editor, editor.producer(node.inputs[0], *DEQUANTIZE))
        if link is None or constant_tensor(link.source) is None or not editor.facts.dims(node.outputs[0]):
            continue
        keeps_columns = node.op_type == "Gather" and not editor.facts.is_last_axis(
            link.source, attribute(node, "axis", 0)
        )
        if link.uniform or keeps_columns:
            with editor.rewriting(node) as builder:
                codes = editor.copy(node, [link.source, *node.inputs[1:]]).outputs[0]
                editor.replace(node.outputs[0], emit_steps(builder, codes, link.steps))
