"""What every fusion needs: who writes and reads a value, what is known of it, and a way to add nodes."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
import onnx_ir as ir

from ..rewrite.builder import Builder
from ..rewrite.codes import dequantize_linear
from ..rewrite.constants import Array, constant_array, constant_inputs
from ..rewrite.graphs import Unfusable, attribute, replace_value
from ..rewrite.kinds import DEQUANTIZE, kind_of
from ..rewrite.selection import is_excluded
from ..rewrite.shapes.sizes import Dims
from .facts import Facts


class Editor:
    """Works on one graph at a time. To its queries, excluded nodes and those of other graphs match nothing."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.graph = model.graph
        self.facts = Facts(model)
        self.builder = Builder(model)
        self.changed = False
        self.made: dict[Hashable, ir.Value] = {}  # what a pass built once for several layers

    def may_change(self, node: ir.Node | None, *kinds: str) -> bool:
        if node is None or node.graph is not self.graph or is_excluded(node):
            return False
        return not kinds or kind_of(node) in kinds

    def nodes(self, *kinds: str) -> list[ir.Node]:
        return [node for node in self.graph if self.may_change(node, *kinds)]

    def producer(self, value: ir.Value | None, *kinds: str) -> ir.Node | None:
        node = None if value is None else value.producer()
        return node if self.may_change(node, *kinds) else None

    def readers(self, value: ir.Value) -> list[ir.Node]:
        """The nodes that read the value's elements. A Shape does not, and is pointed elsewhere if the value goes."""
        return [node for node in value.consumers() if not self.may_change(node, "Shape")]

    def sole_reader(self, value: ir.Value, *kinds: str) -> ir.Node | None:
        readers = self.readers(value)
        if len(readers) != 1 or value.is_graph_output() or not self.may_change(readers[0], *kinds):
            return None
        return readers[0]

    def is_private(self, nodes: Collection[ir.Node], *results: ir.Value) -> bool:
        """Whether `results` are all that the rest of the model reads from these nodes."""
        inside = set(nodes)
        return all(
            value in results or (not value.is_graph_output() and inside.issuperset(self.readers(value)))
            for node in nodes
            for value in node.outputs
        )

    def row(self, value: ir.Value | None, width: int | None = None) -> Array | None:
        """A float32 constant that is one number (as rank 0), or `width` numbers along its last axis (as rank 1)."""
        fact = self.facts.of(value)
        if fact.dtype != ir.DataType.FLOAT or fact.dims is None:
            return None
        if any(size != 1 for size in fact.dims[:-1]) or fact.dims[-1:] not in ((), (1,), (width,)):
            return None
        numbers: Array | None
        if fact.items and all(isinstance(item, float) for item in fact.items):
            numbers = np.array(fact.items, np.float32)
        elif node := self.producer(value, *DEQUANTIZE):
            numbers = _dequantized(node)
        else:
            numbers = constant_array(value)
        return None if numbers is None else numbers.reshape(() if numbers.size == 1 else -1)

    def number(self, value: ir.Value | None) -> float | None:
        """A float32 or integer constant of one element."""
        if (integers := self.facts.integers(value)) is not None and len(integers) == 1:
            return integers[0]
        row = self.row(value)
        return None if row is None else float(row)

    def keeps_rank(self, node: ir.Node, operand: ir.Value | None) -> bool:
        """Whether broadcasting leaves the operand's rank as it is."""
        before, after = self.facts.dims(operand), self.facts.dims(node.outputs[0])
        return before is not None and after is not None and len(before) == len(after)

    @contextmanager
    def rewriting(self, anchor: ir.Node) -> Iterator[Builder]:
        """Adds nodes before `anchor`. If the block raises Unfusable they go again, so replace values last."""
        with suppress(Unfusable), self.builder.at(anchor):
            yield self.builder

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Puts a value that was just made in the place of `old`."""
        self.facts.inherit(new, old)
        replace_value(old, new)
        self.changed = True

    def bypass(self, old: ir.Value, existing: ir.Value) -> None:
        """Makes the readers of `old` read an equal value, which keeps its own name."""
        if old.is_graph_output():
            with self.builder.at(old.producer() or self.graph[-1]):
                self.replace(old, self.builder.op("Identity", existing))
        else:
            old.replace_all_uses_with(existing)
            self.changed = True

    def reshaped(self, value: ir.Value, dims: Dims) -> ir.Value:
        """The value with another shape, for which a constant target must do."""
        current = self.facts.dims(value) or ()
        if current == dims:
            return value
        kept = [axis < len(current) and current[axis] == size for axis, size in enumerate(dims)]
        target = [0 if same else size if isinstance(size, int) else -1 for size, same in zip(dims, kept, strict=True)]
        if target.count(-1) > 1:
            raise Unfusable("a shape between its nodes has two unknown dimensions")
        return self.builder.op("Reshape", value, self.builder.integers(*target))

    def copy(self, node: ir.Node, inputs: Sequence[ir.Value | None], shared: bool = False) -> ir.Node:
        """A node like this one, on other inputs."""
        return self.builder.node(
            node.op_type, inputs, dict(node.attributes), domain=node.domain, outputs=len(node.outputs), shared=shared
        )


def _dequantized(node: ir.Node) -> Array | None:
    codes, scale, zero_point = constant_inputs(node, 3) or [None] * 3
    if codes is None or scale is None or attribute(node, "block_size") or scale.size not in (1, codes.size):
        return None
    return dequantize_linear(codes.reshape(-1), scale, zero_point, axis=0)
