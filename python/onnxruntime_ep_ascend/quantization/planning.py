"""How each site is to be quantized, decided from the graph, its weights and any calibration statistics."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import reduce
from operator import add

import numpy as np
import onnx_ir as ir

from ..progress import Progress
from ..rewrite.constants import Array
from ..rewrite.emission import Quantized
from ..rewrite.graphs import type_name
from . import smoothing
from .channels import channel_sizes, is_model_input
from .recipes import Recipe, reusing
from .sites import Site, families
from .smoothing import Moments, Smoothing
from .weights import Encoded, row_chunks

_SMALLEST_VOCABULARY, _VOCABULARY_RATIO = 8192, 8  # no feed-forward layer is this much wider than its input
_OUTLIER_GAIN = 4  # times the median
_FLOAT16_PEAKS = 0.25, 65504 / 16  # leaves room for inputs unlike the calibration data


@dataclass(frozen=True)
class Statistics:
    """What calibration saw at one site."""

    moments: Moments
    output_peak: float

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(self.moments + other.moments, max(self.output_peak, other.output_peak))


@dataclass
class Plan:
    """It outlives a loaded model: the i-th plan belongs to the i-th site of every load."""

    recipes: list[Recipe]  # the present choice, then more precise ones. With none left, the product stays as it is.
    smoothing: Smoothing
    half_type: ir.DataType  # of the result, where a chip has no float32 one
    encodings: dict[Recipe, Encoded] = field(default_factory=dict)  # shared by the sites of one weight
    error: float | None = None
    remark: str = ""

    def smoothing_for(self, recipe: Recipe) -> Smoothing:
        return self.smoothing.with_signs if recipe.rotated else self.smoothing

    def move_up(self, reason: str) -> None:
        del self.recipes[0]
        self.error, self.remark = None, reason


def make_plans(
    sites: list[Site], ladder: tuple[Recipe, ...], statistics: dict[int, Statistics], progress: Progress
) -> list[Plan]:
    plans: dict[int, Plan] = {}
    encodings: dict[Hashable, dict[Recipe, Encoded]] = {}
    for family in families(sites):
        progress("Choosing formats", len(plans), len(sites))
        members = [sites[index] for index in family]
        seen = [statistics[index].moments for index in family if index in statistics]
        shared = _smoothing(members, reduce(add, seen) if seen else None)
        for index, site in zip(family, members, strict=True):
            half_type = _half_type(site, statistics.get(index))
            plans[index] = Plan(list(ladder), shared, half_type, encodings.setdefault(site.weight_key, {}))
            _adapt_recipes(site, plans[index])
    return [plans[index] for index in range(len(sites))]


def _smoothing(family: list[Site], moments: Moments | None) -> Smoothing:
    distinct = {site.weight_key: site for site in family}.values()
    squares = sum(np.square(rows, dtype=np.float64).sum(0) for site in distinct for rows in row_chunks(site.matrix()))
    weight_sizes: Array = np.sqrt(squares)
    if moments is not None:
        return smoothing.from_data(weight_sizes, moments)
    known = [sizes for site in family if (sizes := channel_sizes(site.x, site.k)) is not None]
    model_input = all(is_model_input(site.x) for site in family)
    return smoothing.from_graph(weight_sizes, np.max(known, axis=0) if known else None, model_input)


def _adapt_recipes(site: Site, plan: Plan) -> None:
    plan.recipes = [recipe for recipe in plan.recipes if not recipe.rotated or recipe.hadamard_size_for(site.k)]
    int8 = [recipe for recipe in plan.recipes if recipe.weight == "int8"]
    if isinstance(site.weight, Quantized):
        unrotated = next(recipe for recipe in int8 if not recipe.rotated)
        plan.recipes = [reusing(type_name(site.weight.codes), site.weight.group, unrotated), *int8]
    elif (gains := _vocabulary_gains(site)) is not None:
        # Logits are small differences of large sums. Narrow float activations never resolve them; after a norm with
        # outliers, neither do int4 weights nor one scale for a whole token.
        if gains.max() > _OUTLIER_GAIN * smoothing.typical(gains):
            enough = [recipe for recipe in int8 if recipe.group or recipe.rotated or recipe.activation_residual]
        else:
            enough = [recipe for recipe in plan.recipes if recipe.activation == "int8"]
        if enough != plan.recipes:
            plan.recipes, plan.remark = enough, "more precise, as it projects onto a vocabulary"


def _vocabulary_gains(site: Site) -> Array | None:
    """The sizes of the channels, if the site turns a norm's output into a language model's logits."""
    wide = site.shape[-2] >= max(_SMALLEST_VOCABULARY, _VOCABULARY_RATIO * site.k)
    return channel_sizes(site.x, site.k) if wide else None


def _half_type(site: Site, statistics: Statistics | None) -> ir.DataType:
    """float16 where the result is known to fit it, for bfloat16 is 8 times as coarse."""
    if statistics is None:
        fits = _vocabulary_gains(site) is not None
    else:
        fits = _FLOAT16_PEAKS[0] <= statistics.output_peak <= _FLOAT16_PEAKS[1]
    return ir.DataType.FLOAT16 if fits or site.product.out_type == ir.DataType.FLOAT16 else ir.DataType.BFLOAT16
