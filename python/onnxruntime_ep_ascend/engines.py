"""A session on either side of a comparison: stock ONNX Runtime, or the provider on a device."""

import os

import onnxruntime as ort

from .errors import ORT_ERRORS, explained

_ONLY_FATAL = 4


def session_options(threads: int, *, optimized: bool = True, spinning: bool = True) -> ort.SessionOptions:
    """ONNX Runtime's defaults, with `threads` threads (0: one for each core) and without its log.

    Its optimizer changes the results of some quantized graphs, so a reference is not `optimized`. Sessions that take
    turns with other work should not be `spinning`.
    """
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _ONLY_FATAL
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if not spinning:
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def open_session(
    model: str | os.PathLike[str] | bytes, options: ort.SessionOptions, device: str | None
) -> ort.InferenceSession:
    """On the provider's `device`, or on stock ONNX Runtime if that is None."""
    if device is not None:
        from .session import create_session  # only now, so that a footprint counts it on our side alone

        return create_session(model, options, device)
    try:
        return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=0)
    except ORT_ERRORS as error:
        raise ValueError(f"stock ONNX Runtime does not load it: {explained(error, loading=True)}") from None
