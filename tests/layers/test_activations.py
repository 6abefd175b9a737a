import math

import pytest

from tests.graphs import MICROSOFT
from tests.layers.nets import PRODUCT, Net, operators


def erf_gate(net, x, root=2**0.5):
    return net.Add(net.Erf(net.Div(x, root)), 1.0)


def tanh_gate(net, inner):
    return net.Add(1.0, net.Tanh(net.Mul(inner, math.sqrt(2 / math.pi))))


def cubic(net, x):
    return net.Add(x, net.Mul(net.Pow(x, 3.0), 0.044715))


def factored_cubic(net, x):
    return net.Mul(x, net.Add(net.Mul(net.Mul(x, 0.044715), x), 1.0))


@pytest.mark.parametrize(
    ("steps", "build"),
    [
        ("gelu", lambda net, x: net.Mul(net.Mul(x, erf_gate(net, x)), 0.5)),
        ("gelu", lambda net, x: net.Mul(net.Mul(0.5, x), erf_gate(net, x))),
        ("gelu", lambda net, x: net.Mul(x, net.Div(erf_gate(net, x), 2.0))),
        ("gelu", lambda net, x: net.Gelu(x)),
        ("gelu", lambda net, x: net.Gelu(x, domain=MICROSOFT)),
        ("add,gelu", lambda net, x: net.BiasGelu(x, net.floats(16), domain=MICROSOFT)),
        ("gelu_tanh", lambda net, x: net.Mul(net.Mul(x, 0.5), tanh_gate(net, cubic(net, x)))),
        ("gelu_tanh", lambda net, x: net.Mul(x, net.Mul(0.5, tanh_gate(net, factored_cubic(net, x))))),
        ("gelu_tanh", lambda net, x: net.Gelu(x, approximate="tanh")),
        ("add,gelu_tanh", lambda net, x: net.FastGelu(x, net.floats(16), domain=MICROSOFT)),
        ("silu", lambda net, x: net.Mul(net.Sigmoid(x), x)),
        ("silu", lambda net, x: net.Div(x, net.Add(net.Exp(net.Neg(x)), 1.0))),
        ("mul,silu,div", lambda net, x: net.Mul(x, net.Sigmoid(net.Mul(x, 1.702)))),
        ("mul,silu,div", lambda net, x: net.QuickGelu(x, domain=MICROSOFT)),
        ("add,relu,div", lambda net, x: net.Div(net.Relu(net.Sub(x, net.floats(16))), 3.0)),
    ],
)
def test_activation_becomes_the_epilogue(steps, build):
    net = Net(20)
    assert operators(net, build(net, net.projection())) == [*PRODUCT, steps]


def test_another_constant_is_no_gelu():
    net = Net()
    x = net.projection()
    assert "Erf" in operators(net, net.Mul(net.Mul(x, erf_gate(net, x, root=1.414)), 0.5))


def test_activation_whose_gate_is_an_output_stays():
    net = Net()
    x = net.projection()
    gate = net.Sigmoid(x)
    assert "silu" not in operators(net, net.Mul(x, gate), gate)


def test_activation_away_from_our_nodes_stays():
    net = Net()
    x = net.Tanh(net.input("batch", 16))
    assert operators(net, net.Mul(x, net.Sigmoid(x)), net.projection()) == ["Tanh", "Sigmoid", "Mul", *PRODUCT]


@pytest.mark.parametrize("order", [1, -1])
def test_residual_joins_the_product(order):
    net = Net()
    x = net.input("batch", "rows", 16)
    assert operators(net, net.Add(*[x, net.Relu(net.linear(x, 16))][::order])) == [*PRODUCT, "relu,add"]


def test_bias_that_is_fed_joins_the_product():
    net = Net()
    assert operators(net, net.Add(net.input(16), net.projection())) == [*PRODUCT, "add"]


def test_chain_ends_at_a_value_that_is_read_twice():
    net = Net()
    shared = net.Relu(net.projection())
    assert operators(net, net.Mul(shared, 2.0), shared) == [*PRODUCT, "relu", "mul"]


def test_long_chain_is_cut_into_nodes():
    net = Net()
    y = net.projection()
    for _ in range(20):
        y = net.Add(y, net.floats(16))
    assert operators(net, y) == [*PRODUCT, ",".join(["add"] * 16), ",".join(["add"] * 4)]


def test_operand_that_widens_or_broadcasts_rows_stays():
    net = Net()
    x = net.linear(net.input("batch", 5, 16), 16)
    results = net.Add(x, net.floats(1, 1, 1, 16)), net.Add(x, net.floats(5, 1)), net.Div(net.floats(16), x)
    assert operators(net, *results) == [*PRODUCT, "Add", "Add", "Div"]
