"""What the NumPy functions promise besides their arithmetic."""

import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import onnxruntime_ep_ascend as oea
from tests.operators.products import draw_product
from tests.operators.running import assert_same_bits, multiply


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def byte_swapped(array):
    return array.astype(array.dtype.newbyteorder(">")) if array.dtype.name in ("float32", "int32", "uint64") else array


LAYOUTS = {
    "fortran": lambda array: array.copy("F"),
    "strided": lambda array: np.stack([array, array], -1)[..., 0],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "unaligned and read-only": unaligned,
    "big-endian": byte_swapped,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides_give_the_same_bits(layout, rng):
    for mode in ["K-C", "mixed integers", "zero points", "int8 out", "FP8", "K-G", "MX FP4", "K-G A8W4"] * 3:
        call = draw_product(rng, mode)
        want = multiply(call)
        call.inputs = {name: LAYOUTS[layout](array) for name, array in call.inputs.items()}
        assert_same_bits(multiply(call), want, call)
    x = rng.normal(0, 1, (3, 5, 16)).astype(np.float32)
    assert_same_bits(oea.dynamic_quant(LAYOUTS[layout](x), dst_type="int4"), oea.dynamic_quant(x, dst_type="int4"))


def test_python_numbers_and_numpy_types_are_taken():
    x1, x2 = np.broadcast_to(np.int8(3), (1, 2)), np.ones((2, 2), np.int8)
    out = oea.quant_matmul(x1, x2, 0.5, [1.0, 2.0], x1_offset=1, bias=[2, 4], out_type=ml_dtypes.bfloat16)
    assert (out.dtype, out.tolist()) == (ml_dtypes.bfloat16, [[3, 8]])
    y, _ = oea.dynamic_quant([[1.0, 1.0]], [[1.0, -1.0]], [1], dst_type=np.dtype("int8"), is_symmetrical=np.True_)
    assert y.tolist() == [[127, -127]]


def test_the_functions_feed_each_other(rng):
    x, weight = rng.normal(0, 1, (2, 3, 96)).astype(np.float32), rng.normal(0, 1, (20, 96)).astype(np.float32)
    x1, x1_scale, x1_offset = oea.dynamic_quant(x, is_symmetrical=False)
    x2, x2_scale = oea.dynamic_quant(weight)
    out = oea.quant_matmul(x1, x2.T, x1_scale, x2_scale, x1_offset=x1_offset)
    np.testing.assert_allclose(out, x @ weight.T, atol=0.4)


def test_a_packed_weight_serves_any_activations_and_owns_its_data(rng):
    x2, scale = rng.integers(-128, 128, (40, 9), np.int8), rng.random(9, np.float32)
    weight, original = oea.PackedWeight(x2, x2_scale=scale), x2.copy()
    x2[:] = 0
    for x1_type, shape, out_type in [("int8", (1, 40), "float32"), ("uint8", (2, 7, 40), "bfloat16")] * 2:
        x1, bias = rng.integers(0, 100, shape).astype(x1_type), rng.random(9, np.float32)
        want = oea.quant_matmul(x1, original, x2_scale=scale, bias=bias, out_type=out_type)
        assert_same_bits(oea.quant_matmul(x1, weight, bias=bias, out_type=out_type), want)
        weight = pickle.loads(pickle.dumps(weight)) if x1_type == "uint8" else weight


def test_a_packed_weight_refuses_what_it_was_not_packed_with():
    x1, ones = np.ones((2, 4), np.int8), np.ones(3, np.float32)
    weight = oea.PackedWeight(np.ones((4, 3), np.int8), bias=ones)
    assert oea.quant_matmul(x1, weight, [1.0, 2.0]).tolist() == [[5] * 3, [9] * 3]
    for arguments in ({"x2_scale": ones}, {"transpose_x2": True}, {"bias": ones}, {"x1_scale": ones}):
        with pytest.raises(ValueError, match=next(iter(arguments))):
            oea.quant_matmul(x1, weight, **arguments)
    with pytest.raises(ValueError, match="k = 3"):
        oea.quant_matmul(x1[:, :3], weight)
    with pytest.raises(ValueError, match="x1 is missing"):
        oea.quant_matmul(None, weight)


def test_threads_share_a_packed_weight_and_the_pool(rng):
    x2 = rng.integers(-128, 128, (256, 256), np.int8)
    batches, weight = rng.integers(-128, 128, (24, 64, 256), np.int8), oea.PackedWeight(x2)
    with ThreadPoolExecutor(4) as pool:
        outs = list(pool.map(lambda x1: oea.quant_matmul(x1, weight, out_type="int32", threads=3), batches))
    np.testing.assert_array_equal(outs, batches.astype(np.float64) @ x2)


def test_other_threads_run_during_a_call():
    """With no switching by time, the other thread can only get its turn from a call that gives up the GIL."""
    x, go, ran = np.ones((512, 1024), np.float32), threading.Event(), []
    oea.dynamic_quant(x, threads=1)
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e4)
    try:
        go.set()
        for _ in range(20000):
            oea.dynamic_quant(x, threads=1)
            if ran:
                break
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


FORK = """
import os
import numpy as np
import onnxruntime_ep_ascend as oea

def works():
    return (oea.quant_matmul(np.ones((256, 256), np.int8), np.ones((256, 256), np.int8), threads=3) == 256).all()

assert works()
if os.fork() == 0:
    os._exit(0 if works() and len(os.listdir("/proc/self/task")) >= 3 else 1)
assert os.wait()[1] == 0 and works()
"""


def test_a_forked_child_gets_threads_of_its_own():
    subprocess.run([sys.executable, "-c", FORK], check=True, timeout=600)
