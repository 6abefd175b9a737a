"""`compare`: how far two models' outputs are apart, and the layers where the error enters."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy.typing as npt

from .._native import available_isas
from ..differences import Difference, difference, mismatch
from ..feeds import Array, Feeds, conform_feeds, load_feeds
from ..generated_feeds import generate_feeds
from ..progress import Progress, no_progress
from ..rewrite.files import ModelSource
from .sides import STOCK, Side
from .tracing import Layer, trace

Sample = str | os.PathLike[str] | Mapping[str, npt.ArrayLike]

DEFAULT_TOLERANCE = 0.01
# A last-bit difference tips a few values over to the next code. Quantizing a layer to int8 costs more than this.
FLIPPED_ROUNDINGS = 0.002
_SPREAD = 4  # how far apart two errors that both come from magnified roundings may be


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
    reference = Side(first, "the first model", device)
    candidate = Side(first if second is None else second, "the second model", device, fuse=second is None)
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
            report.layers = trace(reference, candidate, failing or [samples[errors.index(max(errors))]])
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


def _samples(
    first: Side, second: Side, inputs: Sample | Sequence[Sample], dims: Mapping[str, int] | None, runs: int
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
