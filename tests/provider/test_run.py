"""`run` with the types of ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import onnxruntime_ep_ascend as oea
from tests.provider.graphs import FLOAT, RELEASE, custom_op_session, model_of, ours, session_of

HAS_E8M0 = RELEASE >= (1, 27)
FORMATS = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "int4", "uint4", "float4_e2m1fn"]


def passing_through(**dtypes):
    values = {name: (helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None) for name, dtype in dtypes.items()}
    return session_of(model_of([], values, values))


@pytest.mark.parametrize("name", FORMATS)
def test_every_code_comes_back_in_any_shape_and_order(name):
    if name == "float8_e8m0fnu" and not HAS_E8M0:
        pytest.skip("this ONNX Runtime has no E8M0 type")
    dtype = np.dtype(getattr(ml_dtypes, name))
    carrier = np.dtype(f"u{dtype.itemsize}")
    codes = np.arange(16 if name.endswith(("int4", "e2m1fn")) else 256**dtype.itemsize).astype(carrier).view(dtype)
    session = passing_through(x=dtype, plain=np.int64)
    for x in codes, codes[:15].reshape(3, 5).T, codes[::-3], codes[:0].reshape(2, 0), codes[5:6].reshape(()):
        got, plain = oea.run(session, {"x": x, "plain": np.arange(6).reshape(2, 3).T})
        assert (got.dtype, got.shape, plain.tolist()) == (dtype, x.shape, [[0, 3], [1, 4], [2, 5]])
        np.testing.assert_array_equal(got.view(carrier), x.view(carrier))


def test_outputs_can_be_chosen():
    feeds = {"a": np.ones(2, ml_dtypes.bfloat16), "b": np.zeros(3, np.float32)}
    (only,) = oea.run(passing_through(a=ml_dtypes.bfloat16, b=np.float32), feeds, ["b"])
    assert only.tolist() == [0, 0, 0]


def test_an_array_of_the_same_width_is_not_reinterpreted():
    with pytest.raises(TypeError, match="input 'x' is float16; expected bfloat16"):
        oea.run(passing_through(x=ml_dtypes.bfloat16), {"x": np.ones(2, np.float16)})


@pytest.mark.skipif(not HAS_E8M0, reason="this ONNX Runtime has no E8M0 type")
@pytest.mark.parametrize("open_session", [session_of, custom_op_session])
@pytest.mark.parametrize("weight_scale_type", [ml_dtypes.float8_e8m0fnu, np.uint8])
def test_scales_may_have_onnx_s_own_e8m0_type(open_session, weight_scale_type):
    ones = np.ones((64, 3), ml_dtypes.float8_e4m3fn)
    constants = {"x2": ones, "x2_scale": np.full((1, 3, 2), 127 + 2, np.uint8).view(weight_scale_type)}
    inputs = {"x1": (TensorProto.FLOAT8E4M3FN, [3, 64]), "x1_scale": (TensorProto.FLOAT8E8M0, [3, 1, 2])}
    node = ours("QuantMatmulV5", ["x1", "x2", "x1_scale", "x2_scale"], ["y"])
    session = open_session(model_of([node], inputs, {"y": (FLOAT, None)}, constants))
    (y,) = oea.run(session, {"x1": ones.T, "x1_scale": np.full((3, 1, 2), 0.5, ml_dtypes.float8_e8m0fnu)})
    np.testing.assert_array_equal(y, np.full((3, 3), 64 * 4 * 0.5))
