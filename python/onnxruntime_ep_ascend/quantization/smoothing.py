"""Smoothing: each channel of an activation is multiplied by a number, and the weights that meet it are divided by it.

The product stays the same, but a few large channels no longer set the step for all the others.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np

from ..rewrite.constants import Array

_WIDEST_MULTIPLIER = 2.0**14  # float16 holds it and its inverse
_SHRINK_EXPONENT = 0.75  # of a norm's large gain; the rest is left so as not to coarsen the weight's step
_ORDINARY_SPREAD = 4  # of the weights' sizes from channel to channel
_LEAST_USEFUL_SPREAD = 1.25
_QUIETEST_CHANNEL = 1 / 8  # of the median: a channel that was silent in calibration may not be silent later


@dataclass(frozen=True)
class Smoothing:
    multipliers: Array | None
    importance: Array  # how much an error in each smoothed channel's weights matters
    mean: Array | None = None  # of the smoothed activation

    @cached_property
    def with_signs(self) -> "Smoothing":
        """The same with patternless signs, or a Hadamard transform would gather a token's mean into one value."""
        noise = np.frombuffer(hashlib.shake_128().digest(len(self.importance)), np.uint8)
        signs = np.where(noise & 1, -1, 1).astype(np.float32)
        multipliers = signs if self.multipliers is None else self.multipliers * signs
        return Smoothing(multipliers, self.importance, None if self.mean is None else self.mean * signs)


@dataclass
class Moments:
    """Sums over the tokens of calibration data, for each channel."""

    tokens: float
    total: Array
    squares: Array

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.tokens + other.tokens, self.total + other.total, self.squares + other.squares)


def typical(sizes: Array) -> float:
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0


def from_graph(weight_sizes: Array, channel_sizes: Array | None, model_input: bool) -> Smoothing:
    """Without data, channels that look large are shrunk. One that looks small is not raised: in language models the
    smallest gains belong to the largest values."""
    relative = weight_sizes / typical(weight_sizes)
    # Training answers a large channel with small weights.
    multipliers = np.minimum(relative * _ORDINARY_SPREAD, 1)
    if model_input and (relative.max() > _ORDINARY_SPREAD or multipliers.min() < 1):
        multipliers = relative  # raw features in different units, which only the weights tell
    if channel_sizes is not None:
        excess = np.maximum(channel_sizes / typical(channel_sizes), 1)
        multipliers = np.where(excess > 1, np.minimum(multipliers, excess**-_SHRINK_EXPONENT), multipliers)
    useful = multipliers.max() > _LEAST_USEFUL_SPREAD * multipliers.min()
    return Smoothing(_storable(multipliers) if useful else None, np.ones(len(multipliers), np.float32))


def from_data(weight_sizes: Array, moments: Moments) -> Smoothing:
    """SmoothQuant with a strength of one half, on root mean squares: they settle far sooner than maxima."""
    contributions = np.sqrt(moments.squares / moments.tokens) * weight_sizes
    contributions = np.maximum(contributions, _QUIETEST_CHANNEL * typical(contributions))
    multipliers = weight_sizes / np.sqrt(contributions)
    multipliers = _storable(multipliers / typical(multipliers))
    importance = (contributions / contributions.max()).astype(np.float32)
    return Smoothing(multipliers, importance, (moments.total / moments.tokens * multipliers).astype(np.float32))


def _storable(multipliers: Array) -> Array:
    """Values that both 16-bit types hold exactly, as a chip's smooth_scales must be."""
    bounded: Array = np.clip(multipliers, 1 / _WIDEST_MULTIPLIER, _WIDEST_MULTIPLIER)
    return bounded.astype(ml_dtypes.bfloat16).astype(np.float32)
