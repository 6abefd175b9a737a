"""The entry point: finds the command, and turns a user's mistake into one line."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from typing import Annotated

import typer

from .console import print_line, print_problem

# Each is the function of that name in the module of that name, beside this file.
COMMANDS: list[str] = [
    # one a line, in the order of --help
    "fuse",
    "quantize",
    "inspect",
    "devices",
    "compare",
    "bench",
    "lower",
    "serve",
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print_line(f"ort-ascend {version('onnxruntime-ep-ascend')}")
        raise typer.Exit


def _common_options(
    _: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Run quantized ONNX models on Ascend NPUs and on tuned CPU kernels."""


def build_app(names: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        callback=_common_options,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in names:
        app.command(name)(getattr(import_module(f".{name}", __package__), name))
    return app


def _cause(error: Exception) -> object:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns the exit status: 1 for bad input, 2 for a bad command line."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    # A command imports only what it needs.
    app = build_app(arguments[:1] if arguments[0] in COMMANDS else COMMANDS)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_problem("warning", message)
            status = app(arguments, prog_name="ort-ascend", standalone_mode=False)
    except typer.TyperException as error:
        print_problem("error", error.format_message())
        return error.exit_code
    except (ValueError, TypeError, OSError, RuntimeError, MemoryError) as error:
        print_problem("error", _cause(error))
        return 1
    return status if isinstance(status, int) else 0
