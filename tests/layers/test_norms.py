import numpy as np
import pytest

from tests.graphs import MICROSOFT
from tests.layers.nets import PRODUCT, Net, attributes_of, checked, listing, operators

DIVISIONS = {
    "div": lambda net, x, variance: net.Div(x, net.Sqrt(variance)),
    "reciprocal": lambda net, x, variance: net.Mul(net.Reciprocal(net.Sqrt(variance)), x),
    "one over": lambda net, x, variance: net.Mul(x, net.Div(1.0, net.Sqrt(variance))),
    "power": lambda net, x, variance: net.Mul(x, net.Pow(variance, -0.5)),
}


def spelled_out(net, x, kind="layer", division="div", axis=-1, power=2.0):
    if kind == "layer":
        x = net.Sub(x, net.with_axes("ReduceMean", x, [axis]))
    square = net.Mul(x, x) if division == "power" else net.Pow(x, power)
    variance = net.Add(net.with_axes("ReduceMean", square, [axis]), 1e-3)
    return DIVISIONS[division](net, x, variance), variance


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("division", DIVISIONS)
@pytest.mark.parametrize("kind", ["layer", "rms"])
def test_spelled_out_norm(kind, division, opset):
    net = Net(opset)
    normalized, _ = spelled_out(net, net.projection(), kind, division, axis=2)
    model = checked(net, net.Add(net.Mul(net.floats(16), normalized), net.floats(1, 1, 16)))
    assert listing(model.graph) == [*PRODUCT, "Normalize"]
    assert attributes_of(model, "Normalize") == {"kind": kind.encode(), "epsilon": pytest.approx(1e-3)}


def test_norm_with_casts_and_a_computed_scale():
    net = Net()
    normalized, _ = spelled_out(net, net.Cast(net.projection(), to=1), "rms")
    assert operators(net, net.Mul(net.Cast(normalized, to=1), net.Add(1.0, net.floats(16)))) == [*PRODUCT, "Normalize"]


def test_norm_without_a_scale():
    net = Net()
    assert operators(net, spelled_out(net, net.projection())[0]) == [*PRODUCT, "Normalize"]


@pytest.mark.parametrize(
    ("op_type", "rows", "opset"),
    [("LayerNormalization", 2, 17), ("LayerNormalization", 1, 17), ("RMSNormalization", 1, 23)],
)
def test_norm_operator(op_type, rows, opset):
    net = Net(opset)
    y = getattr(net, op_type)(net.projection(), *net.floats(rows, 16), epsilon=0.01)
    assert operators(net, y) == [*PRODUCT, "Normalize"]


@pytest.mark.parametrize(("op_type", "rows"), [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)])
def test_norm_with_a_residual_gives_its_sum_too(op_type, rows):
    net = Net()
    x = net.input("batch", "rows", 16)
    y, *_, summed = getattr(net, op_type)(net.linear(x, 16), x, *net.floats(rows, 16), domain=MICROSOFT, outputs=4)
    net.nodes[-1].output[1:3] = ["", ""]
    assert operators(net, y, summed) == [*PRODUCT, "add,add", "Normalize"]


@pytest.mark.parametrize("change", [{"axis": 1}, {"power": 4.0}])
def test_other_arithmetic_is_no_norm(change):
    net = Net()
    assert "Normalize" not in operators(net, spelled_out(net, net.projection(), **change)[0])


def test_norm_whose_variance_is_an_output_stays():
    net = Net()
    assert "Normalize" not in operators(net, *spelled_out(net, net.projection()))


def test_norm_operator_stays_on_two_axes_with_statistics_or_in_float16():
    net = Net()
    x = net.linear(net.input("batch", 5, 16), 16)
    two_axes = net.LayerNormalization(x, net.floats(5, 16), axis=1)
    with_mean = net.LayerNormalization(x, net.floats(16), outputs=2)
    half = net.LayerNormalization(net.Cast(x, to=10), net.floats(16).astype(np.float16))
    assert operators(net, two_axes, *with_mean, half).count("LayerNormalization") == 3
