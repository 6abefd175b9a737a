"""Time and memory of `ort-ascend fuse`, on real and generated models: python -m benchmarks.rewriting [PART...]

The parts are `models`, `scaling` and `memory`. The last writes 4 GB to the temporary folder.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import models

from . import machine
from .results import table

_NODES_IN_A_LAYER = 8
_RUNS = 3

Row = list[str]


# The child reports its own peak, since the one that wait4 gives starts from this process's.
_COMMAND = """
import sys
from pathlib import Path
from onnxruntime_ep_ascend.cli.main import main
status = main(sys.argv[1:])
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
sys.exit(status)
"""


def fuse_in_a_process(source: Path, folder: Path) -> tuple[float, int]:
    """The command's seconds, imports included, and its peak resident bytes."""
    command = [sys.executable, "-c", _COMMAND, "fuse", source, "-o", folder / "fused.onnx", "--strict"]
    start = time.perf_counter()
    child = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - start, int(child.stdout.split()[-1]) << 10


def measure(name: str, source: Path, folder: Path, runs: int = _RUNS) -> Row:
    seconds, peak = min(fuse_in_a_process(source, folder) for _ in range(runs))
    nodes = len(onnx.load(source, load_external_data=False).graph.node)
    return [name, f"{nodes:,}", f"{seconds:.2f}", f"{peak / 1e6:,.0f}"]


def write_stack(path: Path, layers: int, width: int, weight_type: type = np.int8) -> Path:
    """Dynamically quantized layers with a residual. Float weights get a QuantizeLinear, which `fuse` folds."""
    nodes, size = [], width * width * np.dtype(weight_type).itemsize
    constants = [numpy_helper.from_array(np.full(width, 0.01, np.float32), name) for name in ("scale", "bias")]
    constants.append(numpy_helper.from_array(np.zeros(width, np.int8), "zeros"))
    for layer in range(layers):
        x, w, q, s, z, sums, floats, both, scaled, biased, active = (f"{name}{layer}" for name in "xwqszabcdef")
        weight = onnx.TensorProto(name=w, dims=[width, width], data_location=onnx.TensorProto.EXTERNAL)
        weight.data_type = helper.np_dtype_to_tensor_dtype(np.dtype(weight_type))
        for key, value in {"location": f"{path.name}.data", "offset": layer * size, "length": size}.items():
            weight.external_data.add(key=key, value=str(value))
        constants.append(weight)
        if weight_type is not np.int8:
            nodes.append(helper.make_node("QuantizeLinear", [w, "scale", "zeros"], [w := f"{w}_codes"]))
        nodes += [
            helper.make_node("DynamicQuantizeLinear", [x], [q, s, z]),
            helper.make_node("MatMulInteger", [q, w, z], [sums]),
            helper.make_node("Cast", [sums], [floats], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [s, "scale"], [both]),
            helper.make_node("Mul", [floats, both], [scaled]),
            helper.make_node("Add", [scaled, "bias"], [biased]),
            helper.make_node("Relu", [biased], [active]),
            helper.make_node("Add", [active, x], [f"x{layer + 1}"]),
        ]
    ends = [helper.make_tensor_value_info(f"x{end}", onnx.TensorProto.FLOAT, ["m", width]) for end in (0, layers)]
    graph = helper.make_graph(nodes, "stack", ends[:1], ends[1:], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path.write_bytes(model.SerializeToString())
    with path.with_name(f"{path.name}.data").open("wb") as data:
        data.truncate(layers * size)  # zeros, which take as much memory to read as any other weights
    return path


def real_models(folder: Path) -> Iterator[Row]:
    for name, model, variant in (
        ("MiniLM, hub int8", "minilm", "hub-int8"),
        ("BERT-base, quantize_dynamic", "bert", "dynamic"),
        ("BERT-base, default quantize_static", "bert", "static-default"),
    ):
        yield measure(name, models.path(model, variant), folder)


def scaling(folder: Path) -> Iterator[Row]:
    for nodes in 8, 2_000, 20_000:
        yield measure("Generated stack", write_stack(folder / "stack.onnx", nodes // _NODES_IN_A_LAYER, 16), folder)


def memory(folder: Path) -> Iterator[Row]:
    yield measure("4.3 GB of int8 weights", write_stack(folder / "large.onnx", 64, 8192), folder, runs=1)
    floats = write_stack(folder / "large.onnx", 16, 8192, np.float32)
    yield measure("4.3 GB of float weights behind QuantizeLinear", floats, folder, runs=1)


PARTS: dict[str, Callable[[Path], Iterator[Row]]] = {"models": real_models, "scaling": scaling, "memory": memory}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rewriting", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for part in parts for row in PARTS[part](Path(folder))]
    caption = f"The whole command, imports included; best of {_RUNS}, and one run at 4.3 GB. {machine.processor()}."
    print(table("Fusing", ["Model", "Nodes", "Seconds", "Peak MB"], rows, caption))


if __name__ == "__main__":
    main()
