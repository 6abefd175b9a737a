"""ort-ascend devices"""

import contextlib
import io
import json

import pytest

from onnxruntime_ep_ascend import chips
from onnxruntime_ep_ascend.cli.main import main
from tests.ascend.simulation import simulated

MODES = {"a2": 52, "a3": 52, "950": 293, "310p": 7}
SELF_TEST = ["--self-test", "--size", "3", "64", "16"]


def devices(*arguments):
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        status = main(["devices", *arguments])
    return status, printed.getvalue()


@simulated("a2", devices=2)
def test_lists_the_kernels_and_each_npu(cann):
    status, text = devices()
    cpu, *npus = text.splitlines()
    assert status == 0 and cpu.startswith("cpu: ") and "portable" in cpu
    assert [line.partition(", from ")[0] for line in npus] == [f"npu:{i}: Ascend910B3 (A2), CANN 9.2.0" for i in (0, 1)]
    assert [npu["soc"] for npu in json.loads(devices("--json")[1])["npus"]] == ["Ascend910B3"] * 2
    assert devices("--self-test", "--npu", "2") == (1, "error: --npu is 2; the NPUs here are 0 to 1\n")
    assert devices("--self-test", "--size", "1", "0", "1")[1].startswith("error: size is (1, 0, 1)")


@simulated("a2", devices=0)
def test_without_an_npu(cann):
    status, text = devices()
    assert status == 0 and "no NPU: " in text
    status, text = devices("--self-test")
    assert status == 1 and text.startswith("error: there is no NPU to test: ")


@pytest.mark.parametrize("chip", chips.TARGETS)
@simulated()
def test_the_self_test_passes_every_mode(cann, chip):
    status, text = devices(*SELF_TEST, "--json")
    results = json.loads(text)["results"]
    assert status == 0, [result for result in results if result["outcome"] != "passed"]
    assert len({result["mode"] for result in results}) == len(results) == MODES[chip], len(results)
    assert all(result["npu_seconds"] > 0 and result["cpu_seconds"] > 0 for result in results)
    assert cann.launches.total() == 4 * len(results)


@simulated("310p", devices=2, refusals=True)
def test_the_report_names_each_kind_of_failure(cann):
    cann.miscomputes = lambda operator, outputs: outputs[0].type == "INT8" and operator == "QuantMatmulWeightNz"
    cann.refuses = lambda operator, inputs: operator == "QuantMatmulWeightNz" and inputs[2] is not None
    cann.fail_at = "aclrtSynchronizeStream"
    status, text = devices(*SELF_TEST, "--npu", "1")
    assert status == 1 and text.endswith("\n2 of 7 passed\n"), text
    for expected in (
        "- onnxruntime-ep-ascend ",
        "- npu:1: Ascend310P3 (310P), CANN 9.2.0",
        "| npu:1 | DynamicQuantV3 | pertoken float16 -> int8 | fault: aclrtSynchronizeStream returned 507015",
        "| T-C int8 x int8 -> float16 | passed | ",
        "| T-C int8 x int8 -> int8 | mismatch: ",
        "| K-C int8 x int8 -> float16 | refused: aclnnQuantMatmulWeightNzGetWorkspaceSize returned 561002",
    ):
        assert expected in text, text
