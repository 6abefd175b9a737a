"""Rules for the standard operators that make, pick and rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from ..constants import constant_tensor
from ..graphs import optional_input
from .contents import MOST_ITEMS, Item
from .fact import (
    LONGEST_SHAPE,
    UNKNOWN,
    Fact,
    OpenDims,
    Operands,
    Rules,
    as_size,
    at_most,
    axes_of,
    broadcast,
    count_of,
    elements_of,
    leader_of,
    of_tensor,
)
from .sizes import Symbolic, quotient, total

RULES = Rules()


class Cut(NamedTuple):
    axis: int
    start: Item
    end: Item
    step: int


def cuts_of(node: ir.Node, operands: Operands) -> list[Cut] | None:
    """What a Slice takes along each axis."""
    starts = node.attributes.get_ints("starts") or operands[1].items
    ends = node.attributes.get_ints("ends") or operands[2].items
    if starts is None or ends is None:
        return None
    axes = (
        node.attributes.get_ints("axes", range(len(starts)))
        if optional_input(node, 3) is None
        else operands[3].integers
    )
    steps = [1] * len(starts) if optional_input(node, 4) is None else operands[4].integers
    if axes is None or steps is None:
        return None
    return [Cut(*cut) for cut in zip(axes, starts, ends, steps, strict=True)]


def _with_dims(fact: Fact, dims: OpenDims | None) -> Fact:
    return Fact(fact.dtype, dims, fact.items if dims is not None and len(dims) <= 1 else None)


@RULES.add("Constant")
def _constant(node: ir.Node, _: Operands) -> Fact:
    tensor = constant_tensor(node.outputs[0])
    return UNKNOWN if tensor is None else of_tensor(tensor)


@RULES.add("Identity")
def _identity(_: ir.Node, operands: Operands) -> Fact:
    return operands[0]


@RULES.add("Shape")
def _shape(node: ir.Node, operands: Operands) -> Fact:
    if operands[0].dims is None:
        return Fact(ir.DataType.INT64, (None,))
    items = operands[0].dims[node.attributes.get_int("start") : node.attributes.get_int("end")]
    return Fact(ir.DataType.INT64, (len(items),), items)


@RULES.add("ConstantOfShape")
def _filled(node: ir.Node, operands: Operands) -> Fact:
    tensor, shape = node.attributes.get_tensor("value"), elements_of(operands[0])
    fill = Fact(ir.DataType.FLOAT, items=(0.0,)) if tensor is None else of_tensor(tensor)
    dims = None if shape is None else tuple(map(as_size, shape))
    count = count_of(dims)
    items = fill.items * count if fill.items and isinstance(count, int) and count <= MOST_ITEMS else None
    return _with_dims(fill._replace(items=items), dims)


@RULES.add("Range")
def _range(_: ir.Node, operands: Operands) -> Fact:
    start, limit, step = operands
    counts_from_zero = start.items == (0,) and step.items == (1,)
    return Fact(start.dtype, (as_size(limit.items[0]) if counts_from_zero and limit.items else None,))


@RULES.add("Gather")
def _gather(node: ir.Node, operands: Operands) -> Fact:
    data, indices = operands
    if data.dims is None or indices.dims is None:
        return Fact(data.dtype)
    axis = range(len(data.dims))[node.attributes.get_int("axis", 0)]
    picked = indices.integers
    items = tuple(data.items[index] for index in picked) if data.items and picked is not None else None
    return Fact(data.dtype, (*data.dims[:axis], *indices.dims, *data.dims[axis + 1 :]), items)


@RULES.add("GatherElements")
def _gather_elements(_: ir.Node, operands: Operands) -> Fact:
    return Fact(operands[0].dtype, operands[1].dims)


@RULES.add("GatherND")
def _gather_nd(node: ir.Node, operands: Operands) -> Fact:
    data, indices = operands
    if data.dims is None or not indices.dims or not isinstance(depth := indices.dims[-1], int):
        return Fact(data.dtype)
    return Fact(data.dtype, (*indices.dims[:-1], *data.dims[node.attributes.get_int("batch_dims", 0) + depth :]))


@RULES.add("Slice")
def _slice(node: ir.Node, operands: Operands) -> Fact:
    data, cuts = operands[0], cuts_of(node, operands)
    if data.dims is None or cuts is None:
        return Fact(data.dtype, data.dims and (None,) * len(data.dims))
    dims, items = list(data.dims), data.items
    for axis, start, end, step in cuts:
        size = dims[axis]
        if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
            dims[axis], items = len(range(size)[start:end:step]), items and items[start:end:step]
        elif start == 0 and step == 1 and (end == size or (isinstance(end, int) and end >= 2**31 - 1)):
            continue
        else:
            dims[axis], items = at_most(end) if start == 0 and step == 1 and isinstance(end, Symbolic) else None, None
    return Fact(data.dtype, tuple(dims), items)


@RULES.add("Split")
def _split(node: ir.Node, operands: Operands) -> list[Fact]:
    data, count = operands[0], len(node.outputs)
    if data.dims is None:
        return [Fact(data.dtype)] * count
    axis = range(len(data.dims))[node.attributes.get_int("axis", 0)]
    given = node.attributes.get_ints("split") if optional_input(node, 1) is None else elements_of(operands[1])
    lengths: Sequence[Item] = given or [None] * count
    if given is None and optional_input(node, 1) is None and isinstance(whole := data.dims[axis], int):
        each = -(-whole // count)
        lengths = [min(each, whole - index * each) for index in range(count)]
    return [Fact(data.dtype, (*data.dims[:axis], as_size(length), *data.dims[axis + 1 :])) for length in lengths]


@RULES.add("Concat")
def _concat(node: ir.Node, operands: Operands) -> Fact:
    shapes = [fact.dims for fact in operands if fact.dims is not None]
    if len(shapes) < len(operands):
        return Fact(operands[0].dtype)
    columns = [[size for size in sizes if size is not None] for sizes in zip(*shapes, strict=True)]
    dims = [next((size for size in sizes if isinstance(size, int)), sizes[-1]) for sizes in columns]
    axis = node.attributes["axis"].as_int()
    length = dims[axis] = total(columns[axis])
    short = len(dims) == 1 and isinstance(length, int) and length <= LONGEST_SHAPE
    items = tuple(item for fact in operands for item in elements_of(fact) or ()) if short else None
    return Fact(operands[0].dtype, tuple(dims), items)


@RULES.add("Unsqueeze")
def _unsqueeze(node: ir.Node, operands: Operands) -> Fact:
    data, axes = operands[0], axes_of(node, operands)
    if data.dims is None or axes is None:
        return Fact(data.dtype)
    dims = list(data.dims)
    for axis in sorted(range(len(dims) + len(axes))[axis] for axis in axes):
        dims.insert(axis, 1)
    return _with_dims(data, tuple(dims))


@RULES.add("Squeeze")
def _squeeze(node: ir.Node, operands: Operands) -> Fact:
    data, axes = operands[0], axes_of(node, operands)
    if data.dims is None or axes is None or not (axes or isinstance(count_of(data.dims), int)):
        return Fact(data.dtype)
    dropped = {range(len(data.dims))[axis] for axis in axes}
    kept = (size for axis, size in enumerate(data.dims) if (axis not in dropped if axes else size != 1))
    return _with_dims(data, tuple(kept))


@RULES.add("Flatten")
def _flatten(node: ir.Node, operands: Operands) -> Fact:
    data, axis = operands[0], node.attributes.get_int("axis", 1)
    return Fact(
        data.dtype, (None, None) if data.dims is None else (count_of(data.dims[:axis]), count_of(data.dims[axis:]))
    )


@RULES.add("Reshape")
def _reshape(node: ir.Node, operands: Operands) -> Fact:
    data, target = operands[0], elements_of(operands[1])
    if target is None:
        return Fact(data.dtype)
    dims = list(map(as_size, target))
    if not node.attributes.get_int("allowzero"):
        dims = [(data.dims[axis] if data.dims else None) if size == 0 else size for axis, size in enumerate(dims)]
    if -1 in target:
        free = target.index(-1)
        whole, others = count_of(data.dims), count_of((*dims[:free], *dims[free + 1 :]))
        dims[free] = None if whole is None or others is None else quotient(whole, others)
    return _with_dims(data, tuple(dims))


@RULES.add("Expand")
def _expand(_: ir.Node, operands: Operands) -> Fact:
    data, target = operands[0], elements_of(operands[1])
    dims = None if target is None else tuple(map(as_size, target))
    return Fact(data.dtype, broadcast(data.dims, dims, leader=leader_of(operands)))


@RULES.add("Tile")
def _tile(_: ir.Node, operands: Operands) -> Fact:
    data = operands[0]
    pairs = zip(data.dims or (), elements_of(operands[1]) or (), strict=True)
    return Fact(data.dtype, data.dims and tuple(count_of((size, as_size(times))) for size, times in pairs))


@RULES.add("Transpose")
def _transpose(node: ir.Node, operands: Operands) -> Fact:
    data = operands[0]
    order = node.attributes.get_ints("perm", range(len(data.dims or ()))[::-1])
    return Fact(data.dtype, data.dims and tuple(data.dims[axis] for axis in order))
