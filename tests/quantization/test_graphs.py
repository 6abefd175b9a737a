"""The ways in which a float export spells its products."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxruntime_ep_ascend as oea
from tests.quantization.graphs import declare, error, linear, model, node, nodes_of, normal, ours, stock, stored

K, N = 160, 48
W = normal(K, N)


def gemm(c=None, shape=(None, K), weight=W, fed=None, **attributes):
    constants = {"w": weight} | ({} if c is None else {"c": c})
    inputs = ["x", "w", *(["c"] if c is not None or fed else [])]
    return model([node("Gemm", inputs, ["y"], **attributes)], {"x": shape, **(fed or {})}, constants)


def matmul(shape, weight=W, order=("x", "w"), opset=17):
    return model([node("MatMul", order, ["y"])], {"x": shape}, {"w": weight}, opset=opset)


SPELLINGS = {
    "gemm": (gemm(normal(N)), {"x": (9, K)}),
    "gemm with factors": (gemm(normal(1, N), alpha=0.5, beta=-2.0), {"x": (9, K)}),
    "gemm transposed": (gemm(shape=(K, None), weight=W.T, transA=1, transB=1), {"x": (K, 9)}),
    "gemm with a matrix c": (gemm(normal(9, N)), {"x": (9, K)}),
    "gemm with a fed c": (gemm(fed={"c": (9, 1)}), {"x": (9, K), "c": (9, 1)}),
    "vector activation": (matmul([K]), {"x": (K,)}),
    "rank 7": (matmul([1, 1, 2, 1, 1, 3, K]), {"x": (1, 1, 2, 1, 1, 3, K)}),
    "unknown rank": (matmul(None), {"x": (2, 3, K)}),
    "opset 11": (matmul([2, 3, K], opset=11), {"x": (2, 3, K)}),
    "opset 21": (matmul([2, 3, K], opset=21), {"x": (2, 3, K)}),
    "weight first": (matmul([2, K, 7], W.T, ("w", "x")), {"x": (2, K, 7)}),
    "weight first in gemm": (
        model([node("Gemm", ["w", "x", "c"], ["y"], transB=1)], {"x": [7, K]}, {"w": W.T, "c": normal(7)}),
        {"x": (7, K)},
    ),
    "constant node and transpose": (
        model(
            [
                node("Constant", [], ["t"], value=numpy_helper.from_array(W.T)),
                node("Transpose", ["t"], ["w"]),
                node("MatMul", ["x", "w"], ["y"]),
            ],
            {"x": [None, K]},
            {},
        ),
        {"x": (5, K)},
    ),
    "two in a row": (
        model(
            [node("MatMul", ["x", "w"], ["h"]), node("Gemm", ["h", "v", "h"], ["y"])],
            {"x": [None, K]},
            {"w": W, "v": normal(N, N)},
        ),
        {"x": (5, K)},
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("target", "calibrated"), [("cpu", False), ("cpu", True), ("a2", False)])
def test_products_are_quantized_however_they_are_spelled(out, spelling, target, calibrated):
    source, shapes = SPELLINGS[spelling]
    feeds = {name: normal(*shape) for name, shape in shapes.items()}
    report = oea.quantize(source, out, calibration=[feeds] if calibrated else None, target=target)
    assert not report.unfused
    assert error(ours(out, feeds), stock(source, feeds)) < 0.016


@pytest.mark.parametrize("k", [40, K])
@pytest.mark.parametrize("scheme", ["w8a8", "w4a8"])
def test_a_batch_of_weights_has_scales_for_each(out, k, scheme):
    weight, x = normal(3, k, N) * np.float32([1, 100, 0.01])[:, None, None], normal(3, 16, k)
    assert not oea.quantize(matmul([3, None, k], weight), out, scheme).unfused
    for actual, expected in zip(ours(out, {"x": x}), x @ weight, strict=True):
        assert error(actual, expected) < (0.01 if scheme == "w8a8" else 0.085)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (matmul([2, K], normal(K)), "vector"),
        (model([node("MatMul", ["x", "w"], ["y"])], {"x": [2, K]}, {"w": W.astype("f8")}, dtype="f8"), "double"),
        (model([node("MatMul", ["x", "z"], ["y"])], {"x": [2, K], "z": [K, 2]}, {}), "activations"),
    ],
)
def test_what_cannot_be_quantized_is_left_with_its_reason(out, source, reason):
    (product,) = oea.quantize(source, out).unfused
    assert reason in product.reason
    assert nodes_of(out, "MatMul")


def three_projections():
    nodes = [node("MatMul", ["x", name], [f"{name}x"], name=f"layer/{name}") for name in "qkv"]
    nodes.append(node("Sum", ["qx", "kx", "vx"], ["y"]))
    return model(nodes, {"x": [None, K]}, {name: normal(K, N, seed=ord(name)) for name in "qkv"})


@pytest.mark.parametrize("calibration", [None, {"x": normal(50, K)}])
def test_products_of_one_activation_share_its_quantization(out, calibration):
    oea.quantize(three_projections(), out, calibration=calibration, layers=False)
    assert (len(nodes_of(out, "DynamicQuantV3")), len(nodes_of(out, "QuantMatmulV5"))) == (1, 3)


def test_a_shared_cast_is_reported_once(out):
    report = oea.quantize(three_projections(), out, target="a2", layers=False)
    assert len(report.casts) == len(nodes_of(out, "Cast")) == 4


def test_filters_choose_the_products(out):
    report = oea.quantize(three_projections(), out, include=iter(["layer/*"]), exclude="layer/k")
    assert [product.name for product in report.fused] == ["layer/q", "layer/v"]
    assert [found.name for found in nodes_of(out, "MatMul")] == ["layer/k"]


def test_weights_listed_as_inputs_give_the_same_model(out, tmp_path):
    listed = linear(W, normal(N))
    listed.graph.input.extend([declare("w", W.shape), declare("b", [N])])
    oea.quantize(listed, out)
    oea.quantize(linear(W, normal(N)), tmp_path / "clean.onnx")
    assert onnx.load(out).graph == onnx.load(tmp_path / "clean.onnx").graph


@pytest.mark.parametrize("calibrated", [False, True])
def test_branches_store_a_shared_weight_once(out, calibrated):
    def branch(name, step):
        nodes = [node(step, ["x"], [f"{name}x"]), node("MatMul", [f"{name}x", "w"], [name], name=name)]
        return helper.make_graph(nodes, name, [], [declare(name)])

    choice = node("If", ["first"], ["y"], then_branch=branch("then", "Neg"), else_branch=branch("else", "Tanh"))
    source = model([choice], {"x": [None, K], "first": declare("first", [], bool)}, {"w": W})
    feeds = [{"x": normal(40, K), "first": np.array(first)} for first in (True, False)]
    report = oea.quantize(source, out, calibration=feeds[:1] if calibrated else None)

    assert sum(array.size == W.size for array in stored(out).values()) == 1
    assert {product.name for product in report.fused if product.error} == ({"then"} if calibrated else set())
    for sample in feeds:
        assert error(ours(out, sample), stock(source, sample)) < 0.01


def test_a_loop_body_is_quantized_by_the_rules_alone(out):
    body = helper.make_graph(
        [node("MatMul", ["h", "w"], ["next"]), node("Identity", ["go"], ["again"])],
        "body",
        [declare("i", [], np.int64), declare("go", [], bool), declare("h", [4, N])],
        [declare("again", [], bool), declare("next", [4, N])],
    )
    constants = {"w": normal(N, N), "count": np.int64(2), "true": np.True_}
    source, x = model([node("Loop", ["count", "true", "x"], ["y"], body=body)], {"x": [4, N]}, constants), normal(4, N)
    (product,) = oea.quantize(source, out, calibration={"x": x}).fused
    assert product.error is None
    assert error(ours(out, {"x": x}), stock(source, {"x": x})) < 0.015


def test_external_data_stays_external(tmp_path, out):
    source, x = tmp_path / "source.onnx", normal(1, 40, K)
    onnx.save(linear(W), source, save_as_external_data=True, location="weights")
    oea.quantize(source, out, calibration={"x": x})
    assert W.size <= (tmp_path / "out.onnx.data").stat().st_size < W.nbytes
    assert error(ours(out, {"x": x}), x @ W) < 0.01


def language_model(dtype, table):
    nodes = [
        node("Gather", ["table", "ids"], ["e"], name="embed"),
        node("Constant", [], ["half"], value=numpy_helper.from_array(np.array(0.5, dtype))),
        node("Cast", ["ids"], ["numbers"], to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype))),
        node("Transpose", ["numbers"], ["column"]),
        node("Add", ["e", "x"], ["sum"]),
        node("Mul", ["sum", "half"], ["scaled"]),
        node("Tanh", ["scaled"], ["h"]),
        node("Transpose", ["table"], ["tied"]),
        node("MatMul", ["h", "tied"], ["y"]),
    ]
    inputs = {"ids": declare("ids", [None], np.int64), "x": [None, K]}
    return model(nodes, inputs, {"table": table.astype(dtype)}, ["y", "column"], dtype)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("target", ["cpu", "a2"])
@pytest.mark.parametrize("calibrated", [False, True])
def test_16_bit_models_load_and_keep_their_interface(out, dtype, target, calibrated):
    table, ids, x = normal(200, K).astype(dtype), np.arange(0, 200, 5), normal(40, K).astype(dtype)
    feeds = {"ids": ids, "x": x}
    report = oea.quantize(language_model(dtype, table), out, calibration=[feeds] if calibrated else None, target=target)

    y, exact = ours(out, feeds), table.astype(np.float32)
    assert report.fused
    assert y.dtype == dtype
    assert error(y, np.tanh(0.5 * (exact[ids] + x.astype(np.float32))) @ exact.T) < 0.012
    assert all(array.itemsize <= 2 for array in stored(out).values() if array.size == table.size)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_embedding_tables_can_be_stored_in_8_bits(out, dtype):
    table = normal(200, K) * np.geomspace(0.01, 10, 200, dtype=np.float32)[:, None]
    table[9] = 0
    inputs = {"ids": declare("ids", [1, None], np.int64)}
    source = model([node("Gather", ["table", "ids"], ["y"])], inputs, {"table": table.astype(dtype)}, dtype=dtype)
    oea.quantize(source, out, embeddings=True)

    assert out.stat().st_size < 1.1 * table.size
    rows = ours(out, {"ids": np.arange(200)[None]})[0]
    assert (np.abs(rows - table) <= np.abs(table).max(axis=1, keepdims=True) / 200).all()
