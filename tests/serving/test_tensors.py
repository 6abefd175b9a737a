"""Encodings at their edges."""

import numpy as np
import pytest

from onnxruntime_ep_ascend.serving.tensors import DTYPES, from_bytes, from_values


@pytest.mark.parametrize(
    ("datatype", "value"),
    [("INT8", 128), ("UINT8", -1), ("BOOL", 2), ("INT32", True), ("FP16", 70000), ("BF16", 1e39), ("BYTES", 1)],
)
def test_a_value_is_never_wrapped_or_overflowed(datatype, value):
    with pytest.raises(ValueError, match=f"{datatype} cannot hold"):
        from_values([value], DTYPES[datatype], [1])


def test_whole_floats_are_integers_and_spoil_no_neighbour():
    assert from_values([2.0, 2**63 - 1], DTYPES["INT64"], [2]).tolist() == [2, 2**63 - 1]


@pytest.mark.parametrize(
    ("datatype", "data", "message"),
    [
        ("BOOL", b"\2", "0 or 1"),
        ("BYTES", b"\5\0\0\0abc", "not 1 strings"),
        ("BYTES", b"\1\0\0\0abc", "not 1 strings"),
        ("BYTES", b"\1\0\0\0\xff", "UTF-8"),
    ],
)
def test_bad_bytes(datatype, data, message):
    with pytest.raises(ValueError, match=message):
        from_bytes(data, DTYPES[datatype], [1])


def test_a_tensor_at_an_odd_offset_is_aligned_for_the_kernels():
    array = from_bytes(memoryview(b"{" + np.arange(3.0).tobytes())[1:], DTYPES["FP64"], [3])
    assert array.flags.aligned and array.tolist() == [0, 1, 2]
