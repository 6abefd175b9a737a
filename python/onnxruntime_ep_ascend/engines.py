"""A session on either side of a comparison: stock ONNX Runtime, or the provider on a device."""

import os

import onnxruntime as ort

import onnxruntime_ep_ascend as oea

from .errors import ORT_ERRORS, explained


def session_options(threads: int) -> ort.SessionOptions:
    """ONNX Runtime's defaults, with `threads` threads (0: one for each core) and without its log."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    return options


def open_session(
    model: str | os.PathLike[str] | bytes, options: ort.SessionOptions, device: str | None
) -> ort.InferenceSession:
    """On the provider's `device`, or on stock ONNX Runtime if that is None."""
    if device is not None:
        return oea.create_session(model, options, device)
    try:
        return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=0)
    except ORT_ERRORS as error:
        raise ValueError(f"stock ONNX Runtime does not load it: {explained(error, loading=True)}") from None
