"""What is known of a tensor before a run, and the steps that the operators' rules share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from ..graphs import optional_input
from .contents import MOST_ITEMS, Item, Items
from .sizes import Size, Symbolic, product, unknown

LONGEST_SHAPE = 16

OpenDims = tuple[Size | None, ...]


class Fact(NamedTuple):
    dtype: ir.DataType | None = None
    dims: OpenDims | None = None
    items: Items | None = None  # of a scalar or a short vector
    activation: bool = False  # computed from one of our products, unlike masks and position tables
    scores: bool = False  # from a batched MatMul on an activation, as attention's scores are

    @property
    def integers(self) -> tuple[int, ...] | None:
        known = tuple(item for item in self.items or () if isinstance(item, int))
        return known if self.items is not None and len(known) == len(self.items) else None


UNKNOWN = Fact()
Operands = Sequence[Fact]
Rule = Callable[[ir.Node, Operands], Fact | list[Fact]]


class Rules(dict[str, Rule]):
    """Rules by kind. In their operands every dimension has a size, if only an unknown of its own."""

    def add(self, kinds: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self.update(dict.fromkeys(kinds.split(), rule))
            return rule

        return register


def of_tensor(tensor: ir.TensorProtocol) -> Fact:
    dims = tuple(tensor.shape.numpy())
    short = len(dims) <= 1 and tensor.size <= MOST_ITEMS and tensor.dtype != ir.DataType.STRING
    return Fact(tensor.dtype, dims, tuple(tensor.numpy().ravel().tolist()) if short else None)


def axes_of(node: ir.Node, operands: Operands) -> Sequence[int] | None:
    """`axes`, which later opsets give as the second input. Empty when absent, None when unknown."""
    return node.attributes.get_ints("axes", ()) if optional_input(node, 1) is None else operands[1].integers


def as_size(item: Item) -> Size | None:
    return item if isinstance(item, Symbolic) or (isinstance(item, int) and item >= 0) else None


def count_of(dims: OpenDims | None) -> Size | None:
    return None if dims is None or None in dims else product(size for size in dims if size is not None)


def elements_of(fact: Fact) -> Items | None:
    """The items of a shape tensor, of which perhaps only the length is known."""
    length = count_of(fact.dims)
    return (
        (None,) * length if fact.items is None and isinstance(length, int) and length <= LONGEST_SHAPE else fact.items
    )


def at_most(size: Size | None) -> Size:
    return unknown(f"<{size}")


def broadcast(*shapes: OpenDims | None, leader: OpenDims = ()) -> OpenDims | None:
    """Where unknowns differ either might be 1, so the result is open unless `leader` settles it."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return leader or None
    dims = []
    for axis in range(-max(map(len, known)), 0):
        sizes = {shape[axis] for shape in known if -axis <= len(shape)} - {1}
        fixed: set[Size | None] = {size for size in sizes if isinstance(size, int)}
        if -axis <= len(leader) and leader[axis] is not None and not (leader[axis] == 1 and fixed):
            sizes = {leader[axis]}
        elif len(sizes) > 1:
            sizes = fixed or sizes - {at_most(size) for size in sizes}
        dims.append(None if len(sizes) > 1 else sizes.pop() if sizes else 1)
    return tuple(dims)


def leader_of(operands: Operands) -> OpenDims:
    """Masks and rotary tables are taken to fit the heads they apply to. Attention checks that in each run."""
    for fact in operands:
        if fact.scores and fact.dims:
            return fact.dims
    shapes = [fact.dims or () for fact in operands if fact.activation]
    by_head = len(shapes) == 1 and len(shapes[0]) > 3
    return tuple(None if size == 1 else size for size in shapes[0]) if by_head else ()


def product_dims(left: OpenDims | None, right: OpenDims | None) -> OpenDims | None:
    if left is None or right is None or len(left) < 2 or len(right) < 2:
        return None
    return (*(broadcast(left[:-2], right[:-2]) or ()), left[-2], right[-1])


def swapped(dims: OpenDims | None, node: ir.Node, attribute: str) -> OpenDims | None:
    return (*dims[:-2], dims[-1], dims[-2]) if dims and len(dims) > 1 and node.attributes.get_int(attribute) else dims
