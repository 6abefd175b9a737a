"""What a model takes and gives, and the checks of a request against that."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx_ir as ir
import onnxruntime as ort

from ..feeds import Array, Feeds, Input
from . import tensors
from .errors import RequestError, quoted

MAX_RANK = 32
MAX_DIMENSION = 2**31 - 1
# An empty tensor costs its sender nothing, yet a model may allocate by its other dimensions.
MAX_EMPTY_EXTENT = 2**24

_DATATYPE_OF_ORT_TYPE = {
    f"tensor({ir.DataType.from_numpy(dtype).name.lower()})": datatype for datatype, dtype in tensors.DTYPES.items()
}
# Answering as if these were absent would give the client something other than it asked for.
_UNSUPPORTED_PARAMETERS = ("classification", "shared_memory_region")


class WireTensor(NamedTuple):
    """An input as the client sent it: none of the fields has been checked."""

    name: str
    datatype: object
    shape: object
    data: bytes | memoryview | list[Any]


@dataclass(frozen=True)
class TensorSpec:
    name: str
    datatype: str
    shape: tuple[int, ...] | None  # -1 for a dynamic dimension; None if even the rank is

    def metadata(self) -> dict[str, Any]:
        return {"name": self.name, "datatype": self.datatype, "shape": [-1] if self.shape is None else list(self.shape)}

    def decode(self, tensor: WireTensor) -> Array:
        if tensor.datatype != self.datatype:
            raise ValueError(f"its datatype is {quoted(tensor.datatype)}, but the model takes {self.datatype}")
        shape = self._checked_shape(tensor.shape)
        if isinstance(tensor.data, list):
            return tensors.from_values(tensor.data, tensors.DTYPES[self.datatype], shape)
        return tensors.from_bytes(tensor.data, tensors.DTYPES[self.datatype], shape)

    def _checked_shape(self, shape: object) -> list[int]:
        if not (
            isinstance(shape, list)
            and len(shape) <= MAX_RANK
            and all(type(size) is int and 0 <= size <= MAX_DIMENSION for size in shape)
        ):
            raise ValueError(f"its shape is {quoted(shape)}, not up to {MAX_RANK} sizes from 0 to {MAX_DIMENSION}")
        if 0 in shape and math.prod(filter(None, shape)) > MAX_EMPTY_EXTENT:
            raise ValueError(f"it is empty, but the other sizes in {shape} multiply to more than {MAX_EMPTY_EXTENT}")
        if self.shape is not None and (
            len(shape) != len(self.shape)
            or any(wanted not in (-1, size) for wanted, size in zip(self.shape, shape, strict=True))
        ):
            raise ValueError(f"its shape is {shape}, but the model takes {list(self.shape)}")
        return shape


class Signature:
    def __init__(self, inputs: Sequence[Input], outputs: Sequence[ort.NodeArg]) -> None:
        """Inputs come from the graph, because a session does not tell a scalar from an unknown rank."""
        self.inputs = {
            item.name: _spec("input", item.name, item.dtype, tensors.DATATYPES.get(item.dtype), item.shape)
            for item in inputs
        }
        self.outputs = {
            item.name: _spec("output", item.name, item.type, _DATATYPE_OF_ORT_TYPE.get(item.type), item.shape)
            for item in outputs
        }

    def decode(self, given: Iterable[WireTensor]) -> Feeds:
        feeds: Feeds = {}
        for tensor in given:
            _check_name("input", tensor.name, self.inputs)
            if tensor.name in feeds:
                raise RequestError(f"input {tensor.name!r} is given twice")
            try:
                feeds[tensor.name] = self.inputs[tensor.name].decode(tensor)
            except ValueError as error:
                raise RequestError(f"input {tensor.name!r}: {error}") from None
        if len(feeds) < len(self.inputs):
            raise RequestError(f"the request lacks input {quoted([name for name in self.inputs if name not in feeds])}")
        return feeds

    def select(self, requested: Sequence[str]) -> list[str]:
        """The outputs to send: all of them, unless the request names some."""
        for name in requested:
            _check_name("output", name, self.outputs)
        return list(dict.fromkeys(requested or self.outputs))


def refuse_extensions(role: str, name: str, parameters: Mapping[str, object]) -> None:
    for parameter in _UNSUPPORTED_PARAMETERS:
        if parameter in parameters:
            raise RequestError(f"{role} {quoted(name)}: the parameter {parameter!r} is not supported")


def _check_name(role: str, name: str, known: Mapping[str, TensorSpec]) -> None:
    if name not in known:
        raise RequestError(f"the model has no {role} {quoted(name)}; it has {quoted(list(known))}")


def _spec(role: str, name: str, type_: object, datatype: str | None, shape: Sequence[object] | None) -> TensorSpec:
    if datatype is None:
        raise ValueError(f"{role} {name!r} is {type_}, for which the Open Inference Protocol has no datatype")
    sizes = None if shape is None else tuple(size if isinstance(size, int) else -1 for size in shape)
    return TensorSpec(name, datatype, sizes)
