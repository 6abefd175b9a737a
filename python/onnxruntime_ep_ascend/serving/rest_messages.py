"""Inference requests and responses over REST: JSON, which binary tensors may follow."""

import json
import math
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
import orjson
from starlette.responses import Response

from ..feeds import Array
from . import tensors
from .errors import RequestError, quoted
from .model import VERSION
from .signature import WireTensor, refuse_extensions

JSON_LENGTH_HEADER = "inference-header-content-length"

_JSON_NAMES = {dict: "an object", list: "a list", str: "a string", bool: "true or false", int: "a whole number"}
_Field = TypeVar("_Field")


class RestExchange:
    def __init__(self, body: bytes, json_length: str | None) -> None:
        self._body = memoryview(body)
        self._json_length = json_length
        self._id = ""
        self._binary_by_default = False
        self._binary: dict[str, bool] = {}

    def read(self) -> tuple[Iterator[WireTensor], list[str]]:
        end = self._end_of_json()
        message = _parse(self._body[:end])
        self._id = _field("the request", message, "id", str, "")
        parameters = _field("the request", message, "parameters", dict, {})
        self._binary_by_default = _field("the request", parameters, "binary_data_output", bool, False)
        for output in _field("the request", message, "outputs", list, []):
            name, parameters = _name_and_parameters("output", output)
            self._binary[name] = _field("an output", parameters, "binary_data", bool, self._binary_by_default)
        return _read_inputs(_field("the request", message, "inputs", list), self._body[end:]), list(self._binary)

    def write(self, model_name: str, outputs: dict[str, Array]) -> Response:
        entries, blocks = [], []
        for name, array in outputs.items():
            entry: dict[str, Any] = {"name": name, "datatype": tensors.DATATYPES[array.dtype], "shape": array.shape}
            if self._binary.get(name, self._binary_by_default):
                blocks.append(tensors.to_bytes(array))
                entry["parameters"] = {"binary_data_size": len(blocks[-1])}
            else:
                entry["data"] = _json_values(array)
            entries.append(entry)
        message = {"model_name": model_name, "model_version": VERSION, "id": self._id, "outputs": entries}
        text = orjson.dumps(message, option=orjson.OPT_SERIALIZE_NUMPY)
        if not blocks:
            return Response(text, media_type="application/json")
        headers = {JSON_LENGTH_HEADER: str(len(text))}
        return Response(b"".join([text, *blocks]), headers=headers, media_type="application/octet-stream")

    def _end_of_json(self) -> int:
        text, size = self._json_length, len(self._body)
        if text is None:
            return size
        if not (text.isdecimal() and len(text) < 20 and int(text) <= size):
            raise RequestError(f"{JSON_LENGTH_HEADER} is {quoted(text)}, but the body has {size} bytes")
        return int(text)


def _parse(text: memoryview) -> object:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        reason = str(error)
    try:
        # The slower parser takes a byte order mark, and the NaN and Infinity that Python clients write.
        return json.loads(bytes(text), parse_float=_finite_float)
    except (ValueError, RecursionError):
        raise RequestError(f"the request is not valid JSON: {reason}") from None


def _finite_float(text: str) -> float | str:
    """A number beyond float64 stays text, to be refused with its input's name instead of passing for infinity."""
    return float(text) if math.isfinite(float(text)) else text


def _field(owner: str, message: object, key: str, kind: type[_Field], default: _Field | None = None) -> _Field:
    if not isinstance(message, dict):
        raise RequestError(f"{owner} must be a JSON object")
    value = message.get(key)
    if value is None and default is not None:
        return default
    if type(value) is not kind:
        raise RequestError(f"{owner}: {key!r} must be {_JSON_NAMES[kind]}")
    if isinstance(value, str) and not value.isascii() and any("\ud800" <= char <= "\udfff" for char in value):
        raise RequestError(f"{owner}: {key!r} must be valid Unicode")
    return value


def _name_and_parameters(role: str, entry: object) -> tuple[str, dict[str, Any]]:
    name = _field(f"an {role}", entry, "name", str)
    parameters = _field(f"{role} {name[:120]!r}", entry, "parameters", dict, {})
    refuse_extensions(role, name, parameters)
    return name, parameters


def _read_inputs(entries: list[Any], binary: memoryview) -> Iterator[WireTensor]:
    for entry in entries:
        name, parameters = _name_and_parameters("input", entry)
        owner = f"input {name[:120]!r}"
        data: memoryview | list[Any]
        if "binary_data_size" in parameters and not entry.get("data"):
            size = _field(owner, parameters, "binary_data_size", int)
            if not 0 <= size <= len(binary):
                raise RequestError(f"{owner}: binary_data_size is {quoted(size)}, but {len(binary)} bytes are left")
            data, binary = binary[:size], binary[size:]
        else:
            data = _field(owner, entry, "data", list)
        yield WireTensor(name, entry.get("datatype"), entry.get("shape"), data)
    if binary:
        raise RequestError(f"the body ends with {len(binary)} bytes that belong to no input")


def _json_values(array: Array) -> Array | list[Any]:
    values = array.ravel()
    if values.dtype.kind == "O":
        return list(values)
    if not tensors.is_float(values.dtype):
        return values
    if values.dtype.itemsize < 4:
        values = values.astype(np.float32)
    if np.isfinite(values).all():
        return values
    # JSON has no such numbers, and null would not say which it was. These are protobuf's spellings; NumPy reads them.
    return [value if math.isfinite(value) else json.dumps(value) for value in values.tolist()]
