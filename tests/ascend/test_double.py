"""The double is as strict as the other tests take it to be, and its arithmetic matches published device output."""

import ctypes
import os
import signal

import numpy as np
import pytest

from tests.ascend.double.errors import Failure, Misuse
from tests.ascend.simulation import simulated

FLOAT32, FLOAT16, INT8 = 0, 1, 2


def made_by(function, *arguments):
    result = ctypes.c_void_p()
    function(ctypes.addressof(result), *arguments)
    return result.value


def describe(cann, kind, shape, address):
    dims, strides = np.int64(shape), np.int64([np.prod(shape[axis + 1 :]) for axis in range(len(shape))])
    rank = len(shape)
    return cann.aclCreateTensor(
        dims.ctypes.data, rank, kind, strides.ctypes.data, 0, 2, dims.ctypes.data, rank, address
    )


@simulated("a2")
def test_device_memory_faults_when_the_host_touches_it(cann):
    cann.aclrtSetDevice(0)
    address = made_by(cann.aclrtMalloc, 64, 0)
    if (child := os.fork()) == 0:
        ctypes.string_at(address, 1)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGSEGV
    assert cann.leaks() == {"blocks": 1}
    cann.aclrtFree(address)


@simulated("a2")
def test_one_call_from_start_to_end(cann):
    with pytest.raises(Misuse, match="no context"):
        made_by(cann.aclrtMalloc, 64, 0)
    cann.aclrtSetDevice(0)
    stream, memory = made_by(cann.aclrtCreateStream), made_by(cann.aclrtMalloc, 4096, 0)
    # From the page of torch_npu.npu_dynamic_quant.
    x = np.float16([[0.7261, 0.3726, 0.9126], [0.9023, 0.9990, 0.1279], [0.8628, 0.6240, 0.9028]])
    y = np.zeros((3, 3), np.int8)
    with pytest.raises(Misuse, match="pinned"):
        cann.aclrtMemcpyAsync(memory, x.nbytes, x.ctypes.data, x.nbytes, 1, stream)
    cann.aclrtMemcpy(memory, x.nbytes, x.ctypes.data, x.nbytes, 1)
    with pytest.raises(Misuse, match="aligned"):
        describe(cann, INT8, (3, 3), memory + 16)
    tensors = [
        describe(cann, *form)
        for form in [(FLOAT16, (3, 3), memory), (INT8, (3, 3), memory + 64), (FLOAT32, (3,), memory + 128)]
    ]
    size = ctypes.c_uint64()

    def prepare():
        arguments = (tensors[0], None, None, INT8, *tensors[1:], None, ctypes.addressof(size))
        return made_by(lambda executor: cann.aclnnDynamicQuantV2GetWorkspaceSize(*arguments, executor))

    with pytest.raises(Failure, match="not supported on this SoC"):
        cann.aclnnDynamicQuantV3GetWorkspaceSize(*[None] * 11)
    for offset, short, complaint in ((256, 1, "not the workspace"), (160, 0, "overlaps"), (3584, 0, "past the end")):
        executor = prepare()
        with pytest.raises(Misuse, match=complaint):
            cann.phase_2("DynamicQuantV2", memory + offset, size.value - short, executor, stream)
    launch = ("DynamicQuantV2", memory + 256, size.value, prepare(), stream)
    cann.phase_2(*launch)
    for too_soon, complaint in (
        (lambda: cann.phase_2(*launch), "not a live executor"),
        (lambda: cann.aclrtFree(memory), "still uses"),
        (lambda: cann.aclrtMemcpy(y.ctypes.data, 9, memory + 64, 9, 2), "does not wait"),
        (lambda: cann.aclrtDestroyStream(stream), "not synchronized"),
    ):
        with pytest.raises(Misuse, match=complaint):
            too_soon()

    cann.aclrtSynchronizeStream(stream)
    cann.aclrtMemcpy(y.ctypes.data, 9, memory + 64, 9, 2)
    assert y.tolist() == [[101, 52, 127], [115, 127, 16], [121, 88, 127]]
    for tensor in tensors:
        cann.aclDestroyTensor(tensor)
    cann.aclrtFree(memory)
    cann.aclrtDestroyStream(stream)
