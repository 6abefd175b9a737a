"""`run`: `session.run` for the types that NumPy has only through ml_dtypes."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import ml_dtypes
import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from .errors import ORT_ERRORS, explained


class _Format(NamedTuple):
    dtype: np.dtype[Any]
    onnx_type: int
    bits: int


_FORMATS = {
    f"tensor({ort_name})": _Format(np.dtype(scalar), onnx_type, bits)
    for ort_name, scalar, onnx_type, bits in [
        ("bfloat16", ml_dtypes.bfloat16, 16, 16),
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn, 17, 8),
        ("float8e4m3fnuz", ml_dtypes.float8_e4m3fnuz, 18, 8),
        ("float8e5m2", ml_dtypes.float8_e5m2, 19, 8),
        ("float8e5m2fnuz", ml_dtypes.float8_e5m2fnuz, 20, 8),
        ("uint4", ml_dtypes.uint4, 21, 4),
        ("int4", ml_dtypes.int4, 22, 4),
        ("float4e2m1", ml_dtypes.float4_e2m1fn, 23, 4),
        ("float8e8m0", ml_dtypes.float8_e8m0fnu, 24, 8),
    ]
}


class _Signature(NamedTuple):
    """A session's inputs and outputs of those formats."""

    inputs: dict[str, _Format]
    outputs: dict[str, _Format]


_signatures: WeakKeyDictionary[ort.InferenceSession, _Signature] = WeakKeyDictionary()


def run(
    session: ort.InferenceSession,
    feeds: Mapping[str, Any],
    output_names: Sequence[str] | None = None,
    run_options: ort.RunOptions | None = None,
) -> list[Any]:
    """`session.run(None, feeds)` that also takes and returns bfloat16, FP8, FP4, E8M0 and 4-bit integer arrays.

    Raises:
        TypeError, ValueError: A feed has the wrong type, shape or values.
    """
    inputs, outputs = _signature(session)
    values = {name: _wrap(name, feed, inputs[name]) if name in inputs else feed for name, feed in feeds.items()}
    try:
        if not outputs:
            return list(session.run(output_names, values, run_options))
        values = {name: _as_ort_value(value) for name, value in values.items()}
        results = session.run_with_ort_values(output_names, values, run_options)
    except ORT_ERRORS as error:
        raise _wrong_feed(session, feeds) or explained(error, loading=False) from None
    return [_unwrap(result) for result in results]


def _signature(session: ort.InferenceSession) -> _Signature:
    if (signature := _signatures.get(session)) is None:
        sides = [*session.get_inputs(), *session.get_overridable_initializers()], session.get_outputs()
        signature = _Signature(
            *({arg.name: _FORMATS[arg.type] for arg in side if arg.type in _FORMATS} for side in sides)
        )
        _signatures[session] = signature
    return signature


def _wrong_feed(session: ort.InferenceSession, feeds: Mapping[str, Any]) -> TypeError | None:
    """ONNX Runtime does not say which feed has the wrong type."""
    spellings = {"tensor(float)": "float32", "tensor(double)": "float64"}
    for declared in session.get_inputs():
        feed = feeds.get(declared.name)
        if declared.type in _FORMATS or declared.type == "tensor(string)" or not isinstance(feed, np.ndarray):
            continue
        expected = spellings.get(declared.type, declared.type.removeprefix("tensor(").removesuffix(")"))
        if declared.type.startswith("tensor") and feed.dtype.name != expected:
            return _wrong_type(declared.name, feed, expected)
    return None


def _wrong_type(name: str, feed: NDArray[Any], expected: object) -> TypeError:
    return TypeError(f"input {name!r} is {feed.dtype}; expected {expected}")


def _as_ort_value(feed: Any) -> ort.OrtValue:
    return feed if isinstance(feed, ort.OrtValue) else ort.OrtValue.ortvalue_from_numpy(np.asarray(feed, order="C"))


def _wrap(name: str, feed: Any, form: _Format) -> ort.OrtValue:
    if isinstance(feed, ort.OrtValue):
        return feed
    array = np.asarray(feed, order="C")
    if array.dtype != form.dtype:
        raise _wrong_type(name, array, form.dtype)
    carrier = array.view(np.uint16 if form.bits == 16 else np.uint8)
    if form.bits == 4:
        # ONNX Runtime takes the tensor's shape from the array, and reads two codes from each of its first bytes.
        codes, carrier = array.view(np.uint8).reshape(-1), np.zeros(array.shape, np.uint8)
        packed = carrier.reshape(-1)
        packed[: (codes.size + 1) // 2] = codes[0::2] & 15
        packed[: codes.size // 2] |= codes[1::2] << 4
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(carrier, form.onnx_type)


def _unwrap(value: ort.OrtValue) -> NDArray[Any]:
    form = _FORMATS.get(value.data_type())
    if form is None:
        return np.array(value.numpy())  # a copy, since an output can be a view of a temporary input
    count = math.prod(value.shape())
    data = np.empty((count * form.bits + 7) // 8, np.uint8)
    if count:
        ctypes.memmove(data.ctypes.data, value.data_ptr(), data.size)
    if form.bits == 4:
        data = np.stack([data & 15, data >> 4], axis=-1).reshape(-1)[:count]
    return data.view(form.dtype).reshape(value.shape())
