"""The onnx package's own node cases, after `fuse`."""

import importlib

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as onnx_cases

from tests.rewrite.graphs import fuse, operators, run

# Importing a module registers its cases. Collecting those of every operator would take seconds.
for module in "matmulinteger", "qlinearmatmul", "dynamicquantizelinear":
    importlib.import_module(f"{onnx_cases.__name__}.{module}")
CASES = [
    case
    for case in onnx_cases._NodeTestCases
    if case.name.startswith(("test_matmulinteger", "test_qlinearmatmul", "test_dynamicquantizelinear"))
]


def test_the_cases_were_found():
    assert len(CASES) >= 15


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case):
    model = onnx.load_from_string(case.model.SerializeToString())
    model.ir_version = min(model.ir_version, 10)
    fused, _ = fuse(model)
    assert not {"MatMulInteger", "QLinearMatMul"} & set(operators(fused))
    for inputs, expected in case.data_sets:
        feeds = {info.name: np.asarray(array) for info, array in zip(model.graph.input, inputs, strict=True)}
        for result, wanted in zip(run(fused, feeds), expected, strict=True):
            np.testing.assert_array_equal(result, wanted, strict=True)
