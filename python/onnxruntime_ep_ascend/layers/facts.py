"""Types, symbolic shapes and the contents of shape tensors, worked out on demand.

The shapes on a graph's values give ranks and names. Proving what a reshape does takes more: that a dimension is
batch * heads, or past + length, or the same unnamed size as another.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import onnx_ir as ir

from ..rewrite.kinds import DEQUANTIZE, ELEMENTWISE, PRODUCT, QUANTIZE, kind_of
from ..rewrite.shapes import DECLARED
from ..rewrite.shapes.fact import UNKNOWN, Fact, Operands, axes_of, of_tensor
from ..rewrite.shapes.layout_rules import Cut, cuts_of
from ..rewrite.shapes.rules import output_facts
from ..rewrite.shapes.sizes import Dims, Size, named, unknown

_ON_SCORES = {"Add", "Sub", "Mul", "Div", "Max", "Where", "Reshape", ELEMENTWISE, *QUANTIZE, *DEQUANTIZE}


class Facts:
    """Answers stay valid while the graph is edited, as long as a value keeps its meaning."""

    def __init__(self, model: ir.Model) -> None:
        self._known: dict[ir.Value, Fact] = {}
        self._serial = itertools.count()
        # ONNX promises that equal names are equal sizes. Placeholders such as "?" or "None" promise nothing.
        self._named: dict[str | None, Size] = {}
        for value in model.graph.inputs:
            names = [dim.value for dim in value.shape or () if isinstance(dim, ir.SymbolicDim) and dim.value]
            trusted = (name for name in names if names.count(name) == 1 and name not in ("?", "None", "-1"))
            self._named.update((name, named(name)) for name in trusted)
        self._stale = False  # the file still gives lengths for an axis that was made dynamic later

    def of(self, value: ir.Value | None) -> Fact:
        if value is None:
            return UNKNOWN
        pending = [value]
        while pending:  # not recursive: graphs are thousands of nodes deep
            current = pending.pop()
            if current in self._known:
                continue
            node = current.producer()
            if node is None:
                self._known[current] = self._completed(current, _of_leaf(current))
            elif missing := [operand for operand in node.inputs if operand is not None and operand not in self._known]:
                pending += [current, *missing]
            else:
                self._infer(node)
        return self._known[value]

    def dims(self, value: ir.Value | None) -> Dims | None:
        dims = self.of(value).dims
        return None if dims is None else tuple(size for size in dims if size is not None)

    def width(self, value: ir.Value | None) -> int | None:
        """The length of the last axis, if it is fixed."""
        dims = self.of(value).dims
        return dims[-1] if dims and isinstance(dims[-1], int) else None

    def is_float(self, value: ir.Value | None) -> bool:
        return self.of(value).dtype == ir.DataType.FLOAT

    def is_last_axis(self, value: ir.Value | None, axis: int) -> bool:
        dims = self.of(value).dims
        return axis == -1 or (dims is not None and axis == len(dims) - 1)

    def integers(self, value: ir.Value | None) -> tuple[int, ...] | None:
        return self.of(value).integers

    def axes(self, node: ir.Node) -> Sequence[int] | None:
        return axes_of(node, [self.of(operand) for operand in node.inputs])

    def cuts(self, node: ir.Node) -> list[Cut] | None:
        return cuts_of(node, [self.of(operand) for operand in node.inputs])

    def inherit(self, new: ir.Value, old: ir.Value) -> None:
        """Records that `new` has taken the place of `old`."""
        self._known[new] = self.of(old)

    def _infer(self, node: ir.Node) -> None:
        operands = [UNKNOWN if operand is None else self._known[operand] for operand in node.inputs]
        results = _of_node(node, operands)
        for output, fact in zip(node.outputs, itertools.chain(results, itertools.repeat(UNKNOWN)), strict=False):
            self._known[output] = self._completed(output, fact)

    def _completed(self, value: ir.Value, fact: Fact) -> Fact:
        """Fills what inference left open from the model's own annotations, or with new unknowns."""
        if fact.dtype is None and isinstance(value.type, ir.TensorType):
            fact = fact._replace(dtype=value.dtype)
        dims, noted = fact.dims, value.shape
        if dims is None:
            if noted is None:
                return fact
            dims = (None,) * len(noted)
        _, in_file = value.meta.get(DECLARED, (None, None))
        for size, dim in zip(dims, in_file or (), strict=False):
            self._stale |= isinstance(dim, int) and dim > 0 and size in self._named.values()
        if None not in dims:
            return fact._replace(dims=dims)
        hints: list[int | ir.SymbolicDim | None] = [None] * len(dims)
        if noted is not None and len(noted) == len(dims):
            hints[:] = noted
        if self._stale and not value.is_graph_input():
            hints[:-1] = [None if isinstance(hint, int) else hint for hint in hints[:-1]]
        sizes = (self._declared(hint) if size is None else size for size, hint in zip(dims, hints, strict=True))
        return fact._replace(dims=tuple(sizes))

    def _declared(self, dim: int | ir.SymbolicDim | None) -> Size:
        if isinstance(dim, int) and dim >= 0:
            return dim
        if isinstance(dim, ir.SymbolicDim) and dim.value in self._named:
            return self._named[dim.value]
        return unknown(f"#{next(self._serial)}")


def _of_leaf(value: ir.Value) -> Fact:
    return UNKNOWN if value.const_value is None or value.is_graph_input() else of_tensor(value.const_value)


def _of_node(node: ir.Node, operands: Operands) -> list[Fact]:
    """What the rules tell of the outputs, marked if they come from a product or are attention's scores."""
    kind, results = kind_of(node), output_facts(node, operands) or [UNKNOWN]
    activation = kind == PRODUCT or (kind != "Shape" and any(fact.activation for fact in operands))
    if kind in ("MatMul", "ms:FusedMatMul"):
        scores = operands[0].activation and len(operands[-1].dims or ()) > 2
    else:
        scores = kind in _ON_SCORES and any(fact.scores for fact in operands)
    return [fact._replace(activation=True, scores=scores) for fact in results] if activation else results
