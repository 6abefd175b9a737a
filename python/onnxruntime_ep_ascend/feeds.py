"""The inputs that a model takes, and arrays for them from an .npz file or a mapping."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

Array = npt.NDArray[Any]
Feeds = dict[str, Array]


_LAYOUT_OPS = frozenset({"Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})


@dataclass(frozen=True)
class Input:
    """An input that a run must feed. A dimension is a size or a name; an unnamed one is called ``input:axis``."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None
    table_size: int | None = None  # of the smallest table that its values index


def describe_inputs(model: ir.Model) -> list[Input]:
    """The inputs of `model` that have no default value."""
    return [_describe(value) for value in model.graph.inputs if not value.is_initializer()]


def load_feeds(path: str | os.PathLike[str], inputs: Sequence[Input]) -> Feeds:
    """The arrays of an .npz file that `inputs` name, in the model's types. Other arrays are ignored."""
    with Path(path).open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{path} is not an .npz file: write one with numpy.savez(path, input_name=array)")
        file.seek(0)
        try:
            with np.load(file) as archive:
                wanted = {item.name for item in inputs}
                arrays = {name: archive[name] if name in wanted else () for name in archive}
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"cannot read {path}: {error}") from error
    return conform_feeds(arrays, inputs, str(path))


def conform_feeds(arrays: Mapping[str, npt.ArrayLike], inputs: Sequence[Input], source: str) -> Feeds:
    """The arrays that `inputs` name, checked and in the model's types. Errors call them `source`."""
    missing = [item.name for item in inputs if item.name not in arrays]
    if missing:
        raise ValueError(f"{source} lacks the inputs {listed(missing)}; it holds {listed(arrays)}")
    try:
        return {item.name: _conform(np.asarray(arrays[item.name]), item) for item in inputs}
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


def _conform(array: Array, item: Input) -> Array:
    if item.shape is not None:
        fixed = [(want, got) for want, got in zip(item.shape, array.shape, strict=False) if isinstance(want, int)]
        if array.ndim != len(item.shape) or any(want != got for want, got in fixed):
            raise ValueError(f"input {item.name!r} has shape {list(array.shape)}; the model takes {list(item.shape)}")
    if array.dtype.kind == "V" and array.dtype.itemsize == item.dtype.itemsize:
        return array.view(item.dtype)  # NumPy saves bfloat16 and FP8 as raw bytes
    if (array.dtype.kind in "US") != (item.dtype.kind == "O") or array.dtype.kind == "V":
        raise ValueError(f"input {item.name!r} is {array.dtype}; the model takes {item.dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(item.dtype, order="C")
    if item.dtype.kind in "biu" and not np.array_equal(converted, array):
        raise ValueError(f"input {item.name!r} holds values that the model's {item.dtype} cannot")
    return converted


def _describe(value: ir.Value) -> Input:
    name = value.name or ""
    if not isinstance(value.type, ir.TensorType):
        raise ValueError(f"input {name!r} is not a tensor, and only tensors can be fed here")
    shape = None
    if value.shape is not None:
        shape = tuple(_dimension(value, axis, dim) for axis, dim in enumerate(value.shape))
    return Input(name, value.type.dtype.numpy(), shape, _table_size(value))


def _dimension(value: ir.Value, axis: int, dim: int | ir.SymbolicDim) -> int | str:
    if isinstance(dim, int) and dim >= 0:
        return dim
    name = dim.value if isinstance(dim, ir.SymbolicDim) else None
    return name or f"{value.name}:{axis}"


def _table_size(indices: ir.Value) -> int | None:
    sizes = []
    pending = [indices]
    while pending:
        for node, slot in pending.pop().uses():
            if slot == 0 and node.op_type in _LAYOUT_OPS:
                pending.append(node.outputs[0])
            elif slot == 1 and node.op_type in ("Gather", "GatherBlockQuantized"):
                shape = _stored_shape(node.inputs[0])
                axis = node.attributes.get_int("axis", 0)
                if shape is not None and -len(shape) <= axis < len(shape) and isinstance(size := shape[axis], int):
                    sizes.append(size)
    return min(sizes, default=None)


def _stored_shape(table: ir.Value | None) -> ir.Shape | ir.ShapeProtocol | None:
    while table is not None and table.shape is None and (node := table.producer()) is not None:
        if node.op_type == "Constant":
            tensor = ir.convenience.get_const_tensor(table)
            return None if tensor is None else tensor.shape
        if node.op_type not in ("Cast", "DequantizeLinear", "Identity", "QuantizeLinear"):
            return None
        table = node.inputs[0]
    return None if table is None else table.shape
