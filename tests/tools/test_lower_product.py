"""The lowered QuantMatmulV5 agrees with the kernels in every mode, with its operands constant or fed."""

from random import Random

import ml_dtypes
import numpy as np
import onnx
import pytest

from onnxruntime_ep_ascend.nodes import make_node
from onnxruntime_ep_ascend.operands import group_size, pack_int4, pack_scale, to_hifloat8, to_nz
from tests.provider.graphs import RELEASE
from tests.tools.lowering_checks import build, check_lowering

M, K, N = 6, 80, 16
E4M3, E5M2, FP4 = "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"
random = np.random.default_rng(0)


def codes(dtype, *shape):
    if dtype == "hifloat8":
        return to_hifloat8(random.standard_normal(shape))
    if "float" in dtype:
        return random.uniform(-4, 4, shape).astype(dtype)
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(random.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def scales(*shape, dtype=np.float32):
    return np.asarray(random.uniform(0.01, 0.05, shape)).astype(dtype)


def exponents(*shape):
    return random.integers(122, 130, shape, np.uint8)


def case(x1="int8", x2="int8", *, batch=(), **rest):
    x1 = codes(x1, *batch, M, K) if isinstance(x1, str) else x1
    return {"x1": x1, "x2": codes(x2, K, N) if isinstance(x2, str) else x2, **rest}


INT_BIAS = random.integers(-9999, 9999, N, np.int32)
CASES = {
    "no scales": case(),
    "T-T packed": case(x2_scale=pack_scale([0.01]), bias=INT_BIAS, out_type="float16"),
    "T-C": case(x1_scale=scales(1, 1, 1), x2_scale=scales(N, dtype=np.float16), bias=scales(1, N)),
    "K-C": case(x1_scale=scales(M), x2_scale=scales(N, dtype="bfloat16"), bias=scales(N), out_type="bfloat16"),
    "small weights": case(x2=codes("int8", K, N) // 2, x2_zero_point=codes("int8", N)),
    "tokens": case(batch=(2, 3), x1_scale=scales(2, 3, M)),
    "tokens with a 1": case(batch=(2,), x1_scale=scales(2, M, 1)),
    "tokens flattened": case(batch=(2, 3), x1_scale=scales(6 * M)),
    "tokens flattened with a 1": case(batch=(2,), x1_scale=scales(2 * M, 1)),
    "tokens of one batch": case(batch=(2,), x1_scale=scales(M), x1_offset=codes("int8", 1, M)),
    "batches": case("int8", codes("int8", 3, K, N), batch=(2, 1), x2_scale=scales(3, 1, N), bias=scales(2, 3, 1, N)),
    "transposed": case(
        codes("int8", K, M), codes("int8", N, K), x1_scale=scales(M, 1), x2_scale=scales(1, N), transpose_x1=1,
        transpose_x2=1,
    ),
    "unsigned": case("uint8", "uint8", x1_offset=codes("uint8"), x2_zero_point=codes("uint8", N), x2_scale=scales(N)),
    "signed offset": case(x1_offset=codes("int8", 1), x2_zero_point=codes("int8"), out_type="int32", bias=INT_BIAS),
    "token offsets to int32": case("uint8", x1_offset=codes("uint8", M), x2_scale=scales(N), out_type="int32"),
    "fractional offsets": case(x1_offset=scales(M) * 99, x2_zero_point=scales(N) * 99, x1_scale=scales(M)),
    "int8 out, packed offset": case(x2_scale=pack_scale(scales(N) / 9, np.arange(N) * 31 - 250), out_type="int8"),
    "int8 out, given offset": case(x2_scale=scales(N) / 9, x2_offset=scales(N) * 999, bias=INT_BIAS, out_type="int8"),
    "long k": case(np.full((2, 40000), 255, np.uint8), np.full((40000, 3), 128, np.uint8)),
    "int4": case("int4", "int4", x1_scale=scales(M), x2_scale=scales(N)),
    "uint4, odd": case(codes("int8", 3, 5), codes("uint4", 5, 7), x2_zero_point=codes("uint4", 7)),
    "int4 in int32": case(
        pack_int4(codes("int4", M, K)), pack_int4(codes("int4", N, K)), x2_scale=scales(N), transpose_x2=1
    ),
    "NZ": case(x2=to_nz(codes("int8", K, 40)), x2_scale=scales(40), x2_format="nz"),
    "NZ transposed": case(x2=to_nz(codes("int8", 21, K)), x2_format="nz", transpose_x2=1, n=21),
    "A8W4": case(
        x2=pack_int4(codes("int4", K, N)), x1_scale=scales(M, 1), x2_scale=pack_scale(scales(2, N)), y_offset=scales(N),
        group_size=40,
    ),
    "A4W4": case(
        "int4", codes("int4", N, K), x1_scale=scales(M, 1), x2_scale=scales(2, N), transpose_x2=1,
        x2_offset=scales(2, N, dtype=np.float16) * 50,
    ),
    "uneven groups": case(x2="uint4", x2_scale=scales(3, N), x2_zero_point=codes("uint4", 3, N), group_size=32),
    "groups after n": case(x2=codes("int4", N, K), x2_scale=scales(N, 5), x1_scale=scales(M, 5), transpose_x2=1),
    "groups of flattened tokens": case(batch=(2,), x1_scale=scales(2 * M, 3), group_size=32),
    "G-B": case(x1_scale=scales(M, 3), x2_scale=scales(3, 3), bias=scales(N), group_size=group_size(m=1, n=6, k=32)),
    "B-B": case(E4M3, E5M2, x1_scale=scales(2, 3), x2_scale=scales(3, 2), group_size=group_size(m=4, n=8, k=32)),
    "B-B derived": case("hifloat8", "hifloat8", x1_scale=scales(3, 2), x2_scale=scales(2, 4), hifloat8=1),
    "FP8, bias first": case(E4M3, E4M3, x1_scale=scales(M), x2_scale=scales(N), bias=scales(N) * 99),
    "FP8, bias last": case(E5M2, E4M3, x1_scale=scales(1), x2_scale=scales(N), bias=scales(N), bias_after_scale=1),
    "MX": case(E4M3, E4M3, x1_scale=exponents(M, 2, 2), x2_scale=exponents(2, N, 2), bias=scales(N)),
    "MX transposed": case(
        codes(E4M3, K, M), codes(FP4, N, K), x1_scale=exponents(2, M, 2), transpose_x1=1, transpose_x2=1,
        x2_scale=exponents(N, 2, 2).view(ml_dtypes.float8_e8m0fnu),
    ),
    "MX, one group": case(codes(E4M3, M, 20), codes(E5M2, 20, N), x2_scale=exponents(1, N, 2), bias=scales(N)),
    "T-CG": case(
        E4M3, codes(FP4, N, K), x2_scale=scales(N, 3, dtype="bfloat16"), y_scale=pack_scale(-scales(1, N)),
        group_size=32, transpose_x2=1,
    ),
}  # fmt: skip


def product_model(arguments, fed):
    arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    attributes = {name: value for name, value in arguments.items() if name not in arrays}
    feeds = {name: array for name, array in arrays.items() if fed(name) and array.dtype != FP4}
    constants = {name: array for name, array in arrays.items() if name not in feeds}
    return [make_node("QuantMatmulV5", {name: name for name in arrays}, ["out"], **attributes)], feeds, constants


@pytest.mark.parametrize("fed", [lambda name: name == "x1", lambda name: True], ids=["constant", "fed"])
@pytest.mark.parametrize("name", CASES)
def test_every_mode(name, fed):
    if name == "MX transposed" and RELEASE < (1, 27):
        pytest.skip("this ONNX Runtime cannot hand ONNX's E8M0 type to a plugin")
    nodes, feeds, constants = product_model(CASES[name], fed)
    check_lowering(build(nodes, feeds, ["out"], constants), feeds)


@pytest.mark.parametrize("name", [name for name in CASES if "token" in name] + ["K-C", "G-B", "B-B", "MX", "NZ"])
def test_token_counts_that_only_a_run_tells(name):
    nodes, feeds, constants = product_model(CASES[name], lambda name: name.startswith("x1"))
    hidden = {M: "m", 2 * M: None, 6 * M: None}
    shapes = {name: [hidden.get(dim, dim) for dim in array.shape] for name, array in feeds.items()}
    shapes["x1"][:-2] = [None] * (feeds["x1"].ndim - 2)
    check_lowering(build(nodes, feeds, ["out"], constants, shapes=shapes), feeds)


GROUPS = {"quant_mode": "pergroup", "group_size": 32}
MX = GROUPS | {"scale_type": "float8_e8m0fnu"}
CHAINS = {
    "int8": ({}, {"x2": codes("int8", K, N), "x2_scale": scales(N)}),
    "asymmetric": ({"is_symmetrical": 0}, {"x2": codes("int8", K, N), "x2_scale": scales(N)}),
    "exact": ({"dst_type": "uint8", "is_symmetrical": 0, "quant_mode": "pertensor"}, {"x2": codes("uint8", K, N)}),
    "a4w4": ({"dst_type": "int32"}, {"x2": codes("int4", K, N)}),
    "w4a8": (GROUPS, {"x2": codes("uint4", N, K), "x2_scale": scales(N, 3), "transpose_x2": 1, "group_size": 32}),
    "fp8": ({"dst_type": E4M3}, {"x2": codes(E4M3, K, N), "x2_scale": scales(N), "bias": scales(N)}),
    "hifloat8": ({"dst_type": "hifloat8"}, {"x2": codes("hifloat8", K, N), "hifloat8": 1}),
    "mxfp4": (MX | {"dst_type": FP4}, {"x2": codes(FP4, K, N), "x2_scale": exponents(2, N, 2)}),
}


@pytest.mark.parametrize("shape", [["b", None, K], None], ids=["ranked", "unranked"])
@pytest.mark.parametrize("name", CHAINS)
def test_codes_between_our_nodes_need_no_later_opset(name, shape):
    quantization, weight = CHAINS[name]
    made = ["x1", "x1_scale", "x1_offset"][: 3 - quantization.get("is_symmetrical", 1)]
    (product,), _, constants = product_model(dict.fromkeys(made, np.empty(0)) | weight, lambda name: name in made)
    nodes = [make_node("DynamicQuantV3", {"x": "x"}, made, **quantization), product]
    sizes = [(2, 3, K), (1, 1, K), (2, 0, K) if shape else (4, K)]
    inputs = [{"x": random.standard_normal(size, np.float32)} for size in sizes]
    lowered = check_lowering(build(nodes, inputs[0], ["out"], constants, shapes={"x": shape}), *inputs)
    assert lowered.opset_import[0].version == 11
    stored = max(len(tensor.raw_data) for tensor in lowered.graph.initializer if tensor.data_type != 1)
    assert stored <= len(onnx.numpy_helper.from_array(weight["x2"]).raw_data)


def test_full_range_weights_avoid_the_kernel_that_saturates():
    def weight_type(name):
        nodes, feeds, constants = product_model(CASES[name], lambda name: name == "x1")
        graph = check_lowering(build(nodes, feeds, ["out"], constants), feeds).graph
        (product,) = (node for node in graph.node if node.op_type == "MatMulInteger")
        return next(tensor.data_type for tensor in graph.initializer if tensor.name == product.input[1])

    assert weight_type("no scales") == onnx.TensorProto.UINT8
    assert weight_type("small weights") == onnx.TensorProto.INT8


def random_product(draw):
    """Sizes that often coincide, so that a scale's shape can be read in several ways."""
    m, n = (draw.choice([1, 2, 4, 128]) for _ in range(2))
    k = draw.choice([2, 4, 64, 256])
    arguments = {
        "group_size": group_size(m=draw.choice([0, 0, 1, 2]), n=draw.choice([0, 0, 1, 2]), k=draw.choice([0, 0, 2, 32]))
    }
    for name, dims in [("x1", [m, k]), ("x2", [k, n])]:
        batch = draw.choice([[], [], [1], [2], [2, 1]])
        arguments[f"transpose_{name}"] = transposed = draw.choice([0, 1])
        arguments[name] = codes("int8", *batch, *(dims[::-1] if transposed else dims))
        lines = m if name == "x1" else n
        shape = [draw.choice([1, 2, 4, lines, lines, 2 * lines]) for _ in range(draw.choice([1, 2, 2]))]
        shape = draw.choice([[], batch, [1]]) + shape
        zero_point = "x1_offset" if name == "x1" else "x2_zero_point"
        parameters = [{f"{name}_scale": scale} for scale in (scales(*shape), exponents(*shape, 2))]
        arguments |= draw.choice([*parameters, {zero_point: codes("int8", *shape)}, {}])
    return arguments


def test_whatever_layout_the_resolver_takes_means_the_same_lowered():
    draw, checked = Random(0), 0
    while checked < 150:
        nodes, feeds, constants = product_model(random_product(draw), lambda name: name == "x1")
        hidden = {"x1": [None] * feeds["x1"].ndim} if checked % 2 else {}
        try:
            build(nodes, feeds, ["out"], constants)
            model = build(nodes, feeds, ["out"], constants, shapes=hidden)
        except ValueError:
            continue
        try:
            check_lowering(model, feeds)
            checked += 1
        except ValueError as refusal:
            assert hidden and "only a run tells" in str(refusal)
