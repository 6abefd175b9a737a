"""One of the two models of a comparison, on the engine that can run it."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort

from ..engines import open_session, session_options
from ..feeds import Array, Feeds, conform_feeds, describe_inputs
from ..rewrite.cleanup import clean_up
from ..rewrite.files import ModelSource, load_model
from ..rewrite.graphs import DOMAIN
from ..running import run
from ..staging import loadable

STOCK, PROVIDER = "stock ONNX Runtime, unoptimized", "the Ascend provider"


class Side:
    def __init__(self, source: ModelSource, label: str, device: str, fuse: bool = False) -> None:
        self.model = load_model(source)
        self.inputs = describe_inputs(self.model)
        self._path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        self._label = self._path or label
        if fuse:
            from ..fusion import fuse_model

            fuse_model(self.model)
            self._path = None
        self._device = device if DOMAIN in self.model.opset_imports else None
        self.engine = STOCK if self._device is None else PROVIDER

    def runner(self, edited: bool = False) -> Callable[..., dict[str, Array]]:
        """Opens the model as it now is. The result takes a sample, and arrays for the inputs that were added."""
        with self._named_errors():
            if edited:
                clean_up(self.model)
            return partial(self._run, self._open(None if edited else self._path))

    def _open(self, path: str | None) -> ort.InferenceSession:
        options = session_options(0, optimized=self._device is not None, spinning=False)
        with ExitStack() as cleanup:
            return open_session(path or loadable(self.model, cleanup), options, self._device)

    def _run(self, session: ort.InferenceSession, sample: Feeds, more: Feeds | None = None) -> dict[str, Array]:
        with self._named_errors():
            results = run(session, conform_feeds(sample, self.inputs, "the sample") | (more or {}))
        return {output.name: _as_array(result) for output, result in zip(session.get_outputs(), results, strict=True)}

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, RuntimeError) as error:
            kind = next(kind for kind in (ValueError, TypeError, RuntimeError) if isinstance(error, kind))
            raise kind(f"{self._label}: {error}") from None


def _as_array(result: Any) -> Array:
    """A sequence or map counts as its values in a row."""
    if isinstance(result, dict):
        return np.asarray(list(result.values()))
    if isinstance(result, list):
        return np.concatenate([_as_array(item).reshape(-1) for item in result] or [np.empty(0)])
    return np.empty(0) if result is None else np.asarray(result)
