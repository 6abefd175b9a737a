"""The options of the commands that run a model."""

from collections.abc import Iterable
from typing import Annotated

import typer

DimsOption = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=SIZE", help="Set a dynamic dimension of the generated inputs. Repeatable."),
]
DeviceOption = Annotated[str, typer.Option(help="Where the provider runs: auto, cpu, npu or npu:N.")]


def parse_dims(settings: Iterable[str]) -> dict[str, int]:
    """Turn ``["batch_size=8", "sequence_length=128"]`` into a mapping."""
    dims = {}
    for setting in settings:
        name, _, size = setting.rpartition("=")
        if not name.strip() or not size.strip().isdecimal():
            raise ValueError(f"{setting!r} does not set a dimension: write NAME=SIZE, as in batch_size=8")
        dims[name.strip()] = int(size)
    return dims
