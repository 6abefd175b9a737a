"""The defaults that need no calibration data."""

import numpy as np
import pytest

import onnxruntime_ep_ascend as oea
from tests.graphs import attributes
from tests.quantization.graphs import error, linear, model, node, nodes_of, normal, normed, ours, stock, stored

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
    multipliers = np.abs(stored(out)[nodes_of(out, "DynamicQuantV3")[0].input[1]])
    np.testing.assert_array_equal(multipliers < 1, gain > 1)


def test_raw_features_in_very_different_units_survive(out):
    units = np.geomspace(1e-3, 1e4, 24, dtype=np.float32)
    weight, x = normal(24, 64) / units[:, None], normal(1, 200, 24) * units
    oea.quantize(linear(weight), out)
    assert error(ours(out, {"x": x}), x @ weight) < 0.01


def test_an_even_layer_is_not_smoothed(out):
    oea.quantize(normed(normal(K, 64), np.ones(K, np.float32)), out)
    assert set(stored(out)[nodes_of(out, "DynamicQuantV3")[0].input[1]]) == {-1, 1}  # the rotation's signs
    oea.quantize(normed(normal(K, 64), np.ones(K, np.float32)), out, group_size=128)
    assert len(nodes_of(out, "DynamicQuantV3")[0].input) == 1


@pytest.mark.parametrize("shift", [0, 30])
def test_rotation_absorbs_spikes_and_a_common_mean(out, shift):
    weight, x = normal(K, 64), normal(1, 200, K) + np.float32(shift)
    x[0, np.arange(200), np.arange(200)] = 40
    oea.quantize(linear(weight), out)
    assert error(ours(out, {"x": x}), x @ weight) < 0.012


@pytest.mark.parametrize(("k", "size"), [(64, 64), (768, 64), (3072, 256), (1472, 64), (2112, None), (300, None)])
def test_k_decides_the_rotations_block_or_that_groups_take_its_place(out, k, size):
    oea.quantize(linear(normal(k, 8)), out)
    chosen = attributes(nodes_of(out, "DynamicQuantV3")[0])
    assert (chosen.get("hadamard_size"), chosen.get("group_size")) == (size, None if size else 128)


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


@pytest.mark.parametrize(("float32_attention", "product_type"), [(False, "bfloat16"), (True, None)])
def test_attention_rounds_to_bfloat16_unless_asked_not_to(out, float32_attention, product_type):
    nodes = [node("MatMul", ["x", name.upper()], [name]) for name in "qkv"]
    nodes += [
        node("Transpose", ["k"], ["keys"], perm=[0, 2, 1]),
        node("MatMul", ["q", "keys"], ["scores"]),
        node("Softmax", ["scores"], ["weights"], axis=-1),
        node("MatMul", ["weights", "v"], ["y"]),
    ]
    weights = {name: normal(K, 32, seed=seed) / 48 for seed, name in enumerate("QKV")}
    source, feeds = model(nodes, {"x": [1, None, K]}, weights), {"x": normal(1, 50, K, seed=9)}
    oea.quantize(source, out, float32_attention=float32_attention)
    assert attributes(nodes_of(out, "Attention")[0]).get("product_type") == product_type
    assert error(ours(out, feeds), stock(source, feeds)) < 0.015
