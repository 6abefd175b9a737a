"""OpenVINO as a peer. It is an optional install: `--peers` leaves it out."""

import sys
from collections.abc import Mapping
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np

from onnxruntime_ep_ascend.timing import Call


@cache
def openvino() -> ModuleType:
    # Importing the model converter, which we do not use, would send a usage report over the network.
    sys.modules["openvino.tools.ovc"] = None
    import openvino

    return openvino


def compile_request(model: Any, threads: int, precision: str = "f32", **properties: object) -> Any:
    """`model` is a path or an `openvino.Model`. Left alone, OpenVINO would run float32 layers in bfloat16."""
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
        "ENABLE_CPU_PINNING": False,  # pinning would confine this thread, and the other engines with it
    }
    return openvino().Core().compile_model(model, "CPU", settings | properties).create_infer_request()


def bound_call(request: Any, feeds: Mapping[str, np.ndarray]) -> Call:
    """A run that copies neither inputs nor outputs."""
    for name, array in feeds.items():
        request.set_tensor(name, openvino().Tensor(array, shared_memory=array.size > 0))
    return partial(request.infer, share_outputs=True)
