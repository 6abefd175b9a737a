"""The defaults that need no calibration data."""

import numpy as np
import pytest

import onnxruntime_ep_ascend as oea
from tests.quantization.graphs import error, linear, model, node, nodes_of, normal, normed, ours, stock

K = 256


def outlier_gain(k=K):
    gain = np.ones(k, np.float32)
    gain[5::64] = 80
    return gain


@pytest.mark.parametrize("target", ["cpu", "a2"])
def test_a_norms_large_gains_are_smoothed_away(out, target):
    gain, feeds = outlier_gain(), {"x": normal(1, 64, K)}
    source = normed(normal(K, 64) / gain[:, None], gain)
    oea.quantize(source, out, target=target)
    assert error(ours(out, feeds), stock(source, feeds)) < 0.015


def test_a_spelled_out_norm_counts_too(out):
    gain = outlier_gain()
    weight = normal(K, 64) / np.minimum(gain, 4)[:, None]  # too ordinary for the weights alone to tell
    nodes = [node("Tanh", ["x"], ["t"]), node("Mul", ["g", "t"], ["h"]), node("MatMul", ["h", "w"], ["y"])]
    oea.quantize(model(nodes, {"x": [None, K]}, {"w": weight, "g": gain}), out, layers=False)
    assert len(nodes_of(out, "DynamicQuantV3")[0].input) == 2


def test_raw_features_in_very_different_units_survive(out):
    units = np.geomspace(1e-3, 1e4, 24, dtype=np.float32)
    weight, x = normal(24, 64) / units[:, None], normal(1, 200, 24) * units
    oea.quantize(linear(weight), out)
    assert error(ours(out, {"x": x}), x @ weight) < 0.01


def test_an_even_layer_is_not_smoothed(out):
    oea.quantize(normed(normal(K, 64), np.ones(K, np.float32)), out)
    assert len(nodes_of(out, "DynamicQuantV3")[0].input) == 1


@pytest.mark.parametrize(
    ("scheme", "gain", "weight_type"),
    [
        ("w4a8", np.ones(64, np.float32), "int4"),
        ("w4a8", outlier_gain(64), "int8"),
        ("mxfp4", np.ones(64, "f4"), "int8"),
    ],
)
def test_a_vocabulary_projection_gets_int8_where_it_needs_it(out, scheme, gain, weight_type):
    (product,) = oea.quantize(normed(normal(64, 8192), gain), out, scheme).products
    assert f"x {weight_type} " in product.mode
