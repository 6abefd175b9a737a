"""Embedding tables in int8, with one scale for each row. Only the rows that a run reads are widened again."""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..rewrite.builder import Builder
from ..rewrite.constants import constant_tensor
from ..rewrite.graphs import FLOAT_TYPES, attribute, is_op, replace_value, required_input, without_copies
from ..rewrite.selection import is_excluded
from .recipes import Recipe
from .sites import check_finite
from .smoothing import Smoothing
from .weights import Term, encode

_SHORTEST_ROW = 16  # shorter rows are parameters more often than embeddings
_SMALLEST_TABLE = 1 << 12  # elements


def quantize_embeddings(builder: Builder, scratch: Path) -> int:
    """Returns the number of tables."""
    encodings: dict[ir.Value, Term] = {}
    for node in list(builder.model.graph.all_nodes()):
        if not is_op(node, "Gather") or is_excluded(node) or attribute(node, "axis", 0) not in (0, -2):
            continue
        table, indices = without_copies(required_input(node, 0)), required_input(node, 1)
        tensor = constant_tensor(table)
        if tensor is None or tensor.dtype not in FLOAT_TYPES or len(shape := tensor.shape.numpy()) != 2:
            continue
        if shape[1] < _SHORTEST_ROW or tensor.size < _SMALLEST_TABLE:
            continue
        if table not in encodings:
            check_finite(table, f"of {node.name!r}")
            plain = Smoothing(None, np.ones(shape[1], np.float32))
            encodings[table] = encode(tensor.numpy(), Recipe("int8", "int8"), plain, scratch).terms[0]
        with builder.at(node):
            codes, scale = (
                builder.op("Gather", builder.constant(part, f"{table.name}/{name}"), indices)
                for name, part in (("codes", encodings[table].codes), ("scale", encodings[table].scale))
            )
            rows = builder.op("Mul", builder.op("Cast", codes, to=int(ir.DataType.FLOAT)), scale)
            replace_value(node.outputs[0], builder.cast(rows, ir.DataType(tensor.dtype)))
    return len(encodings)
