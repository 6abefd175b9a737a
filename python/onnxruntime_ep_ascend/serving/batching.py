"""Joins requests along their first axis, and splits the outputs again."""

from collections.abc import Hashable, Sequence
from itertools import accumulate

import numpy as np

from ..feeds import Array, Feeds


def row_count(feeds: Feeds) -> int:
    """The size of the first axis; 0 if the inputs do not agree on one, so that the request cannot be joined."""
    sizes = {len(array) if array.ndim else 0 for array in feeds.values()}
    return sizes.pop() if len(sizes) == 1 else 0


def row_shapes(feeds: Feeds) -> Hashable:
    """Equal for requests that can be joined. Nothing is padded, since padding can change an answer."""
    return frozenset((name, array.shape[1:]) for name, array in feeds.items())


def join(requests: Sequence[Feeds]) -> Feeds:
    return {name: np.concatenate([feeds[name] for feeds in requests]) for name in requests[0]}


def split(outputs: Sequence[Array], rows: Sequence[int]) -> list[list[Array]]:
    """The outputs of each request, given how many rows each brought."""
    if any(array.shape[:1] != (sum(rows),) for array in outputs):
        raise ValueError("an output does not have one row for each input row")
    return [[array[end - count : end] for array in outputs] for count, end in zip(rows, accumulate(rows), strict=True)]
