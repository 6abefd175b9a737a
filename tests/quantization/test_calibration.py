import math
import weakref

import numpy as np
import pytest
from onnxruntime.quantization import CalibrationDataReader

import onnxruntime_ep_ascend as oea
from tests.quantization.graphs import declare, error, linear, model, node, nodes_of, normal, ours

K = 256
W = normal(K, 64)
SAMPLES = [{"x": normal(1, 16, K, seed=seed)} for seed in range(3)]


class Reader(CalibrationDataReader):
    def __init__(self):
        self.samples = iter(SAMPLES)

    def get_next(self):
        return next(self.samples, None)


def test_every_form_of_calibration_data_gives_the_same_model(tmp_path, out):
    files = [tmp_path / f"{index}.npz" for index in range(3)]
    for file, sample in zip(files, SAMPLES, strict=True):
        np.savez(file, x=sample["x"].astype(np.float64), labels=np.zeros(1))
    results = set()
    for calibration in SAMPLES, iter(SAMPLES), Reader(), files, map(str, files), tmp_path:
        oea.quantize(linear(W), out, calibration=calibration)
        results.add(out.read_bytes())
    assert len(results) == 1


@pytest.mark.parametrize("target", ["cpu", "a2"])
def test_smoothing_takes_outliers_that_only_data_shows(out, target):
    sizes = np.ones(K, np.float32)
    sizes[3::32] = 40
    weight, x = W / np.minimum(sizes, 3)[:, None], normal(1, 64, K) * sizes
    oea.quantize(linear(weight), out, target=target)
    without = error(ours(out, {"x": x}), x @ weight)
    calibration = [{"x": sample["x"] * sizes} for sample in SAMPLES]
    oea.quantize(linear(weight), out, calibration=calibration, target=target, error_budget=math.inf)

    assert len(nodes_of(out, "DynamicQuantV3")[0].input) == 2
    assert error(ours(out, {"x": x}), x @ weight) < 0.6 * without


def test_the_bias_makes_up_for_the_rounded_weights_on_the_average_input(out):
    x = 5 + normal(1, 256, K)
    oea.quantize(linear(W), out, "w4a8", [{"x": x}])
    difference = ours(out, {"x": x}) - x @ W
    assert np.abs(difference.mean(axis=1)).mean() < 0.05 * np.abs(difference).mean()


def two_layers():
    """The second has a spike in each token, on a channel that changes, and the first does not."""
    nodes = [node("MatMul", ["x", "w"], ["y"], name="calm"), node("MatMul", ["z", "v"], ["s"], name="spiky")]
    spiky = normal(512, K)
    spiky[np.arange(512), np.arange(512) % K] = 16
    source = model(nodes, {"x": [None, K], "z": [None, K]}, {"w": W, "v": normal(K, 64, seed=1)}, ["y", "s"])
    return source, [{"x": normal(512, K), "z": spiky}]


@pytest.mark.parametrize(("target", "budget", "finer"), [("cpu", 0.012, "groups of 32"), ("a2", 0.02, "2 products")])
def test_the_budget_moves_only_the_harmful_layer_up(out, target, budget, finer):
    source, calibration = two_layers()
    options = {"target": target, "error_budget": budget, "group_size": 128 if target == "cpu" else None}
    calm, spiky = oea.quantize(source, out, calibration=calibration, **options).products
    assert (calm.reason, finer in calm.mode, finer in spiky.mode) == ("", False, True)
    assert "over the budget" in spiky.reason
    assert max(calm.error, spiky.error) <= budget


def test_a_rotated_layer_over_the_budget_goes_to_groups(out):
    source, calibration = two_layers()
    for budget, form in [(0.012, "rotated"), (0.009, "groups of")]:
        products = oea.quantize(source, out, calibration=calibration, error_budget=budget).products
        assert form in products[0].mode
        assert max(product.error or 0 for product in products) <= budget


def test_on_a_chip_the_projections_into_attention_have_a_tighter_budget(out):
    nodes = [
        node("MatMul", ["x", "w"], ["q"], name="query"),
        node("Transpose", ["q"], ["k"], perm=[0, 2, 1]),
        node("MatMul", ["q", "k"], ["y"]),
        node("MatMul", ["x", "v"], ["other"], name="other"),
    ]
    source = model(nodes, {"x": [1, None, K]}, {"w": W, "v": normal(K, 48)}, ["y", "other"])
    errors = {product.name: product.error for product in oea.quantize(source, out, "w8a8", SAMPLES, target="a2").fused}
    assert errors["query"] < 0.005 < errors["other"]


def test_a_budget_that_no_format_meets_leaves_the_layer_in_float(out):
    (product,) = oea.quantize(linear(W), out, "w4a8", SAMPLES, error_budget=1e-4).unfused
    assert "over the budget" in product.reason
    assert error(ours(out, SAMPLES[0]), SAMPLES[0]["x"] @ W) < 1e-6


def test_samples_are_not_held_in_memory(out):
    references, most_alive = [], 0

    def stream():
        nonlocal most_alive
        for seed in range(60):
            x = normal(1, 4, K, seed=seed)
            references.append(weakref.ref(x))
            most_alive = max(most_alive, sum(reference() is not None for reference in references))
            yield {"x": x}

    oea.quantize(linear(W), out, calibration=stream())
    assert len(references) == 60
    assert most_alive <= 2


def test_an_empty_batch_is_skipped(out):
    (product,) = oea.quantize(linear(W), out, calibration=[{"x": normal(1, 0, K)}, *SAMPLES]).products
    assert 0.005 < product.error < 0.01


def with_value(value):
    x = normal(1, 4, K)
    x[0, 2, 9] = value
    return {"x": x}


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        ([{"input": normal(1, 4, K)}], r"sample 0 lacks the inputs 'x'; it holds 'input'"),
        ([SAMPLES[0], {"x": normal(4, K)}], r"sample 1: input 'x' has shape \[4, 256\]"),
        ([{"x": normal(1, 4, 100)}], r"input 'x' has shape \[1, 4, 100\]"),
        ([*SAMPLES, with_value(np.nan)], r"sample 3: input 'x' holds NaN"),
        ([with_value(np.inf)], r"sample 0 makes the input of 'product' NaN or infinite"),
        ([], "empty"),
        ([normal(1, 4, K)], "not ndarray"),
        (7, "not int"),
    ],
)
def test_bad_calibration_data_is_named(out, calibration, message):
    with pytest.raises((ValueError, TypeError), match=message):
        oea.quantize(linear(W), out, calibration=calibration)
    assert not list(out.parent.iterdir())


def test_a_sample_on_which_the_model_fails_is_named(out):
    nodes = [node("Gather", ["table", "ids"], ["x"]), node("MatMul", ["x", "w"], ["y"])]
    source = model(nodes, {"ids": declare("ids", [None], np.int64)}, {"table": normal(10, K), "w": W})
    with pytest.raises(ValueError, match=r"fails on calibration sample 1 \(ids \[1\]\)"):
        oea.quantize(source, out, calibration=[{"ids": [3]}, {"ids": [10]}])
