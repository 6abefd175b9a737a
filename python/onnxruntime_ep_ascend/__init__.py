"""Quantized ONNX models on Ascend NPUs and tuned CPU kernels, as a plugin for stock ONNX Runtime."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

# Public names load on first use, so that a session on a fused file does not pay for the rewriter's imports.
# Each name is listed twice: here for type checkers, and below with its module.
if TYPE_CHECKING:
    from ._native import available_isas as available_isas
    from ._native import selected_isa as selected_isa
    from .benchmark import bench as bench
    from .comparison import compare as compare
    from .fusion import fuse as fuse
    from .fusion import inspect as inspect
    from .lowering import lower as lower
    from .numpy_ops import PackedWeight as PackedWeight
    from .numpy_ops import dynamic_quant as dynamic_quant
    from .numpy_ops import quant_matmul as quant_matmul
    from .placements import placement as placement
    from .profiling import end_profiling as end_profiling
    from .quantization.quantizer import quantize as quantize
    from .running import run as run
    from .session import create_session as create_session

_MODULE_OF: dict[str, str] = {
    "bench": "benchmark",
    "compare": "comparison",
    "lower": "lowering",
    "PackedWeight": "numpy_ops",
    "available_isas": "_native",
    "create_session": "session",
    "dynamic_quant": "numpy_ops",
    "end_profiling": "profiling",
    "fuse": "fusion",
    "inspect": "fusion",
    "quant_matmul": "numpy_ops",
    "placement": "placements",
    "quantize": "quantization.quantizer",
    "run": "running",
    "selected_isa": "_native",
}

__all__ = ["get_ep_name", "get_ep_names", "get_library_path"]
__all__ += _MODULE_OF

_LIBRARY = "libonnxruntime_ep_ascend.so"


def get_library_path() -> str:
    """The plugin library, for `register_execution_provider_library` or `register_custom_ops_library`."""
    # An editable install keeps the sources and the built files in two folders.
    for folder in __path__:
        if (library := Path(folder, _LIBRARY)).is_file():
            return str(library)
    raise FileNotFoundError(f"{_LIBRARY} is not built: install the package with pip")


def get_ep_name() -> str:
    """The execution provider's name."""
    return "AscendExecutionProvider"


def get_ep_names() -> list[str]:
    """The names of all execution providers in the library."""
    return [get_ep_name()]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
