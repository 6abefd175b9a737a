"""The two things that calibration data tells: the sizes of each site's channels, and each site's error."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..progress import Progress
from ..rewrite.builder import Builder
from ..rewrite.constants import Array
from .forms import Emitter
from .planning import Plan, Statistics
from .probe import Probe, as_rows, reduced
from .samples import Reservoir, Sample
from .sites import Site, swap_last_axes
from .smoothing import Moments

_SHORTEST_CENTRED_ROW = 32


def gather_statistics(
    builder: Builder, sites: list[Site], samples: Iterable[Sample], kept: Reservoir, scratch: Path, progress: Progress
) -> dict[int, Statistics]:
    """Streams the samples through the source model, which is used up. Sites that never ran have no entry."""
    probe = Probe(builder)
    for index, site in enumerate(sites):
        if probe.reaches(site):
            with builder.at(site.product.node):
                x, y = as_rows(builder, site.x, site.k), _output_rows(builder, site, site.product.output)
                sums = [reduced(builder, op_type, x, 0) for op_type in ("ReduceSum", "ReduceSumSquare")]
                tokens = builder.op("Cast", builder.shared_op("Shape", x), to=int(ir.DataType.FLOAT))
                probe.watch(index, [*sums, tokens, reduced(builder, "ReduceMax", builder.op("Abs", y), 1)])
    probe.start(scratch)

    statistics: dict[int, Statistics] = {}
    for done, sample in enumerate(samples):
        progress("Calibrating", done, None)
        for index, (total, squares, shape, peaks) in probe.run(sample).items():
            if not np.isfinite(squares).all():
                raise ValueError(f"{sample[0]} makes the input of {sites[index].name!r} NaN or infinite")
            seen = Statistics(Moments(shape[0], total, squares), peaks.max())
            statistics[index] = statistics[index] + seen if index in statistics else seen
        kept.offer(sample)
    return statistics


def measure_errors(
    builder: Builder,
    emitter: Emitter,
    pending: dict[int, tuple[Site, Plan]],
    samples: Reservoir,
    scratch: Path,
    progress: Progress,
) -> None:
    """Sets each plan's error, by running its nodes beside the source model's own on the source model's activations."""
    probe = Probe(builder)
    for done, (index, (site, plan)) in enumerate(pending.items()):
        progress("Quantizing", done, len(pending))
        if probe.reaches(site) and (emitted := emitter.emit(site, plan)):
            with builder.at(site.product.node):
                exact, rough = (_output_rows(builder, site, value) for value in (site.product.output, emitted.result))
                compared = builder.op("Sub", rough, exact), exact
                sums = "ReduceSum", "ReduceSumSquare"
                probe.watch(index, [reduced(builder, op_type, rows, 1) for rows in compared for op_type in sums])
    probe.start(scratch)

    energies: dict[int, Array] = {}
    for done, sample in enumerate(samples):
        progress("Measuring errors", done, len(samples))
        for index, vectors in probe.run(sample).items():
            energies[index] = energies.get(index, 0) + _energies(pending[index][0].shape[-2], *vectors)
    for index, (noise, signal) in energies.items():
        error = math.sqrt(noise / signal) if signal else 0
        pending[index][1].error = error if math.isfinite(noise) else math.inf


def _output_rows(builder: Builder, site: Site, output: ir.Value) -> ir.Value:
    return as_rows(builder, swap_last_axes(builder, output) if site.mirrored else output, site.shape[-2])


def _energies(width: int, noise_sums: Array, noise: Array, signal_sums: Array, signal: Array) -> Array:
    """The noise and the signal in some tokens, each given as its sum and its sum of squares."""
    if width < _SHORTEST_CENTRED_ROW:
        return np.array([noise.sum(), signal.sum()])
    # A row's mean would hide the error in logits, and one huge token would hide that in all the others.
    varied = signal - signal_sums**2 / width
    live = varied > 1e-6 * signal  # below that, float32 sums leave only rounding
    ratios = np.maximum(noise - noise_sums**2 / width, 0)[live] / varied[live]
    return np.array([ratios.sum(), live.sum()])
