"""`compare`: how far two models' outputs are apart, and the layers where the error enters."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir
import onnxruntime as ort

from ._native import available_isas
from .differences import Difference, difference, mismatch
from .engines import open_session, session_options
from .feeds import Array, Feeds, conform_feeds, describe_inputs, generate_feeds, load_feeds
from .rewrite.cleanup import clean_up, prepare
from .rewrite.files import ModelSource, Progress, load_model, no_progress
from .rewrite.graphs import DOMAIN, subgraphs
from .running import run
from .staging import loadable

Sample = str | os.PathLike[str] | Mapping[str, npt.ArrayLike]

DEFAULT_TOLERANCE = 0.01
# A last-bit difference tips a few values over to the next code. Quantizing a layer to int8 costs more than this.
FLIPPED_ROUNDINGS = 0.002
STOCK, PROVIDER = "stock ONNX Runtime, unoptimized", "the Ascend provider"

_SPREAD = 4  # how far apart two errors that both come from magnified roundings may be
_CUT = "/reference"
_TRACED_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE, ir.DataType.INT8, ir.DataType.UINT8)


@dataclass(frozen=True)
class Layer:
    """A value that both models compute, and the node of the second that makes it."""

    value: str
    node: str
    op_type: str
    own_error: float  # when the second model is given the first one's earlier values
    total_error: float


@dataclass
class Comparison:
    passed: bool
    tolerance: float
    samples: int
    engines: tuple[str, str]
    outputs: dict[str, Difference]  # of the sample on which each is worst
    layers: list[Layer] = field(default_factory=list)  # in running order
    only_rounding: bool = False  # no layer errs by itself, however far the outputs are apart
    notes: list[str] = field(default_factory=list)


def compare(
    first: ModelSource,
    second: ModelSource | None = None,
    inputs: Sample | Sequence[Sample] = (),
    *,
    dims: Mapping[str, int] | None = None,
    runs: int = 4,
    tolerance: float | None = None,
    layers: bool = True,
    device: str = "auto",
    progress: Progress = no_progress,
) -> Comparison:
    """Runs two models on the same inputs. One with our operators runs on the provider, any other on stock.

    Args:
        first: The reference.
        second: The model to judge. None stands for `first`, fused.
        inputs: Samples, each an .npz file or a mapping. Without any, `runs` samples are generated.
        dims: Sizes of dynamic dimensions, for generated samples.
        tolerance: The largest relative error of an output that passes. With None it is 0.01, and models whose layers
            differ only in rounding pass too: deep quantized models magnify a last-bit difference far past that.
        layers: Also compare the values inside the models, on the samples that fail or else on the worst.
    """
    if not (tolerance or 0) >= 0 or runs < 1:
        raise ValueError(f"tolerance is {tolerance} and runs is {runs}; expected at least 0 and at least 1")
    progress("Reading", 0, None)
    reference = _Side(first, "the first model", device)
    candidate = _Side(first if second is None else second, "the second model", device, fuse=second is None)
    samples = _samples(reference, candidate, inputs, dims, runs)

    progress("Running", 0, None)
    found = list(map(_differences, map(reference.runner(), samples), map(candidate.runner(), samples)))
    outputs = {name: max((one[name] for one in found), key=lambda item: item.relative_error) for name in found[0]}
    limit = DEFAULT_TOLERANCE if tolerance is None else tolerance
    comparable = all(item.problem is None for item in outputs.values())
    errors = [max((item.relative_error for item in one.values()), default=0) for one in found]
    passed = comparable and max(errors) <= limit
    report = Comparison(passed, limit, len(samples), (reference.engine, candidate.engine), outputs)

    if layers and max(errors) > 0:
        progress("Tracing the layers", 0, None)
        failing = [sample for sample, error in zip(samples, errors, strict=True) if error > limit]
        try:
            report.layers = _trace(reference, candidate, failing or [samples[errors.index(max(errors))]])
        except (ValueError, TypeError, RuntimeError) as error:  # equal names need not mean the same in two models
            report.notes.append(f"The layers could not be traced: {error}")
    traced = {layer.value: layer.total_error for layer in report.layers}
    unexplained = [
        name for name, item in outputs.items() if item.relative_error > max(limit, _SPREAD * traced.get(name, 0))
    ]
    if hidden := [name for name in unexplained if name in traced]:
        report.notes.append(
            f"The error of {', '.join(hidden)} mostly vanishes when the layers are read, so they do not explain it. "
            "It comes from how one side's runtime joins nodes or reuses memory."
        )
    report.only_rounding = (
        comparable
        and not unexplained
        and max((layer.own_error for layer in report.layers), default=math.inf) <= FLIPPED_ROUNDINGS
    )
    report.passed |= tolerance is None and report.only_rounding
    if STOCK in report.engines and available_isas()[-1] == "avx2":
        report.notes.append("This processor has no VNNI, so stock's own uint8 x int8 products can saturate.")
    return report


class _Side:
    def __init__(self, source: ModelSource, label: str, device: str, fuse: bool = False) -> None:
        self.model = load_model(source)
        self.inputs = describe_inputs(self.model)
        self._path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        self._label = self._path or label
        if fuse:
            from .fusion import fuse_model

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


def _samples(
    first: _Side, second: _Side, inputs: Sample | Sequence[Sample], dims: Mapping[str, int] | None, runs: int
) -> list[Feeds]:
    wanted = [*first.inputs, *(item for item in second.inputs if all(item.name != one.name for one in first.inputs))]
    given = [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else list(inputs)
    if not given:
        return [generate_feeds(wanted, dims, seed=seed) for seed in range(runs)]
    if dims:
        raise ValueError("dimensions are set only for generated inputs, and here inputs are given")
    return [
        conform_feeds(sample, wanted, f"sample {index}") if isinstance(sample, Mapping) else load_feeds(sample, wanted)
        for index, sample in enumerate(given)
    ]


def _differences(want: dict[str, Array], got: dict[str, Array]) -> dict[str, Difference]:
    if len(want) == len(got) and want.keys().isdisjoint(got):
        got = dict(zip(want, got.values(), strict=True))
    absent = mismatch("the second model has no such output")
    return {name: difference(array, got[name]) if name in got else absent for name, array in want.items()}


def _trace(first: _Side, second: _Side, samples: Sequence[Feeds]) -> list[Layer]:
    """Error that has entered spreads, and each later quantization magnifies it. So the second model is also run cut
    apart: every value that it shares with the first is replaced by the first one's, and each piece errs alone."""
    theirs, ours = _activations(first.model), _activations(second.model)
    shared = [name for name in ours if name in theirs]
    for side, values in [(first, theirs), (second, ours)]:
        side.model.graph.outputs.extend([values[name] for name in shared if not values[name].is_graph_output()])
    run_first, run_whole, run_cut = first.runner(edited=True), second.runner(edited=True), None

    own: dict[str, float] = {}
    total: dict[str, float] = {}
    for sample in samples:
        want, got = run_first(sample), run_whole(sample)
        if run_cut is None:
            shared = [name for name in shared if _outline(want[name]) == _outline(got[name])]
            for name in shared:
                _cut(second.model, ours[name], want[name])
            run_cut = second.runner(edited=True)
        _keep_worst(total, want, got, shared)
        del got
        _keep_worst(own, want, run_cut(sample, {name + _CUT: want[name] for name in shared}), shared)
    makers = {name: ours[name].producer() for name in shared}
    return [Layer(name, node.name or "", node.op_type, own[name], total[name]) for name, node in makers.items() if node]


def _outline(array: Array) -> tuple[object, ...]:
    return array.dtype, array.shape


def _cut(model: ir.Model, value: ir.Value, example: Array) -> None:
    """Makes the value's readers read a new input."""
    stand_in = ir.val(f"{value.name}{_CUT}", ir.DataType.from_numpy(example.dtype), [None] * example.ndim)
    if value.shape is not None and len(value.shape) == example.ndim:
        stand_in.shape = value.shape
    for node, slot in list(value.uses()):
        node.replace_input_with(slot, stand_in)
    model.graph.inputs.append(stand_in)


def _keep_worst(errors: dict[str, float], want: Feeds, got: Feeds, names: Sequence[str]) -> None:
    for name in names:
        errors[name] = max(errors.get(name, 0), difference(want[name], got[name]).relative_error)


def _activations(model: ir.Model) -> dict[str, ir.Value]:
    """The main graph's numeric values that depend on an input, in running order."""
    prepare(model)
    varying = {value for value in model.graph.inputs if not value.is_initializer()}
    found = {}
    for node in model.graph:
        if subgraphs(node) or not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
            tensors = (value for value in node.outputs if isinstance(value.type, ir.TensorType))
            found.update({value.name: value for value in tensors if value.name and value.dtype in _TRACED_TYPES})
    return found
