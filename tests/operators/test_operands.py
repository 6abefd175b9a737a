"""The helpers that build operands, against the vendor's published examples and the oracle."""

import en_dtypes
import ml_dtypes
import numpy as np
import onnx
import pytest

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend import nodes, operands
from tests.operators import oracle


def test_group_size():
    assert operands.group_size(m=1, n=128, k=128) == 4303356032
    assert operands.group_size(m=1, n=1, k=32) == 4295032864


@pytest.mark.parametrize(
    ("scale", "offset", "packed", "unpacked"),
    [
        (1.0, 0, 0x000040003F800000, (1.0, 0)),
        (0.1, -3, 0x00007FA03DCCC000, (0.0999755859375, -3)),
        (0.5, 2.5, 0x000040403F000000, (0.5, 2)),
        (1.0, 300, 0x00005FE03F800000, (1.0, 255)),
    ],
)
def test_packed_scales(scale, offset, packed, unpacked):
    assert operands.pack_scale(scale, offset) == packed
    assert operands.unpack_scale(np.uint64(packed)) == unpacked


def test_int4_packing(rng):
    assert operands.pack_int4([1, 2, 3, 4, -1, -2, -8, 7]).tolist() == [0x78EF4321]
    values = rng.integers(-8, 8, (24, 5, 2)).T
    for given in (values, values.astype(ml_dtypes.int4)):
        np.testing.assert_array_equal(operands.pack_int4(given), oracle.encode(values, "int32"), strict=True)
    np.testing.assert_array_equal(operands.unpack_int4(operands.pack_int4(values)), values)


@pytest.mark.parametrize("shape", [(16, 32), (1, 1), (510, 270), (2, 17, 33), (0, 5)])
@pytest.mark.parametrize("format", ["int8", "float4_e2m1fn"])
def test_nz(shape, format, rng):
    matrix = oracle.encode(rng.normal(0, 4, shape), format)
    np.testing.assert_array_equal(operands.to_nz(matrix), oracle.tile_nz(matrix), strict=True)
    np.testing.assert_array_equal(operands.from_nz(operands.to_nz(matrix), shape), matrix, strict=True)


def test_hifloat8(rng):
    codes = np.arange(256, dtype=np.uint8)
    values = codes.view(en_dtypes.hifloat8).astype(np.float32)
    np.testing.assert_array_equal(operands.from_hifloat8(codes), values)
    ladder = np.sort(values[np.isfinite(values)])
    ties = (ladder[:-1] + ladder[1:]) / 2
    wide = np.float32(rng.normal(0, 1, 5000) * 2.0 ** rng.integers(-26, 18, 5000))
    numbers = np.concatenate([values, ties, np.nextafter(ties, 0), wide])
    np.testing.assert_array_equal(operands.to_hifloat8(numbers), oracle.encode(numbers, "hifloat8"))


@pytest.mark.parametrize(("k", "groups", "group_size"), [(64, 1, 0), (512, 2, 0), (100, 4, 32)])
def test_y_offset_makes_a8w4_an_ordinary_product(k, groups, group_size, rng):
    x1, weight = rng.integers(-128, 128, (3, k), np.int8), rng.integers(-8, 8, (k, 16))
    x2, scale = operands.pack_int4(weight), operands.pack_scale(rng.uniform(0.01, 0.02, (groups, 16)))
    y_offset = operands.y_offset(x2, scale, group_size=group_size)
    out = oea.quant_matmul(x1, x2, x2_scale=scale, y_offset=y_offset, group_size=group_size)
    scales = operands.unpack_scale(scale)[0].repeat(group_size or k // groups, 0)[:k]
    np.testing.assert_allclose(out, x1 @ (weight * scales), atol=1e-3)


def test_built_models_are_valid_and_typed():
    quantize = nodes.make_node("DynamicQuantV3", {"x": "x"}, ["q", "s"], dst_type=ml_dtypes.int4)
    inputs = {"x1": "q", "x2": "w", "x1_scale": "s", "bias": "b"}
    multiply = nodes.make_node("QuantMatmulV5", inputs, ["y"], transpose_x2=True, out_type=np.float16)
    constants = {"w": np.ones((5, 8), np.int8), "b": np.ones(5, np.float32)}
    model = nodes.make_model([quantize, multiply], {"x": ("float32", ["tokens", 8])}, ["y"], constants)
    onnx.checker.check_model(model)
    assert list(multiply.input) == ["q", "w", "s", "", "", "", "", "", "b"]
    types = {value.name: value.type.tensor_type for value in [*model.graph.value_info, *model.graph.output]}
    assert types["q"].elem_type == onnx.TensorProto.INT4
    assert (types["y"].elem_type, types["y"].shape.dim[1].dim_value) == (onnx.TensorProto.FLOAT16, 5)
