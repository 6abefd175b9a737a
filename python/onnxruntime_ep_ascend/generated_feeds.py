"""Inputs that are generated so that real models accept them.

A graph does not say what its inputs mean, so generation goes by the names that exporters use and by the nodes that
read each input.
"""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Mapping, Sequence

import numpy as np
import numpy.typing as npt

from .feeds import Feeds, Input, listed

DEFAULT_LENGTH = 16
MAX_GENERATED_ELEMENTS = 1 << 30
# Dimensions for which a sequence length is no valid size: images, Whisper's 30 seconds, one second of raw audio.
_CUSTOMARY_SHAPES = {"pixel_values": (1, 3, 224, 224), "input_features": (1, 80, 3000), "input_values": (1, 16000)}
_CUSTOMARY_DIMS = {"num_channels": 3, "channels": 3, "height": 224, "width": 224}
_TOKEN_IDS_WITHOUT_TABLE = 100


def generate_feeds(
    inputs: Sequence[Input],
    dims: Mapping[str, int] | None = None,
    *,
    batch: int = 1,
    length: int = DEFAULT_LENGTH,
    seed: int = 0,
) -> Feeds:
    """Seeded values for `inputs`. `dims` sets dynamic dimensions by name; `batch` and `length` fill in the others."""
    sizes = _Sizes(inputs, dims or {}, batch, length)
    shapes = [sizes.shape(item) for item in inputs]
    elements = sum(math.prod(shape) for shape in shapes)
    if elements > MAX_GENERATED_ELEMENTS:
        raise ValueError(f"the inputs would hold {elements:,} values; at most {MAX_GENERATED_ELEMENTS:,} are generated")
    feeds = {}
    for item, shape in zip(inputs, shapes, strict=True):
        random = np.random.default_rng([seed, zlib.crc32(item.name.encode())])
        feeds[item.name] = np.asarray(_values(item, shape, sizes, random)).astype(item.dtype, order="C")
    return feeds


def _is_cache(item: Input) -> bool:
    return bool(re.search("past|cache", item.name.lower())) and len(item.shape or ()) >= 3


def _terms(dim: str) -> list[str]:
    return [term.strip() for term in dim.split("+")]


class _Sizes:
    """One size for each dynamic dimension, consistent between the tokens, their mask and the cache."""

    def __init__(self, inputs: Sequence[Input], given: Mapping[str, int], batch: int, length: int) -> None:
        dynamic = [
            (item, axis, dim) for item in inputs for axis, dim in enumerate(item.shape or ()) if isinstance(dim, str)
        ]
        names = dict.fromkeys(term for _, _, dim in dynamic for term in (dim, *_terms(dim)) if not term.isdecimal())
        for name, size in given.items():
            if name not in names:
                raise ValueError(f"the model has no dynamic dimension {name!r}; it has {listed(names)}")
            if size < 0:
                raise ValueError(f"dimension {name!r} cannot be {size}")
        self._sizes = dict(given)

        tokens = next((item for item in reversed(inputs) if item.name.endswith(("input_ids", "inputs_embeds"))), None)
        token_dims = (*(tokens.shape or ()), "", "") if tokens else ("", "")
        self._batch, self.tokens = self._chosen(token_dims[0], batch), self._chosen(token_dims[1], length)
        self._length = length if isinstance(token_dims[1], int) else self.tokens

        # A decoder that takes any number of tokens starts with an empty cache; one that takes a single token cannot.
        cached = [item.shape[-2] for item in inputs if item.shape and _is_cache(item) and "encoder" not in item.name]
        self.past = self._chosen(cached[0], length if token_dims[1] == 1 else 0) if cached else 0
        for dim in cached:
            if isinstance(dim, str):
                self._sizes.setdefault(dim, self.past)

        # Masks come last: they often share a name with the tokens, and then have their size.
        for item, axis, dim in sorted(dynamic, key=lambda entry: "mask" in entry[0].name):
            if "+" not in dim:
                self._sizes.setdefault(dim, self._default(item, axis, dim))

    def shape(self, item: Input) -> tuple[int, ...]:
        if item.shape is None:
            raise ValueError(f"input {item.name!r} has no declared shape: give the inputs in an .npz file")
        return tuple(
            dim if isinstance(dim, int) else self._size(item, axis, dim) for axis, dim in enumerate(item.shape)
        )

    def _chosen(self, dim: int | str, default: int) -> int:
        return dim if isinstance(dim, int) else self._sizes.get(dim, default)

    def _size(self, item: Input, axis: int, dim: str) -> int:
        if dim in self._sizes:
            return self._sizes[dim]
        if self._spans_cache(item, axis):  # exporters write "past_sequence_length + 1" for any number of tokens
            return self.past + self.tokens
        return sum(int(term) if term.isdecimal() else self._sizes.get(term, self._length) for term in _terms(dim))

    @staticmethod
    def _spans_cache(item: Input, axis: int) -> bool:
        return "attention_mask" in item.name and "encoder" not in item.name and 0 < axis == len(item.shape or ()) - 1

    def _default(self, item: Input, axis: int, dim: str) -> int:
        rank, lowered = len(item.shape or ()), dim.lower()
        is_length = bool(re.search("seq|len|token|time", lowered))
        if "batch" in lowered or (axis == 0 and not is_length):
            return self._batch
        if "total" in lowered or (self._spans_cache(item, axis) and self.past):
            return self.past + self.tokens
        if lowered in _CUSTOMARY_DIMS:
            return _CUSTOMARY_DIMS[lowered]
        is_image = rank == 4 and item.dtype.kind == "f" and not is_length and "mask" not in item.name
        customary = _CUSTOMARY_SHAPES.get("pixel_values" if is_image and not _is_cache(item) else item.name, ())
        if len(customary) == rank:
            return customary[axis]
        return self.tokens if self._spans_cache(item, axis) else self._length


def _values(item: Input, shape: tuple[int, ...], sizes: _Sizes, random: np.random.Generator) -> npt.ArrayLike:
    name, kind = item.name.lower(), item.dtype.kind
    if kind == "O":
        return np.full(shape, "text")
    if "use_cache" in name:
        return np.full(shape, sizes.past > 0)
    if "mask" in name:
        # A float mask of more than two axes is added to the scores; the others mark the tokens to keep.
        return np.zeros(shape) if kind not in "biu" and len(shape) > 2 else np.ones(shape)
    if kind == "b":
        return random.integers(0, 2, shape)
    if kind in "iu":
        return _integers(item, shape, sizes, random)
    if re.search("speed|scale|temperature", name):
        return np.ones(shape)
    return random.standard_normal(shape, dtype=np.float32)


def _integers(item: Input, shape: tuple[int, ...], sizes: _Sizes, random: np.random.Generator) -> npt.ArrayLike:
    name = item.name.lower()
    if "position" in name and shape:
        return np.broadcast_to(np.arange(sizes.past, sizes.past + shape[-1]), shape)
    if re.search("token_type|segment", name):
        return np.zeros(shape)
    if item.table_size:
        return random.integers(0, min(item.table_size, np.iinfo(item.dtype).max), shape)
    if len(shape) <= 1 and "len" in name:
        return np.full(shape, sizes.past if "past" in name else sizes.past + sizes.tokens - (name == "seqlens_k"))
    if re.search("ids|token", name):
        return random.integers(0, _TOKEN_IDS_WITHOUT_TABLE, shape)
    if item.dtype.itemsize == 1:  # pixels or quantized activations
        limits = np.iinfo(item.dtype)
        return random.integers(limits.min, limits.max + 1, shape)
    return np.ones(shape)
