"""One QuantMatmulV5 from the columns of several. The new weights are computed only when they are written."""

from collections.abc import Hashable, Sequence

import numpy as np
import onnx_ir as ir

from ..rewrite.constants import Array, Tensor, constant_tensor, lazy_tensor
from ..rewrite.graphs import Unfusable, attribute, optional_input
from ..rewrite.slots import Slot, group_size_of
from .editor import Editor
from .redundancy import identity_of

_BY_COLUMN = Slot.X2, Slot.X2_SCALE, Slot.BIAS, Slot.X2_ZERO_POINT
_VENDOR_ONLY = Slot.Y_SCALE, Slot.X2_OFFSET, Slot.Y_OFFSET


def emit_joined_product(editor: Editor, products: Sequence[ir.Node], columns: Array) -> ir.Value:
    """`columns` index the products' results side by side."""
    first = products[0]
    if any(_activation_side(product) != _activation_side(first) for product in products):
        raise Unfusable("they differ in more than their weights")
    if not all(map(_has_plain_columns, products)):
        raise Unfusable("their weights cannot be taken apart by column")
    inputs = [
        _joined(editor, products, slot, columns) if slot in _BY_COLUMN else optional_input(first, slot) for slot in Slot
    ]
    node = editor.copy(first, inputs)
    node.name = first.name
    return node.outputs[0]


def _has_plain_columns(product: ir.Node) -> bool:
    weight = constant_tensor(product.inputs[Slot.X2])
    return (
        weight is not None
        and len(weight.shape) == 2
        and (weight.dtype != ir.DataType.INT32 or bool(attribute(product, "transpose_x2")))
        and group_size_of(product).n <= 1
        and all(optional_input(product, slot) is None for slot in _VENDOR_ONLY)
    )


def _joined(editor: Editor, products: Sequence[ir.Node], slot: int, columns: Array) -> ir.Value | None:
    values = [optional_input(product, slot) for product in products]
    given = [value for value in values if value is not None]
    tensors = [constant_tensor(value) for value in values]
    known = [tensor for tensor in tensors if tensor is not None]
    if not given:
        return None
    if len(known) < len(values if slot == Slot.X2_SCALE else given) or len({tensor.dtype for tensor in known}) > 1:
        raise Unfusable("their weights are not constants of one type")
    largest = max(known, key=lambda tensor: tensor.size)
    if slot not in (Slot.X2, Slot.BIAS) and largest.size == 1 and len(set(map(identity_of, values))) == 1:
        return given[0]

    shape = list(largest.shape.numpy()) if largest.size > 1 or slot == Slot.X2 else [1]
    transposed = attribute(products[0], "transpose_x2")
    axis = len(shape) - 1 if slot == Slot.BIAS else 0 if transposed or len(shape) == 1 else 1
    widths = [editor.facts.width(product.outputs[0]) or 0 for product in products]
    *shapes, joined_shape = [(*shape[:axis], width, *shape[axis + 1 :]) for width in (*widths, columns.size)]
    if any(t is not None and t.size > 1 and t.shape.numpy() != s for t, s in zip(tensors, shapes, strict=True)):
        raise Unfusable("their weights are grouped differently")

    # Layers and If branches that shared their weights go on sharing the joined ones.
    key = tuple(map(identity_of, values)), tuple(shapes), axis, columns.tobytes()
    if key not in editor.made or editor.made[key].graph is None:
        tensor = lazy_tensor(lambda: _join(tensors, shapes, largest.dtype, axis, columns), largest.dtype, joined_shape)
        editor.made[key] = editor.builder.constant(tensor, f"{given[0].name}/joined")
    return editor.made[key]


def _activation_side(product: ir.Node) -> Hashable:
    shared = (identity_of(optional_input(product, slot)) for slot in Slot if slot not in _BY_COLUMN)
    return tuple(shared), frozenset((name, found.value) for name, found in product.attributes.items() if found.value)


def _join(
    tensors: Sequence[Tensor | None], shapes: Sequence[tuple[int, ...]], dtype: ir.DataType, axis: int, columns: Array
) -> Array:
    parts = []
    for tensor, shape in zip(tensors, shapes, strict=True):
        content = np.zeros((), dtype.numpy()) if tensor is None else tensor.numpy()
        parts.append(np.broadcast_to(content.reshape(()), shape) if content.size == 1 else content)
    whole = np.concatenate(parts, axis)
    return whole if np.array_equal(columns, np.arange(whole.shape[axis])) else whole.take(columns, axis)
