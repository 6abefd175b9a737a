"""The benchmark programs run and add up their results. Nothing here judges a speed."""

import json
import sys

import pytest

from benchmarks import kernels, machine, model_report
from benchmarks.products import FORMATS
from benchmarks.timing import OPENVINO, OURS, STOCK


def test_partial_kernel_runs_add_up(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        common = ["--results", str(tmp_path / "results.json"), "--shape", "160x136", "--m", "3", "--threads", "1"]
        monkeypatch.setattr(sys, "argv", ["kernels", *common, "--peers", "onnxruntime", *arguments])
        kernels.main()
        return capsys.readouterr()

    monkeypatch.setattr(kernels, "_TURN", 0)
    monkeypatch.setattr(machine, "uncached_bytes", lambda: 1 << 16)
    run("--suite", "cached")
    assert "| fp8-gb " not in run("--suite", "rotated", "quantize", "--format", "fp8").out
    records = json.loads((tmp_path / "results.json").read_text()).values()
    assert [record["format"] for record in records] == [*FORMATS, "fp8", "fp8"]
    assert all(record["limit"] > 0 < record["seconds"][OURS] for record in records)
    report = run("--report").out
    assert all(f"| {name} " in report for name in FORMATS)
    assert "Worst format past the cache" in report


@pytest.mark.parametrize(
    ("claim", "row"),
    [
        ("BERT-base, int8", ["1.70x", "2.00x", "2", "met"]),
        ("The three, int8: worst case", ["1.40x", "1.00x", "2", "missed"]),
        (f"Files: dynamic int8, over the faster of {STOCK} and {OPENVINO}", ["1.50x", "1.41x", "2", "missed"]),
    ],
)
def test_targets_are_geometric_means_or_worst_cases(claim, row):
    case = {"suite": "speed", "model": "bert", "kind": "dynamic", "threads": 1, "environment": "", "settings": {}}
    records = [
        case | {"shape": "1x16", "seconds": {OURS: 1, STOCK: 4, OPENVINO: 2}},
        case | {"shape": "1x128", "seconds": {OURS: 3, STOCK: 3, OPENVINO: 9}},
    ]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in model_report.report(records).splitlines()]
    assert [claim, *row] in rows
