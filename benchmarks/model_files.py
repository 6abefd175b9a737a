"""The files that the model benchmark runs, made on first use and kept beside the exported models."""

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import onnxruntime as ort

import models
import onnxruntime_ep_ascend as oea
from models.tokens import token_ids

from .results import note

_TEXT_SHAPES = ("1x16", "1x128", "8x128", "1x512")
_TEXT = (
    "The ferry left the harbour an hour late, because fog had settled over the bay during the night. Most passengers "
    "stayed inside and drank coffee, while a few stood on deck and watched the lighthouse fade behind them."
)
PROMPT, DECODING = "1x256", "1x1+256"


@dataclass(frozen=True)
class Subject:
    """A model in one form. Shapes read batch x tokens + cached tokens."""

    model: str
    kind: str
    variant: str  # of the file that the peers run
    shapes: tuple[str, ...] = _TEXT_SHAPES
    scheme: str | None = None  # we run the peers' file fused, or with this, what `quantize` makes of the float file

    def stock_file(self) -> Path:
        return models.path(self.model, self.variant)

    def optimized_file(self) -> Path:
        """The stock file after ONNX Runtime's transformer optimizer."""
        return _made(f"optimized-{ort.__version__}", self.stock_file().name, partial(_optimize, self))

    def our_file(self) -> Path:
        if self.scheme:
            make = partial(oea.quantize, models.path(self.model), scheme=self.scheme)
        else:
            make = partial(oea.fuse, self.stock_file())
        return _made(_our_folder(), f"{self.model}-{self.kind}.onnx", make)


SUBJECTS = [
    Subject("minilm", "dynamic", "hub-int8"),
    *(Subject("minilm", kind, kind) for kind in ("static", "static-default", "int4")),
    *(Subject("bert", kind, kind) for kind in ("dynamic", "static", "static-default", "int4")),
    *(Subject("vit", kind, kind, ("1x197", "8x197")) for kind in ("dynamic", "static")),
    *(Subject(model, "w8a8", "dynamic", scheme="w8a8") for model in ("minilm", "bert")),
    Subject("smollm2", "w4a8", "int4", (PROMPT, DECODING), scheme="w4a8"),
    Subject("distilbert", "dynamic", "dynamic"),
    Subject("whisper", "dynamic", "dynamic", ("1x1500",)),
]


def feeds_for(model: str, shape: str) -> dict:
    batch, length, *past = map(int, shape.replace("+", "x").split("x"))
    return models.feeds(model, batch, length, past=sum(past))


@cache
def natural_feeds(model: str) -> dict:
    """Real text where the model takes text: on random tokens, activations have outliers that no user meets."""
    if models.MODELS[model].kind not in ("encoder", "decoder"):
        return models.feeds(model)
    return models.token_feeds(model, token_ids(model, _TEXT)[None])


def _made(folder: str, name: str, make: Callable[[Path], object]) -> Path:
    path = models.cache.folder() / folder / name
    if not path.exists():
        note(f"Preparing {path}")
    return models.cache.built(path, make)


@cache
def _our_folder() -> str:
    """Named after the rewriter's source, so that a file is never timed after the code that wrote it has changed."""
    package = Path(oea.__file__).parent
    sources = sorted(
        path for part in ("rewrite", "layers", "fusion", "quantization") for path in (package / part).rglob("*.py")
    )
    name = f"rewritten-{hashlib.sha256(b''.join(map(Path.read_bytes, sources))).hexdigest()[:12]}"
    for stale in models.cache.folder().glob("rewritten-*"):
        if stale.name != name:
            shutil.rmtree(stale)
    return name


def _optimize(subject: Subject, destination: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    model_type = {"vit": "vit", "whisper": "bart", "smollm2": "gpt2"}.get(subject.model, "bert")
    optimize_model(str(subject.stock_file()), model_type, opt_level=0).save_model_to_file(str(destination))
