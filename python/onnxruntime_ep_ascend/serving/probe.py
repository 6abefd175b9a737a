"""Tries out, before any client does, whether joining requests changes their answers."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..feeds import Array, Feeds, Input
from ..generated_feeds import generate_feeds
from . import batching
from .runner import Run, reason_of
from .tensors import is_float

_ROWS = (1, 2)  # of the two requests: unequal, so that no fixed size passes for the batch axis
# Stock operators pick their kernel by size, so a row alone and in a batch may differ in rounding, which a later
# quantization magnifies. Another client's data, on the other hand, must not change a single bit.
_ROUNDING = 0.01


def check_runs(run: Run, inputs: Sequence[Input], output_names: Sequence[str]) -> None:
    """Raises ValueError, with the reason, unless each request gets its own answer whatever is beside it."""
    requests = _requests(inputs, seed=0)
    alone = [_run_rows(run, feeds, output_names) for feeds in requests]
    joined = batching.split(_run_rows(run, batching.join(requests), output_names), _ROWS)

    for place, stranger in enumerate(reversed(_requests(inputs, seed=len(_ROWS)))):
        for neighbour in _variations(stranger):
            pair = [neighbour, requests[1]] if place else [requests[0], neighbour]
            try:
                outputs = batching.split(run(batching.join(pair)), _ROWS)[place]
            except Exception:
                continue  # when serving, too, such a batch is given up and each request runs alone
            for name, before, after in zip(output_names, joined[place], outputs, strict=True):
                if not _identical(before, after):
                    raise ValueError(f"in a trial, one request's output {name!r} changed with the other's data")
        for name, single, batched in zip(output_names, alone[place], joined[place], strict=True):
            if not _close(single, batched):
                raise ValueError(f"in a trial, a request's output {name!r} changed when it joined a batch")


def _requests(inputs: Sequence[Input], seed: int) -> list[Feeds]:
    batch_axes = []
    for item in inputs:
        if not item.shape or not isinstance(axis := item.shape[0], str):
            raise ValueError(f"input {item.name!r} has no dynamic first axis to join requests along")
        batch_axes.append(axis)
    requests = [generate_feeds(inputs, dict.fromkeys(batch_axes, rows), seed=seed + rows) for rows in _ROWS]
    if not inputs or batching.row_shapes(requests[0]) != batching.row_shapes(requests[1]):
        raise ValueError("its inputs have no first axis that is only a batch axis")
    return requests


def _run_rows(run: Run, feeds: Feeds, output_names: Sequence[str]) -> Sequence[Array]:
    rows = batching.row_count(feeds)
    try:
        outputs = run(feeds)
    except Exception as error:
        raise ValueError(f"a trial run on a batch of {rows} failed: {reason_of(error)}") from error
    for name, array in zip(output_names, outputs, strict=True):
        if array.shape[:1] != (rows,):
            raise ValueError(f"output {name!r} has no leading batch axis: {rows} rows gave shape {list(array.shape)}")
    return outputs


def _variations(feeds: Feeds) -> Iterator[Feeds]:
    yield feeds
    yield {name: _unusual(name, array) for name, array in feeds.items()}
    yield {name: _extreme(name, array) for name, array in feeds.items()}


def _unusual(name: str, array: Array) -> Array:
    """A mask with padding, large floats, and other values in another order."""
    if _is_mask(name, array):
        padded = array.copy()
        half = padded[..., padded.shape[-1] // 2 :]
        half[...] = half == 0
        return padded
    return (array * 1000).astype(array.dtype) if is_float(array.dtype) else np.flip(array).copy()


def _extreme(name: str, array: Array) -> Array:
    """NaN shows a coupling of any weight, even of zero."""
    if is_float(array.dtype):
        return np.full_like(array, np.nan)
    if array.dtype.kind == "O":
        return np.full_like(array, "other words")
    return np.full_like(array, not _is_mask(name, array))


def _is_mask(name: str, array: Array) -> bool:
    return array.dtype.kind == "b" or ("mask" in name.lower() and array.dtype.kind != "O")


def _identical(first: Array, second: Array) -> bool:
    if first.dtype.kind == "O" or first.shape != second.shape:
        return np.array_equal(first, second)
    return first.tobytes() == second.tobytes()


def _close(first: Array, second: Array) -> bool:
    if first.dtype.kind == "O" or first.shape != second.shape:
        return np.array_equal(first, second)
    first, second = first.astype(np.float64), second.astype(np.float64)
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=_ROUNDING * scale, equal_nan=True)
