"""The arguments and options that several commands take."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
OutputOption = Annotated[Path, typer.Option("--output", "-o", help="The model to write.", show_default=False)]
SourceArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="The model to read.", show_default=False)]
IncludeOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NODE", help="Rewrite only these products: a name, wildcard or operator type. Repeatable."),
]
ExcludeOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NODE", help="Leave these nodes as they are: a name, wildcard or operator type. Repeatable."),
]
LayersOption = Annotated[bool, typer.Option(help="Also fuse attention, norms and activations.")]
TargetOption = Annotated[
    str | None, typer.Option(metavar="CHIP", help="Say where each product would run on this chip: a2, a3, 950 or 310p.")
]
StrictOption = Annotated[
    bool,
    typer.Option("--strict", "--fail-on-unfused", help="Fail if a product with weights is left that is not excluded."),
]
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
