"""Registers the plugin with ONNX Runtime and adds it to a session's options."""

import re
import threading
from collections.abc import Mapping

import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as ort_core

from . import get_ep_name, get_library_path

OLDEST_RELEASE = (1, 24)
CPU_PROVIDER = "CPUExecutionProvider"

_OPTION_PREFIX = f"ep.{get_ep_name().lower()}."
# Not the provider's name, under which the program may yet register the library itself.
_REGISTRATION_NAME = "onnxruntime_ep_ascend.python"
_EMPTY_MODEL = b"\x08\x08\x3a\x00\x42\x02\x10\x0d"  # IR version 8, a graph without nodes, opset 13
_lock = threading.Lock()


def provider_devices() -> "dict[str, ort.OrtEpDevice]":
    """The plugin's devices by name: `cpu`, then `npu:N` for each NPU.

    The library is registered on first use and never unregistered, since sessions can outlive any exit hook.
    """
    if tuple(map(int, ort.__version__.split(".")[:2])) < OLDEST_RELEASE:
        oldest = ".".join(map(str, OLDEST_RELEASE))
        raise RuntimeError(
            f"onnxruntime-ep-ascend needs onnxruntime {oldest} or later, and {ort.__version__} is installed: "
            "run `pip install --upgrade onnxruntime`"
        )
    with _lock:
        if not _listed_devices():
            ort.register_execution_provider_library(_REGISTRATION_NAME, get_library_path())
        return _listed_devices()


def _listed_devices() -> "dict[str, ort.OrtEpDevice]":
    return {device.ep_options["device"]: device for device in ort.get_ep_devices() if device.ep_name == get_ep_name()}


def select_device(device: str) -> str:
    """The name of the device that `auto`, `cpu`, `npu` or `npu:N` stands for."""
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|npu(:[0-9]+)?", device):
        raise ValueError(f"device is {device!r}; expected auto, cpu, npu or npu:N")
    devices = provider_devices()
    npus = [name for name in devices if name != "cpu"]
    if device in devices:
        return device
    if device in ("auto", "npu") and npus:
        return npus[0]
    if device == "auto":
        return "cpu"
    reason = f"the NPUs here are {', '.join(npus)}" if npus else devices["cpu"].ep_metadata["no_npu"]
    raise RuntimeError(f"device {device} is not available: {reason}")


def config_entry(options: ort.SessionOptions, key: str) -> str | None:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return None


def provider_option(options: ort.SessionOptions, key: str) -> str | None:
    return config_entry(options, _OPTION_PREFIX + key)


def copy_of(options: ort.SessionOptions) -> ort.SessionOptions:
    """All of the options but their providers and custom-op libraries.

    Only a session can copy options. This one is never initialized, so it reads no initializer and writes no model.
    """
    with _lock:
        profiling, options.enable_profiling = options.enable_profiling, False  # or it would leave a profile behind
        try:
            copy = ort_core.InferenceSession(options, _EMPTY_MODEL, False, False).session_options
        finally:
            options.enable_profiling = profiling
    copy.enable_profiling = profiling
    return copy


def attach(options: ort.SessionOptions, device: str, settings: Mapping[str, str]) -> None:
    """Adds the provider on a device that `select_device` named, unless the options already have it."""
    if options.has_providers() and provider_option(options, "attached"):
        for key, wanted in {"device": device, "strict": settings["strict"]}.items():
            if (present := provider_option(options, key) or "0") != wanted:
                raise ValueError(f"sess_options already hold the provider with {key}={present}: use new options")
        return

    settings = {"threads": str(options.intra_op_num_threads), **settings}
    changes = {key: value for key, value in settings.items() if provider_option(options, key) != value}
    options.add_provider_for_devices([provider_devices()[device]], changes)
    # Left implicit, the CPU provider makes ONNX Runtime warn that some nodes are not on the preferred provider.
    if config_entry(options, "session.disable_cpu_ep_fallback") != "1":
        options.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == CPU_PROVIDER][:1], {})
