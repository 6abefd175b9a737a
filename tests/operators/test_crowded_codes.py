"""int8 codes that crowd around their zero point, as in real models. Some processors multiply those in pairs."""

import numpy as np
import pytest

from onnxruntime_ep_ascend import nodes
from tests.operators.running import THREAD_COUNTS, create_session


def bell(rng, shape, dtype, centre, spread, outliers):
    """With that share of codes anywhere in the type's range, its two ends among them."""
    limits = np.iinfo(dtype)
    anywhere = np.clip(rng.integers(limits.min - 50, limits.max + 50, shape), limits.min, limits.max)
    near = np.clip(np.rint(rng.normal(centre, spread, shape)), limits.min, limits.max)
    return np.where(rng.random(shape) < outliers, anywhere, near).astype(dtype)


def assert_exact(x_of_rows, x_zero, weight, weight_zero, threads):
    inputs = {name: name for name in ("x1", "x2", "x1_offset", "x2_zero_point")}
    node = nodes.make_node("QuantMatmulV5", inputs, ["out"], out_type="int32")
    constants = {"x2": weight, "x1_offset": x_zero, "x2_zero_point": weight_zero}
    model = nodes.make_model([node], {"x1": (x_zero.dtype, [None, weight.shape[-2]])}, ["out"], constants)
    session = create_session(model, threads)
    for rows in (1, 6, 7, 16, 17, 65, 290):
        x = x_of_rows(rows)
        want = (x - x_zero.astype(np.float64)) @ (weight - weight_zero.astype(np.float64))
        np.testing.assert_array_equal(session.run(None, {"x1": x})[0], want, f"{rows} rows")


@pytest.mark.parametrize(("k", "n"), [(192, 128), (384, 200), (500, 333), (1157, 130)])
@pytest.mark.parametrize(("spread", "outliers"), [(6, 0), (10, 0.003), (34, 0)])
def test_sums_are_exact_whatever_lies_outside_the_crowd(k, n, spread, outliers, isa, rng):
    x_type, weight_type = (np.dtype(rng.choice(["int8", "uint8"])) for _ in range(2))
    x_zero = np.array(np.iinfo(x_type).min + rng.choice([0, 5, 128, 170, 255]), x_type)
    weight_zero = np.array(np.iinfo(weight_type).min + rng.choice([128, 128, 100, 190]), weight_type)
    weight = bell(rng, (k, n), weight_type, weight_zero, spread, outliers)

    def x_of_rows(rows):
        return bell(rng, (rows, k), x_type, x_zero, rng.choice([3, 12]), rng.choice([0, 0.002, 0.015]))

    assert_exact(x_of_rows, x_zero, weight, weight_zero, int(rng.choice(THREAD_COUNTS)))


@pytest.mark.parametrize("wild", ["weight column", "weight row", "activation channel", "last row", "all activations"])
def test_sums_are_exact_where_outliers_come_together(wild, isa, rng):
    weight = bell(rng, (2, 400, 600), np.int8, 0, 8, 0.001)
    if wild.startswith("weight"):
        weight[np.s_[:, :, 70] if wild == "weight column" else np.s_[:, 100:103]] = rng.choice([-128, 127])

    def x_of_rows(rows):
        x = bell(rng, (rows, 400), np.int8, -120, 4, wild == "all activations")
        if wild in ("activation channel", "last row"):
            x[np.s_[-1] if wild == "last row" else np.s_[:, 4]] = 127
        return x

    assert_exact(x_of_rows, np.array(-120, np.int8), weight, np.array(0, np.int8), int(rng.choice(THREAD_COUNTS)))
