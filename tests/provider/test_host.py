"""The library as hosts without Python see it."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnxruntime_ep_ascend as oea
from tests.provider.graphs import assert_close, linear, model_of, ours, rows, run_python, stock_int8_model


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=600).stdout


@pytest.fixture(scope="module")
def host(compile_cxx, tmp_path_factory):
    runtime = next(Path(ort.__file__).parent.glob("capi/libonnxruntime.so.*"))
    folder = tmp_path_factory.mktemp("runtime")
    (folder / "libonnxruntime.so.1").symlink_to(runtime)
    return compile_cxx("examples/host.cc", runtime, f"-Wl,-rpath,{folder}")


@pytest.mark.parametrize("loading", ["plugin", "custom-ops"])
def test_a_cxx_host_runs_a_fused_file(host, loading, tmp_path):
    oea.fuse(stock_int8_model(), tmp_path / "fused.onnx")
    assert "MatMulInteger" not in {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}
    printed = output_of(host, oea.get_library_path(), tmp_path / "fused.onnx", loading, *map(str, rows()))
    (want,) = ort.InferenceSession(stock_int8_model().SerializeToString()).run(None, {"x": rows(1)})
    assert_close(np.array([printed.split()], np.float32), want)


def test_the_library_needs_neither_python_nor_onnxruntime():
    needed = [line for line in output_of("objdump", "-p", oea.get_library_path()).splitlines() if "NEEDED" in line]
    assert needed
    assert not [line for line in needed if "python" in line or "onnxruntime" in line]


def test_the_library_exports_only_its_entry_points():
    exported = output_of("nm", "--dynamic", "--defined-only", "--format=posix", oea.get_library_path()).splitlines()
    names = {line.split()[0] for line in exported if not line.startswith("OrtAscend")}
    assert names == {"CreateEpFactories", "ReleaseEpFactory", "RegisterCustomOps"}


def test_a_warm_run_allocates_nothing(compile_cxx, tmp_path):
    nodes = [
        ours("Normalize", ["x", "gain"], ["normal"]),
        *linear("normal", "projected"),
        ours("Elementwise", ["projected", "x"], ["summed"], steps="gelu,add"),
        ours("Attention", ["summed"] * 3, ["y"], num_heads=2),
    ]
    model = model_of(nodes, {"x": (onnx.TensorProto.FLOAT, [2, "length", 16])}, constants={"gain": rows()})
    onnx.save(model, tmp_path / "layer.onnx")
    script = """
        import ctypes, sys, numpy as np, onnxruntime as ort, onnxruntime_ep_ascend as oea
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        session = oea.create_session(sys.argv[1], options, "cpu")
        for _ in range(5):
            session.run(None, {"x": np.ones((2, 40, 16), np.float32)})
            print(ctypes.CDLL(None).take_allocation_count())
    """
    counter = compile_cxx("tests/provider/count_allocations.cc", "-shared", "-fPIC", "-ldl")
    counts = run_python(script, tmp_path / "layer.onnx", env={**os.environ, "LD_PRELOAD": str(counter)}).stdout.split()
    assert int(counts[0]) > 0
    assert counts[-2:] == ["0", "0"]
