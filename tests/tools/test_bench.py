import json

import pytest

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend.cli.main import main
from onnxruntime_ep_ascend.timing import time_in_turns
from tests.tools.small_models import WIDTH, layered_model, saved

QUICK = ["--seconds", "0.05", "--threads", "1"]


def test_a_users_own_file(tmp_path, capsys):
    model = saved(layered_model(), tmp_path / "model.onnx")
    assert main(["bench", model, *QUICK, "--batch", "2", "--dim", "tokens=5", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["inputs"] == {"x": [2, 5, WIDTH]}
    for side in (report["stock"], report["ascend"]):
        assert 0 < side["latency_ms"]["p50"] <= side["latency_ms"]["p90"] <= side["latency_ms"]["p99"]
        assert side["samples_per_second"] == 2 * side["runs_per_second"]
        assert 0 < side["footprint"]["resident_bytes"] <= side["footprint"]["peak_bytes"]
    stock, ours = (
        {item["op_type"]: item["nodes"] for item in report[side]["operators"]} for side in ("stock", "ascend")
    )
    assert (stock["Sin"], ours["Sin"], ours["DynamicQuantV3+QuantMatmulV5"]) == (3, 3, 3)
    assert not any("V5" in op_type for op_type in stock)
    assert report["speedup"] == report["stock"]["latency_ms"]["p50"] / report["ascend"]["latency_ms"]["p50"]
    assert report["relative_error"] < 0.01
    assert report["fused_at_load"]["load_seconds"] > 0
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_stock_runs_a_fused_file_lowered(tmp_path, capsys):
    oea.fuse(layered_model(1), tmp_path / "fused.onnx")
    assert main(["bench", str(tmp_path / "fused.onnx"), *QUICK]) == 0
    printed = capsys.readouterr().out
    assert "Stock ran the lowered model" in printed
    assert "the speed of stock ONNX Runtime" in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--baseline", "absent.onnx"], "absent.onnx"),
        (["--seconds", "0"], "seconds is 0"),
        (["--device", "gpu"], "gpu"),
    ],
)
def test_mistakes_get_one_line(arguments, cause, tmp_path, capsys):
    assert main(["bench", saved(layered_model(1), tmp_path / "model.onnx"), *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_contenders_take_turns():
    order = []
    samples = time_in_turns({key: lambda key=key: order.append(key) for key in "ab"}, rounds=3, turn=0)
    assert order == list("ababab")
    assert [len(samples[key]) for key in "ab"] == [3, 3]
