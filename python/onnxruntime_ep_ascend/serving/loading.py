"""From files to models that are warm and, if batching is on, known to be safe to batch."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import onnxruntime as ort

from ..engines import open_session
from ..feeds import describe_inputs
from ..rewrite import files
from . import coupling, probe
from .model import ServedModel
from .runner import Runner, reason_of
from .settings import Settings
from .signature import Signature


def name_models(paths: Sequence[Path], names: Sequence[str]) -> dict[str, Path]:
    if names and len(names) != len(paths):
        raise ValueError(f"give --name once for each model, or not at all: {len(names)} names for {len(paths)} models")
    named: dict[str, Path] = {}
    for name, path in zip(names or [path.stem for path in paths], paths, strict=True):
        if name in ("", ".", "..") or "/" in name or not name.isprintable():
            raise ValueError(f"{name!r} cannot name a model in a URL: choose another name with --name")
        if name in named:
            raise ValueError(f"{named[name]} and {path} are both named {name!r}: give each its own --name")
        named[name] = path
    return named


def load_model(name: str, path: Path, settings: Settings) -> ServedModel:
    graph = files.load_model(path)
    session = _open_session(path, settings)
    try:
        inputs = describe_inputs(graph)
        signature = Signature(inputs, session.get_outputs())
    except ValueError as error:
        raise ValueError(f"{path} cannot be served: {error}") from error
    runner = Runner(session)

    if settings.max_batch > 1:
        try:
            coupling.check_graph(graph)
            probe.check_runs(runner.run, inputs, list(signature.outputs))
        except ValueError as error:
            raise ValueError(f"{path} can be served only without --max-batch: {error}") from error
    try:
        runner.warm_up(inputs)
    except Exception as error:  # the inputs are guessed, so the model may well run on real ones
        warnings.warn(f"{path} is not warmed up: it does not run on generated inputs: {reason_of(error)}", stacklevel=1)
    return ServedModel(name, signature, runner, settings)


def _open_session(path: Path, settings: Settings) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = settings.threads
    # Between runs the cores belong to the threads that read and write requests.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return open_session(path, options, None if settings.stock else settings.device)
