"""What a run of reshapes, transposes, slices and repeats does to a tensor's elements, whatever its spelling."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx_ir as ir

from ..rewrite.shapes.sizes import Dims, Size, product, quotient
from .facts import Facts

RESHAPES = frozenset({"Reshape", "Squeeze", "Unsqueeze", "Flatten"})
REARRANGEMENTS = RESHAPES | {"Transpose"}  # these keep every element, once
VIEWS = REARRANGEMENTS | {"Expand", "Tile", "Slice", "Split", "Gather"}


class Run(NamedTuple):
    """`length` elements of the source, `stride` apart. A stride of 0 repeats one element."""

    length: Size
    stride: Size


Axis = tuple[Run, ...]  # nested runs, the outermost first


def joined(runs: Iterable[Run]) -> Axis:
    """The shortest spelling of nested runs, so that equal axes compare equal."""
    axis: list[Run] = []
    for run in runs:
        if run.length == 1:
            continue
        if axis and axis[-1].stride == product(run):
            run = Run(product((axis.pop().length, run.length)), run.stride)
        axis.append(run)
    return tuple(axis)


@dataclass(frozen=True)
class View:
    """Where each element of a tensor lies in a contiguous source. An operation gives None if it cannot tell."""

    axes: tuple[Axis, ...]
    offset: int = 0

    @staticmethod
    def whole(dims: Dims) -> View:
        return View(tuple(joined([Run(size, product(dims[axis + 1 :]))]) for axis, size in enumerate(dims)))

    @property
    def dims(self) -> Dims:
        return tuple(product(run.length for run in axis) for axis in self.axes)

    @property
    def order(self) -> Axis:
        """The order in which the source's elements appear, which no reshape changes."""
        return joined(run for axis in self.axes for run in axis)

    def transposed(self, permutation: Sequence[int]) -> View:
        return View(tuple(self.axes[axis] for axis in permutation), self.offset)

    def reshaped(self, dims: Dims) -> View | None:
        runs = list(reversed(self.order))
        axes = []
        for size in dims:
            axis = []
            while size != 1:
                if not runs:
                    return None
                run = runs.pop()
                if (rest := quotient(size, run.length)) is not None:
                    axis.append(run)
                    size = rest
                elif (inner := quotient(run.length, size)) is not None:
                    axis.append(Run(size, product((inner, run.stride))))
                    runs.append(Run(inner, run.stride))
                    size = 1
                else:
                    return None
            axes.append(joined(axis))
        return None if runs else View(tuple(axes), self.offset)

    def repeated(self, dims: Dims) -> View | None:
        """Each axis repeated whole up to `dims`, as broadcasting and Tile do."""
        padded = View(((),) * (len(dims) - len(self.axes)) + self.axes)
        if len(padded.axes) != len(dims):
            return None
        axes = []
        for axis, old, new in zip(padded.axes, padded.dims, dims, strict=True):
            if (times := quotient(new, old)) is None:
                return None
            axes.append(joined([Run(times, 0), *axis]))
        return View(tuple(axes), self.offset)

    def sliced(self, axis: int, start: int, length: Size) -> View | None:
        if start == 0 and length == self.dims[axis]:
            return self
        if not self.axes[axis]:
            return None
        outer, *inner = self.axes[axis]
        unit = product(run.length for run in inner)
        first, count = quotient(start, unit), quotient(length, unit)
        if not isinstance(first, int) or not isinstance(count, int) or not isinstance(outer.stride, int):
            return None
        axes = list(self.axes)
        axes[axis] = joined([Run(count, outer.stride), *inner])
        return View(tuple(axes), self.offset + first * outer.stride)


def view_through(facts: Facts, view: View | None, path: Iterable[ir.Value]) -> View | None:
    """Carries a view through the producers of `path`. Those that are not VIEWS must leave elements where they are."""
    for value in path:
        if view is None:
            break
        view = _next_view(facts, view, value)
    return view


def _next_view(facts: Facts, view: View, value: ir.Value) -> View | None:
    node, dims = value.producer(), facts.dims(value)
    if node is None or dims is None:
        return None
    if node.op_type in RESHAPES:
        return view.reshaped(dims)
    if node.op_type == "Transpose":
        return view.transposed(node.attributes.get_ints("perm", range(len(dims))[::-1]))
    if node.op_type in ("Expand", "Tile"):
        return view.repeated(dims)
    if node.op_type == "Slice":
        return _sliced(facts, view, node, dims)
    if node.op_type == "Split":
        axis = node.attributes.get_int("axis", 0)
        earlier = [(facts.dims(part) or dims)[axis] for part in node.outputs[: value.index()]]
        if not all(isinstance(size, int) for size in earlier):
            return None
        return view.sliced(axis, sum(size for size in earlier if isinstance(size, int)), dims[axis])
    if node.op_type == "Gather":
        axis, index = node.attributes.get_int("axis", 0), facts.integers(node.inputs[1])
        size = view.dims[axis]
        if index is None or len(index) != 1 or not isinstance(size, int) or not -size <= index[0] < size:
            return None
        picked = view.sliced(axis, index[0] % size, 1)
        return picked and picked.reshaped(dims)
    return view if view.dims == dims else None


def _sliced(facts: Facts, view: View, node: ir.Node, dims: Dims) -> View | None:
    cuts = facts.cuts(node)
    if cuts is None:
        return None
    for axis, start, _, step in cuts:
        size = view.dims[axis]
        if step != 1 or not isinstance(start, int) or (start != 0 and not isinstance(size, int)):
            return None
        first = slice(start, None).indices(size)[0] if isinstance(size, int) else 0
        if (narrowed := view.sliced(axis, first, dims[axis])) is None:
            return None
        view = narrowed
    return view
