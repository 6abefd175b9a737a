"""What all commands share."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

from onnxruntime_ep_ascend.cli import console
from onnxruntime_ep_ascend.cli.main import COMMANDS, main


def test_help_lists_every_command(capsys):
    assert main([]) == 0
    printed = capsys.readouterr().out
    assert COMMANDS
    assert all(name in printed for name in COMMANDS)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["nonsense"], 2, "No such command 'nonsense'"),
        (["fuse"], 2, "Missing argument"),
        (["fuse", "[bold]\x1b[2J.onnx", "-o", "out.onnx"], 1, r"[bold]\x1b[2J.onnx: No such file or directory"),
    ],
)
def test_a_mistake_is_one_line(arguments, status, cause, capsys):
    assert main(arguments) == status
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert printed.err.startswith(f"error: {cause}")


def test_a_table_shows_names_as_text(capsys):
    console.print_table("[/title]", ["name"], [["[red]a\x07\n:smile:"]])
    printed = capsys.readouterr().out
    assert "[/title]" in printed
    assert r"[red]a\x07\n:smile:" in printed


def test_json_is_strict(capsys):
    report = dataclasses.make_dataclass("Report", ["file", "errors"])(Path("a.onnx"), np.array([0.5, np.nan]))
    console.print_json({"report": report})
    assert json.loads(capsys.readouterr().out) == {"report": {"file": "a.onnx", "errors": [0.5, None]}}
