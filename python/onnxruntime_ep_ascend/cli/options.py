"""The options of the commands that run a model."""

from typing import Annotated

import typer

DimsOption = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=SIZE", help="Set a dynamic dimension of the generated inputs. Repeatable."),
]
DeviceOption = Annotated[str, typer.Option(help="Where the provider runs: auto, cpu, npu or npu:N.")]
