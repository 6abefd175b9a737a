import json

import numpy as np
import onnx
import pytest

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend.cli.main import main
from tests.quantization.graphs import error, linear, normal, ours

W, X = normal(256, 32), normal(1, 40, 256)


@pytest.fixture
def command(tmp_path, out):
    def run(*options, weight=W):
        onnx.save(linear(weight), tmp_path / "in.onnx")
        return main(["quantize", str(tmp_path / "in.onnx"), "-o", str(out), *map(str, options)])

    return run


def test_one_command_quantizes(command, out, tmp_path, capsys):
    assert command("--group-size", 128) == 0
    assert "1 of 1" in capsys.readouterr().out
    assert error(ours(out, {"x": X}), X @ W) < 0.01

    assert command() == 0
    oea.quantize(linear(W), tmp_path / "by_function.onnx")
    assert out.read_bytes() == (tmp_path / "by_function.onnx").read_bytes()


def test_the_json_report_has_errors_and_casts(command, tmp_path, capsys):
    np.savez(tmp_path / "sample.npz", x=X)
    assert command("--calibration", tmp_path / "sample.npz", "--target", "a2", "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert 0.005 < report["products"][0]["error"] < 0.012
    assert len(report["casts"]) == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--scheme", "w2a2"], "unknown scheme 'w2a2'"),
        (["--target", "gpu"], "unknown target 'gpu'"),
        (["--scheme", "fp8", "--target", "a2"], "no native fp8"),
        (["--group-size", "7"], "multiple of 8"),
        (["--group-size", "64", "--scheme", "mxfp4"], "take a group size"),
        (["--error-budget", "0.1"], "needs calibration data"),
        (["--error-budget", "nan", "--calibration", "a.npz"], "positive"),
        (["--calibration", "missing.npz"], "missing.npz"),
        (["--exclude", "nothing"], "no node matches"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(command, tmp_path, capsys, options, cause):
    assert command(*options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert [path.name for path in tmp_path.iterdir()] == ["in.onnx"]


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_weight_that_is_not_finite_is_named(command, capsys, value, word):
    weight = W.copy()
    weight[100, 7] = value
    assert command(weight=weight) == 1
    assert f"the weight 'w' of 'product' holds {word}" in capsys.readouterr().err
    assert command("--exclude", "product", weight=weight) == 0
