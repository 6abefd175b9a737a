import json
import math

import numpy as np
import onnx
import pytest

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend.cli.main import main
from onnxruntime_ep_ascend.comparison.sides import PROVIDER, STOCK
from onnxruntime_ep_ascend.differences import difference
from tests.tools.small_models import WIDTH, layered_model, saved


def one_line(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {signature} {{ {body} }}')


def test_the_original_runs_on_stock_and_the_fused_file_on_the_provider(tmp_path):
    oea.fuse(layered_model(), tmp_path / "fused.onnx")
    for second in (tmp_path / "fused.onnx", None):
        report = oea.compare(layered_model(), second)
        assert report.passed
        assert report.engines == (STOCK, PROVIDER)
        assert all(layer.own_error < 1e-5 for layer in report.layers)


def test_the_layer_where_the_error_enters_stands_out(tmp_path, capsys):
    oea.fuse(layered_model(4, scales={2: 1.3}), tmp_path / "faulty.onnx")
    arguments = ["compare", saved(layered_model(4), tmp_path / "original.onnx"), str(tmp_path / "faulty.onnx")]
    assert main([*arguments, "--json"]) == 1
    layers = {layer["value"]: layer for layer in json.loads(capsys.readouterr().out)["layers"]}
    assert [name for name, layer in layers.items() if layer["own_error"] > 1e-5] == ["product2"]
    assert layers["product2"]["own_error"] == pytest.approx(0.3, rel=1e-3)
    assert layers["product2"]["op_type"] == "QuantMatmulV5"
    assert layers["h1"]["total_error"] < 1e-5 < 0.1 < layers["h4"]["total_error"]

    assert main([*arguments, "--tolerance", "2"]) == 0
    printed = capsys.readouterr().out
    assert "product2" in printed
    assert "product3" not in printed


def test_a_magnified_rounding_passes_only_without_a_tolerance():
    body = "c = Constant<value = float {{{}}}>()  near = Mul(x, c)  y = Floor(near)"
    first, second = (one_line("(float[2] x) => (float[2] y)", body.format(factor)) for factor in (1, 0.9999999))
    report = oea.compare(first, second, {"x": [1, 1]})
    assert (report.passed, report.only_rounding, report.outputs["y"].relative_error) == (True, True, 1)
    assert not oea.compare(first, second, {"x": [1, 1]}, tolerance=0.01).passed
    assert not oea.compare(first, second, {"x": [1, 1]}, layers=False).passed


def test_a_fault_behind_a_magnified_rounding_still_fails():
    body = "c = Constant<value = float {{{}}}>()  near = Mul(x, c)  whole = Floor(near)  y = {}(whole)"
    first, second = (
        one_line("(float[n] x) => (float[n] y)", body.format(*parts))
        for parts in [(1, "Identity"), (0.9999999, "Relu")]
    )
    report = oea.compare(first, second, [{"x": [1, 1]}, {"x": [9.5, 9.5, -1]}])
    assert not report.passed
    assert [layer.value for layer in report.layers if layer.own_error > 0.01] == ["y"]


@pytest.mark.parametrize(("cached", "passed"), [([True], True), ([False], False), ([True, False], False)])
def test_the_branch_that_the_samples_take_is_traced(cached, passed):
    body = """y = If(cached) <
        then_branch = a () => (float[2] whole) <float c = {{{}}}> {{ near = Mul(x, c)  whole = Floor(near) }},
        else_branch = b () => (float[2] other) {{ other = {}(x) }}>"""
    first, second = (
        one_line("(float[2] x, bool[1] cached) => (float[2] y)", body.format(*parts))
        for parts in [(1, "Abs"), (0.9999999, "Neg")]
    )
    report = oea.compare(first, second, [{"x": [1, 1], "cached": [choice]} for choice in cached])
    assert report.layers and report.passed == passed
    assert ("near" in [layer.value for layer in report.layers]) == passed


def test_a_fault_that_tracing_hides_still_fails(monkeypatch):
    """A value that is an output joins no fusion, so a faulty fusion shows only in the run without the layers."""

    def faulty_until_traced(session, feeds):
        results = oea.run(session, feeds)
        return [2 * results[0]] if len(results) == 1 and session.get_outputs()[0].shape == [2] else results

    monkeypatch.setattr("onnxruntime_ep_ascend.comparison.sides.run", faulty_until_traced)
    first, second = (one_line(f"(float[{n}] x) => (float[{n}] y)", "h = Abs(x)  y = Neg(h)") for n in ("n", 2))
    report = oea.compare(first, second, {"x": [1, 2]})
    assert [layer.total_error for layer in report.layers] == [0, 0]
    assert (report.passed, report.only_rounding, report.outputs["y"].relative_error) == (False, False, 1)
    assert "The error of y mostly vanishes" in report.notes[0]


def test_the_worst_given_sample_decides(tmp_path):
    first, second = (one_line("(float[2] x) => (float[2] y)", f"y = {op}(x)") for op in ("Identity", "Relu"))
    np.savez(tmp_path / "positive.npz", x=[3, 4])
    assert oea.compare(first, second, tmp_path / "positive.npz", tolerance=0).passed
    output = oea.compare(first, second, [tmp_path / "positive.npz", {"x": [-3, 4]}]).outputs["y"]
    assert (output.relative_error, output.max_error, output.cosine) == pytest.approx((0.6, 3, 0.8))


def test_float16_against_float32_with_other_output_names():
    first = one_line("(float[n] x) => (float[n] y)", "y = Abs(x)")
    second = one_line("(float16[n] x) => (float16[n] z)", "z = Abs(x)")
    assert 0 < oea.compare(first, second, dims={"n": 99}).outputs["y"].relative_error < 1e-3


def test_a_missing_output_fails_at_any_tolerance():
    first = one_line("(float[2] x) => (float[2] y, float[2] z)", "y = Abs(x)  z = Neg(x)")
    report = oea.compare(first, one_line("(float[2] x) => (float[2] y)", "y = Abs(x)"), tolerance=math.inf)
    assert not report.passed
    assert "no such output" in report.outputs["z"].problem


def test_sequences_are_compared_too():
    signature = "(float[2] x) => (seq(float[2]) y)"
    first, second = (one_line(signature, f"z = {op}(x)  y = SequenceConstruct(x, z)") for op in ("Identity", "Neg"))
    assert oea.compare(first, second).outputs["y"].relative_error == pytest.approx(math.sqrt(2))


@pytest.mark.parametrize(
    ("want", "got", "error"),
    [
        ([np.nan, -np.inf, 2], [np.nan, -np.inf, 3], 0.5),
        ([1, 2], [1, np.nan], math.inf),
        ([np.inf], [-np.inf], math.inf),
        ([0, 0], [0, 0], 0),
        ([0, 0], [0, 1], math.inf),
        ([], [], 0),
        ([1], [[1]], math.inf),
        (["a"], ["b"], math.inf),
    ],
)
def test_special_values(want, got, error):
    assert difference(np.array(want), np.array(got)).relative_error == error


def test_mistakes_get_one_line(tmp_path, capsys):
    model = saved(layered_model(1), tmp_path / "model.onnx")
    broken = saved(one_line(f"(float[b, s, {WIDTH}] x) => (float[2] y)", "y = Nonesuch(x)"), tmp_path / "broken.onnx")
    np.savez(tmp_path / "wrong.npz", z=np.ones(2))
    for arguments, cause in [
        ([str(tmp_path / "absent.onnx")], "absent.onnx"),
        ([broken], "broken.onnx: stock ONNX Runtime does not load it"),
        (["--inputs", str(tmp_path / "wrong.npz")], "lacks the inputs 'x'"),
        (["--dim", "length=3"], "no dynamic dimension 'length'"),
    ]:
        assert main(["compare", model, *arguments]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line
