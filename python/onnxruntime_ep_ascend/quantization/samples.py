"""Calibration data, in whichever form it comes, as a stream of checked feeds."""

import os
import pickle
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ..feeds import Feeds, Input, conform_feeds, load_feeds


@runtime_checkable
class DataReader(Protocol):
    """ONNX Runtime's CalibrationDataReader."""

    def get_next(self) -> Mapping[str, Any] | None: ...


_Item = Mapping[str, Any] | str | os.PathLike[str]
Calibration = _Item | Iterable[_Item] | DataReader
Sample = tuple[str, Feeds]  # with the name that errors give it


def read_samples(calibration: Calibration, inputs: Sequence[Input]) -> Iterator[Sample]:
    count = 0
    for count, item in enumerate(_items(calibration), start=1):
        if isinstance(item, Path):
            label, feeds = str(item), load_feeds(item, inputs)
        else:
            label = f"calibration sample {count - 1}"
            feeds = conform_feeds(item, inputs, label)
        for name, array in feeds.items():
            # Infinity may be a mask's. If it reaches a product, calibration says so.
            if array.dtype.kind in "fV" and np.isnan(array).any():
                raise ValueError(f"{label}: input {name!r} holds NaN")
        yield label, feeds
    if not count:
        raise ValueError("the calibration data is empty")


def _items(calibration: Calibration) -> Iterator[Mapping[str, Any] | Path]:
    items: Iterable[object]
    if isinstance(calibration, DataReader):
        items = _drained(calibration)
    elif isinstance(calibration, Mapping | str | os.PathLike) or not isinstance(calibration, Iterable):
        items = [calibration]
    else:
        items = calibration
    for item in items:
        if isinstance(item, Mapping):
            yield item
        elif not isinstance(item, str | os.PathLike):
            raise TypeError(f"a calibration sample is a dict of arrays or an .npz file, not {type(item).__name__}")
        elif not Path(item).is_dir():
            yield Path(item)
        elif files := sorted(file for file in Path(item).glob("*.npz") if not file.name.startswith(".")):
            yield from files
        else:
            raise ValueError(f"the calibration folder {item} has no .npz files")


def _drained(reader: DataReader) -> Iterator[object]:
    while (item := reader.get_next()) is not None:
        yield item


class Reservoir:
    """An even, repeatable choice of samples from a stream that can be read only once. It lives on disk."""

    def __init__(self, folder: Path, size: int) -> None:
        self._files = [folder / f"sample-{slot}" for slot in range(size)]
        self._random = random.Random(0)
        self._offered = 0

    def offer(self, sample: Sample) -> None:
        slot = self._offered if self._offered < len(self._files) else self._random.randint(0, self._offered)
        self._offered += 1
        if slot < len(self._files):
            self._files[slot].write_bytes(pickle.dumps(sample))

    def __len__(self) -> int:
        return min(self._offered, len(self._files))

    def __iter__(self) -> Iterator[Sample]:
        return (pickle.loads(file.read_bytes()) for file in self._files[: len(self)])
