"""`create_session`: an ONNX Runtime session that runs a model's quantized parts on our provider."""

import ctypes
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import onnxruntime as ort

from . import get_ep_name
from .errors import ORT_ERRORS, explained
from .profiling import record_groups
from .provider import CPU_PROVIDER, attach, config_entry, copy_of, select_device
from .staging import Loadable, Model, check_data_files, stage, stage_with_types

_OPTIMIZED_DATA_FILE = "session.optimized_model_external_initializers_file_name"


def create_session(
    model: Model,
    sess_options: ort.SessionOptions | None = None,
    device: str = "auto",
    *,
    strict: bool = False,
    fuse: bool = True,
) -> ort.InferenceSession:
    """Fuses the model in memory and opens it on the Ascend provider.

    Args:
        model: A path, an `onnx.ModelProto` or a serialized model. It is never changed.
        sess_options: As for `onnxruntime.InferenceSession`. They can be used again.
        device: `cpu`, `npu`, `npu:N`, or `auto` for the first NPU if there is one and else the CPU.
        strict: On an NPU, refuse a node that would have to run on the CPU.
        fuse: False opens the model as it is. So is one opened that already uses the `ascend.quant` domain.

    Raises:
        ValueError, TypeError, OSError: The model or an argument is wrong.
        RuntimeError: The device is missing or failed, or ONNX Runtime is too old.
    """
    if not isinstance(sess_options, ort.SessionOptions | None):
        raise TypeError(f"sess_options must be onnxruntime.SessionOptions, not {type(sess_options).__name__}")
    device = select_device(device)
    settings = {"strict": str(int(strict))}
    if device != "cpu":
        settings["report"] = uuid.uuid4().hex  # the name under which `placement` asks for this session
    with ExitStack() as cleanup:
        try:
            session = _open(stage(model, fuse, cleanup), sess_options, device, settings)
        except (ValueError, RuntimeError) as error:
            if "External initializer" in str(error) or "filesystem error" in str(error):
                check_data_files(model)
            if "type inference failed" not in str(error):
                raise
            session = _open(stage_with_types(model, cleanup), sess_options, device, settings)
    _return_freed_memory()
    return session


def _open(
    source: Loadable, given: ort.SessionOptions | None, device: str, settings: Mapping[str, str]
) -> ort.InferenceSession:
    """Works on a copy of the user's options, unless they hold what a copy would lose."""
    if given is None:
        return _open_with(source, ort.SessionOptions(), device, settings)
    if given.has_providers():
        return _open_with(source, given, device, settings)
    try:
        options = copy_of(given)
        if options.optimized_model_filepath:
            _save_optimized(source, copy_of(given), settings)
            options.optimized_model_filepath = ""
        return _open_with(source, options, device, settings)
    except ValueError as error:
        # Nothing else shows that the options hold a custom-op library.
        if "is not a registered function/op" not in str(error) or "ascend.quant:" in str(error):
            raise
        return _open_with(source, given, device, settings)


def _save_optimized(source: Loadable, options: ort.SessionOptions, settings: Mapping[str, str]) -> None:
    """ONNX Runtime cannot save compiled groups, so a session without any writes the file."""
    options.enable_profiling = False
    if isinstance(source, str) and not config_entry(options, _OPTIMIZED_DATA_FILE) and _has_data_file(source):
        options.add_session_config_entry(_OPTIMIZED_DATA_FILE, f"{Path(options.optimized_model_filepath).name}.data")
    _open_with(source, options, "cpu", {**settings, "compile": "0"})


def _has_data_file(path: str) -> bool:
    return Path(f"{path}.data").exists()


def _open_with(
    source: Loadable, options: ort.SessionOptions, device: str, settings: Mapping[str, str]
) -> ort.InferenceSession:
    attach(options, device, settings)
    record_groups(options)
    try:
        # With its fallback, ONNX Runtime answers an error by printing it and carrying on without us.
        session = ort.InferenceSession(source, options, enable_fallback=0)
    except ORT_ERRORS as error:
        raise explained(error, loading=True) from None
    session._model_bytes = None  # else it keeps them for that fallback

    providers = session.get_providers()
    if get_ep_name() not in providers[: providers.index(CPU_PROVIDER)]:
        raise ValueError(f"sess_options choose {', '.join(providers)}, which leaves no node to {get_ep_name()}")
    return session


def _return_freed_memory() -> None:
    """The weights were freed once packed, but glibc keeps freed blocks resident until it is asked."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
