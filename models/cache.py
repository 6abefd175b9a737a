"""Where the model files live, and building the missing ones."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import stock
from .catalog import lookup

VARIANTS = ("float", *stock.QUANTIZERS, "hub-int8")


def folder() -> Path:
    return Path(os.environ.get("ORT_ASCEND_MODELS") or Path.home() / ".cache" / "ort-ascend" / "models")


def path(name: str, variant: str = "float") -> Path:
    """The file of one model in one variant. Only building a `float` file needs torch and transformers."""
    lookup(name)
    if variant not in VARIANTS:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(VARIANTS)}")
    return built(folder() / f"{name}-{variant}.onnx", partial(_build, name, variant))


def built(cached: Path, build: Callable[[Path], object]) -> Path:
    """The file, which `build` first writes if it is missing."""
    if not cached.exists():
        cached.parent.mkdir(parents=True, exist_ok=True)
        # An interrupted build must not leave a file that looks finished.
        with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
            unfinished = Path(scratch) / cached.name
            build(unfinished)
            unfinished.replace(cached)
    return cached


def _build(name: str, variant: str, destination: Path) -> None:
    if variant == "float":
        from .export import export

        export(name, destination)
    elif variant == "hub-int8":
        stock.download_int8(name, destination)
    else:
        stock.QUANTIZERS[variant](name, path(name), destination)
