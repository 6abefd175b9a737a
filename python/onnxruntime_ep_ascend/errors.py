"""ONNX Runtime's exceptions, which derive from Exception alone, as Python's own with one line that names the cause."""

import builtins
import re

from onnxruntime.capi import onnxruntime_pybind11_state as ort_core

ORT_ERRORS = (
    ort_core.Fail,
    ort_core.InvalidArgument,
    ort_core.InvalidGraph,
    ort_core.InvalidProtobuf,
    ort_core.NoSuchFile,
    ort_core.NotImplemented,
    ort_core.RuntimeException,
    ort_core.EPFail,
    RuntimeError,
)

# The library tags its errors. While a model loads, ONNX Runtime puts the node before the tag.
_OURS = re.compile(
    r"(?:Node \((?P<node>[^\n]*?)\) Op \((?P<op>\w+)\) )?"
    r"\[ascend\.quant (?P<kind>TypeError|ValueError|MemoryError|RuntimeError)\] (?P<cause>.*)",
    re.DOTALL,
)
_STATUS = re.compile(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ")
_WRONG_TYPE = ("Type Error:", "Unexpected input data type", "can't be converted to MLDataType")


def explained(error: Exception, *, loading: bool) -> Exception:
    """One of ORT_ERRORS as a built-in exception. A failure while `loading` is the model's fault."""
    message = _STATUS.sub("", str(error))
    if ours := _OURS.search(message):
        node = f"{ours['node'] or ours['op']}: " if ours["op"] else ""
        kind: type[Exception] = getattr(builtins, ours["kind"])
        return kind(node + ours["cause"].strip())
    message = " ".join(message.split())
    if any(sign in message for sign in _WRONG_TYPE):
        return TypeError(message)
    if isinstance(error, ort_core.NoSuchFile):
        return FileNotFoundError(message)
    return ValueError(message) if loading or isinstance(error, ort_core.InvalidArgument) else RuntimeError(message)
