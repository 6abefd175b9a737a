"""Finding CANN, and sharing it with other libraries."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_ascend as oea
from tests.ascend.calls import Draw, assert_close, projections, routes
from tests.ascend.double import build
from tests.ascend.simulation import run_in_new_process, simulated

pytestmark = pytest.mark.ascend
CALL = projections(Draw().numbers(np.float16, 6, 64))


def check_runs(device="npu"):
    session = CALL.session(device, strict=True)
    assert_close(oea.run(session, CALL.feeds)[0], CALL.on_cpu()[0], 0.005)
    return session


def check_no_npu(reason):
    assert oea.placement(check_runs("auto")) == []
    with pytest.raises(RuntimeError, match=reason):
        CALL.session("npu")


def without_cann(home):
    os.environ["ASCEND_HOME_PATH"] = str(home)
    check_no_npu(f"looked for libacl_rt.so and libascendcl.so in {home}/lib64/, /usr/local/Ascend.*libascendcl.so: .+")


@pytest.mark.skipif(Path("/usr/local/Ascend").exists(), reason="CANN is installed")
def test_without_cann_there_is_no_npu_and_the_error_says_what_was_tried(tmp_path):
    (tmp_path / "lib64").mkdir()
    (tmp_path / "lib64/libascendcl.so").write_text("cut short")
    run_in_new_process(without_cann, tmp_path)


@simulated("a2", devices=0)
def test_cann_without_a_device(cann):
    check_no_npu("finds no NPU: aclrtGetDeviceCount returned 207004: EZ9999: no device was found")


@simulated("Ascend910B")
def test_a_chip_without_the_operators(cann):
    check_no_npu("the NPU is an Ascend910B, but only A2")


@simulated("a2", layout="runtime only")
def test_cann_without_its_operator_libraries(cann):
    check_no_npu("libnnopbase.so does not load")


@simulated("a3", layout="old", release=(8, 3, 0))
def test_the_libraries_of_older_releases(cann):
    assert routes(check_runs("auto")) == ["native", "native"]


@simulated("a2", layout="half of V5")
def test_a_missing_operator_is_a_fallback(cann):
    (got,), (quantize, product) = CALL.on_npu()
    assert quantize.route == "native" and "this release of CANN has no aclnnQuantMatmulV5" in product.reason
    assert_close(got, CALL.on_cpu()[0], 0.005)


@simulated("a3", devices=16)
def test_every_npu_is_a_device(cann):
    check_runs("npu:15")
    listed = [device for device in ort.get_ep_devices() if device.device.type == ort.OrtHardwareDeviceType.NPU]
    assert sorted(device.ep_options["device"] for device in listed) == sorted(f"npu:{index}" for index in range(16))
    assert listed[0].ep_metadata.items() >= {"soc": "Ascend910_9382", "chip": "A3", "cann": "9.2.0"}.items()
    assert {device for _, device in cann.launches} == {15}
    with pytest.raises(RuntimeError, match="device npu:16 is not available"):
        CALL.session("npu:16")


@simulated("a2", devices=2)
def test_beside_a_library_that_initialized_cann_first(cann):
    runtime = ctypes.CDLL(os.environ["ASCEND_HOME_PATH"] + "/lib64/libacl_rt.so")
    assert runtime.aclInit(None) == runtime.aclrtSetDevice(1) == 0
    session = check_runs("npu:0")
    assert cann.current_device == 1
    del session
    assert cann.current_device == 1 and not cann.leaks()


def test_a_session_may_outlive_the_runtime(cann_folder):
    program = (
        "import sys, pathlib; from tests.ascend import double, test_loading;"
        "double.Cann('Ascend910B3').install(pathlib.Path(sys.argv[1]));"
        "session = test_loading.check_runs()"
    )
    command = [sys.executable, "-c", program, build(cann_folder, "split")]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=900)
    assert (ended.returncode, ended.stderr) == (0, "")
