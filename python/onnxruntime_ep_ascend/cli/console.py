"""What the commands share to talk to a terminal. Every string given here is shown as text, never as markup."""

import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)


def printable(value: object) -> str:
    """The value on one line, with control characters spelled out so that they cannot steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value))


def print_line(text: object = "", style: str | None = None) -> None:
    stdout.print(printable(text), style=style, soft_wrap=True)


def print_problem(kind: str, message: object) -> None:
    """One line on standard error, such as `error: ...` or `warning: ...`."""
    stderr.print(f"{kind}: {printable(' '.join(str(message).split()))}", soft_wrap=True)


def print_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table in which the columns that hold numbers are aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    table = Table(title=printable(title) or None, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD)
    for column, header in enumerate(headers):
        numeric = all(row[column].lstrip("+-")[:1] in "0123456789" for row in cells)
        table.add_column(printable(header), justify="right" if numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*row)
    stdout.print(table)


def print_json(report: object) -> None:
    """A report of dataclasses, containers, paths and NumPy values as strict JSON: a number not finite is null."""
    print(json.dumps(_plain(report), indent=2, default=str))


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def progress(description: str) -> Iterator[Callable[..., None]]:
    """Shows a spinner on a terminal's standard error. Yields `update(description, done=0, total=None)`."""
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=stderr, transient=True, redirect_stdout=False, disable=not stderr.is_terminal
    ) as display:
        task = display.add_task(printable(description), total=None)

        def update(description: str, done: int = 0, total: int | None = None) -> None:
            display.update(task, description=printable(description), completed=done, total=total)

        yield update
