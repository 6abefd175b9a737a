"""Reads a model's opset imports without the onnx package, and without reading its graph."""

import io
from collections.abc import Iterator
from typing import BinaryIO

_OPSET_IMPORT, _DOMAIN, _VERSION = 8, 1, 2  # field numbers in ModelProto and OperatorSetIdProto
_VARINT, _SIZED = 0, 2  # protobuf's wire types: these two messages use no other
_MOST_FIELDS = 100_000  # a model has one for each function, opset and metadata entry
_LONGEST_DOMAIN = 4096


def is_ort_format(file: BinaryIO) -> bool:
    file.seek(4)
    return file.read(4) == b"ORTM"


def opset_imports(file: BinaryIO) -> dict[str, int]:
    """Versions by domain. Empty for anything but a whole model: a full read can tell better what is wrong."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    try:
        return dict(_opset(file, length) for field, length in _fields(file, size) if field == _OPSET_IMPORT)
    except ValueError:
        return {}


def _opset(file: BinaryIO, length: int) -> tuple[str, int]:
    domain, version = "", 0
    for field, value in _fields(file, file.tell() + length):
        if field == _DOMAIN:
            domain = file.read(min(value, _LONGEST_DOMAIN)).decode()
        elif field == _VERSION:
            version = value
    return domain, version


def _fields(file: BinaryIO, end: int) -> Iterator[tuple[int, int]]:
    """Each field's number with its integer value, or with its length and the file at its start."""
    for _ in range(_MOST_FIELDS):
        if file.tell() == end:
            return
        (field, wire_type), value = divmod(_varint(file), 8), _varint(file)
        after = file.tell() + (value if wire_type == _SIZED else 0)
        if field == 0 or wire_type not in (_VARINT, _SIZED) or after > end:
            break
        yield field, value
        file.seek(after)
    raise ValueError("not a protobuf message")


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("not a protobuf integer")
