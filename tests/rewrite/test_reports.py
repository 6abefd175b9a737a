"""The report, the filters and the two commands."""

import json

import numpy as np
import onnx
import pytest

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend.cli.main import main
from tests.rewrite.graphs import Graph, assert_close, check, fuse, operators, run, two_layers
from tests.sessions import reference


@pytest.fixture
def mixed(tmp_path):
    g = Graph()
    hidden = g.dynamic_product(g.input(g.floats(5, 16)), 16, 48, name="[bold]up\x1b[2J")
    onnx.save(g.model(g.MatMul(hidden, g.floats(48, 48), name="head")), tmp_path / "mixed.onnx")
    return str(tmp_path / "mixed.onnx")


def test_each_product_has_a_mode_a_share_and_a_verdict(mixed, capsys):
    assert main(["inspect", mixed, "--json", "--target", "a2"]) == 0
    report = json.loads(capsys.readouterr().out)
    rows = [[row[key] for key in ("mode", "share", "fused", "placement")] for row in report["products"]]
    assert rows == [
        ["uint8 dynamic per-tensor x int8 per-channel", 0.25, True, "npu"],
        ["float32 x float32", 0.75, False, "cpu"],
    ]
    assert report["products"][1]["reason"].startswith("it is not quantized")


def test_names_are_printed_as_text(mixed, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert main(["fuse", mixed, "-o", str(tmp_path / "out.onnx")]) == 0
    text = capsys.readouterr().out
    assert "[bold]up" in text
    assert "\x1b" not in text
    assert "Fused 1 of 2 matrix products, with 25% of the weights." in text


def test_strict_fails_without_writing(mixed, tmp_path, capsys):
    output = tmp_path / "out.onnx"
    assert main(["inspect", mixed, "--strict"]) == 1
    assert main(["fuse", mixed, "-o", str(output), "--strict"]) == 1
    assert "'head': it is not quantized" in capsys.readouterr().err
    assert not output.exists()
    assert main(["fuse", mixed, "-o", str(output), "--strict", "--exclude", "head"]) == 0


@pytest.mark.parametrize(
    ("options", "fused"),
    [
        ({"include": "first"}, ["first"]),
        ({"exclude": ["f*"]}, ["second"]),
        ({"include": ["*"], "exclude": ["second"]}, ["first"]),
        ({"exclude": "MatMulInteger"}, []),
    ],
)
def test_filters(options, fused):
    g, model = two_layers()
    result, report = fuse(model, **options)
    assert [product.name for product in report.fused] == fused
    assert operators(result)["MatMulInteger"] == 2 - len(fused)
    assert_close(run(result, g.feeds), reference(model, g.feeds))


@pytest.mark.parametrize("op_type", ["Add", "Relu", "Cast", "DynamicQuantizeLinear"])
def test_an_excluded_neighbour_stays(op_type):
    g = Graph()
    output = g.Relu(g.Add(g.dynamic_product(g.input(g.floats(5, 16)), 16, 8), g.floats(8)))
    fused, _ = check(g, output, exclude=op_type)
    assert op_type in operators(fused)


def test_mistakes_in_options():
    _, model = two_layers()
    with pytest.raises(ValueError, match="no node matches 'frist'"):
        oea.inspect(model, exclude="frist")
    with pytest.raises(ValueError, match="a9"):
        oea.inspect(model, target="a9")


def test_a_fused_model_reports_itself():
    fused, first = fuse(two_layers()[1])
    again = oea.inspect(fused)
    assert [(row.name, row.mode, row.weights) for row in again.fused] == [
        (row.name, row.mode, row.weights) for row in first.fused
    ]
    assert not again.changed


def test_mostly_convolutions():
    g = Graph()
    features = g.Conv(g.input(g.floats(1, 8, 3, 3)), g.DequantizeLinear(g.codes(16, 8, 3, 3), g.scales()))
    report = oea.inspect(g.model(g.dynamic_product(g.Flatten(features), 16, 8)))
    assert report.products[0].share == pytest.approx(0.1)
    assert "mostly convolutions (90%" in report.notes[0]


def test_attention_products_are_shown_as_taken():
    g = Graph()
    x = g.input(g.floats(2, 5, 16))
    query, key, value = (g.dynamic_product(x, 16, 16) for _ in range(3))
    scores = g.Mul(g.MatMul(query, g.Transpose(key, perm=[0, 2, 1])), np.float32(0.01))
    output = g.MatMul(g.Softmax(scores), value)
    _, report = check(g, output, fused=5, tolerance=1e-5)
    assert [row.reason for row in report.products[3:]] == ["in Attention"] * 2
    _, report = check(g, output, fused=3, layers=False, strict=True, tolerance=1e-5)
    assert [row.reason for row in report.unfused] == ["both operands are activations"] * 2


def test_progress_is_reported(tmp_path):
    steps = []
    oea.fuse(two_layers()[1], tmp_path / "out.onnx", progress=lambda what, done, total: steps.append(what))
    assert list(dict.fromkeys(steps)) == ["Reading", "Fusing products", "Fusing layers", "Writing"]
