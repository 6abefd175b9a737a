import os
import zlib

import numpy as np
import pytest

from onnxruntime_ep_ascend import available_isas


@pytest.fixture(params=available_isas())
def isa(request, monkeypatch):
    monkeypatch.setenv("ORT_ASCEND_ISA", request.param)
    return request.param


@pytest.fixture
def rng(request):
    """Seeded by the test's name, so each instruction set and mode meets shapes of its own, the same in every run."""
    return np.random.default_rng([int(os.environ.get("TEST_SEED", "0")), zlib.crc32(request.node.name.encode())])
