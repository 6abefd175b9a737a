"""Counts what a warm run of the hub's int8 MiniLM asks of a simulated A2: python -m tests.ascend.minilm"""

import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import models
import onnxruntime_ep_ascend as oea
from tests.ascend.double import SOC_NAMES, Cann, build
from tests.sessions import options

COLUMNS = ["copies to device", "bytes to device", "copies to host", "bytes to host", "synchronizations", "allocations"]


@dataclass
class Measurement:
    routes: Counter  # of the products
    launches: int
    traffic: Counter
    equals_cpu: bool


def measure(cann, source, layers, tokens):
    with tempfile.TemporaryDirectory() as folder:
        fused = Path(folder, "fused.onnx")
        oea.fuse(source, fused, layers=layers)
        npu, cpu = (oea.create_session(fused, options(), device, strict=True) for device in ("npu", "cpu"))
    ids = np.random.default_rng(0).integers(1000, 30000, (1, tokens))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    npu.run(None, feeds)
    cann.traffic.clear()
    cann.launches.clear()
    equal = np.array_equal(npu.run(None, feeds)[0], cpu.run(None, feeds)[0])
    routes = Counter(entry.route for entry in oea.placement(npu) if entry.op_type == "QuantMatmulV5")
    return Measurement(routes, cann.launches.total(), cann.traffic.copy(), equal)


def main():
    source = models.path("minilm", "hub-int8")
    print(f"| Fused with | Tokens | Products | {' | '.join(column.capitalize() for column in COLUMNS)} |")
    print("|---" + "|--:" * (len(COLUMNS) + 2) + "|")
    with tempfile.TemporaryDirectory() as folder:
        cann = Cann(SOC_NAMES["a2"]).install(build(Path(folder), "split"))
        for layers in (True, False):
            for tokens in (16, 128):
                measured = measure(cann, source, layers, tokens)
                assert measured.equals_cpu
                counts = [tokens, measured.launches, *(measured.traffic[column] for column in COLUMNS)]
                print(f"| `layers={layers}` | {' | '.join(f'{count:,}' for count in counts)} |")


if __name__ == "__main__":
    main()
