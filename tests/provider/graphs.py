"""Small models for the provider's tests. They are built with onnx.helper alone, so that they can also be invalid."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

import onnxruntime_ep_ascend as oea
from tests.sessions import options

RELEASE = tuple(map(int, ort.__version__.split(".")[:3]))
FLOAT = TensorProto.FLOAT
WIDTH = 16
PROVIDER = "AscendExecutionProvider"
LINEAR = "DynamicQuantV3+QuantMatmulV5"

_random = np.random.default_rng(0)
WEIGHTS = {
    "w": _random.integers(-128, 128, (WIDTH, WIDTH), dtype=np.int8),
    "w_scale": _random.uniform(0.001, 0.01, WIDTH).astype(np.float32),
}


def ours(op_type, inputs, outputs, **attributes):
    return helper.make_node(op_type, inputs, outputs, domain="ascend.quant", **attributes)


def standard(op_type, inputs, output, **attributes):
    return helper.make_node(op_type, inputs, [output], **attributes)


def quantize(x):
    return ours("DynamicQuantV3", [x], [f"{x}_codes", f"{x}_scale"], name=f"quantize_{x}")


def product(x, y, bias=""):
    inputs = [f"{x}_codes", "w", f"{x}_scale", "w_scale", "", "", "", "", bias]
    return ours("QuantMatmulV5", inputs, [y], name=f"product_{y}")


def linear(x, y):
    return [quantize(x), product(x, y)]


def linear_oracle(x, weight=WEIGHTS["w"]):
    peak = np.abs(x).max(-1, keepdims=True)
    codes = np.rint(x.astype(np.float64) * 127 / peak)
    return (codes @ weight * (peak / 127) * WEIGHTS["w_scale"]).astype(np.float32)


def assert_close(got, want):
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5 * np.abs(want).max(initial=0))


def rows(*leading, seed=1):
    return np.random.default_rng(seed).standard_normal((*leading, WIDTH), np.float32)


def declared(values):
    return [helper.make_tensor_value_info(name, *outline) for name, outline in values.items()]


def graph_of(nodes, inputs, outputs, constants=None, between=None):
    initializers = [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()]
    return helper.make_graph(
        nodes, "test", declared(inputs), declared(outputs), initializers, value_info=declared(between or {})
    )


def model_of(nodes, inputs=None, outputs=None, constants=None, between=None, *, domain_version=1, opset=21):
    """By default from x [batch, WIDTH] to y. The WEIGHTS that are used come along."""
    inputs = {"x": (FLOAT, ["batch", WIDTH])} if inputs is None else inputs
    used = {name for node in nodes for name in node.input} - inputs.keys()
    constants = {name: array for name, array in WEIGHTS.items() if name in used} | (constants or {})
    graph = graph_of(nodes, inputs, outputs or {"y": (FLOAT, None)}, constants, between)
    opsets = [helper.make_opsetid("", opset)]
    if domain_version:
        opsets.append(helper.make_opsetid("ascend.quant", domain_version))
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def stock_int8_model(weight=WEIGHTS["w"]):
    """What onnxruntime's quantize_dynamic writes for one MatMul."""
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["x"], ["codes", "scale", "zero"]),
        standard("MatMulInteger", ["codes", "w", "zero"], "sums"),
        standard("Cast", ["sums"], "floats", to=FLOAT),
        standard("Mul", ["scale", "w_scale"], "scales"),
        standard("Mul", ["floats", "scales"], "y"),
    ]
    k, n = weight.shape
    # Seven bits, so that stock's AVX2 kernel does not saturate.
    constants = {"w": weight >> 1, "w_scale": np.full(n, 0.01, np.float32)}
    return model_of(nodes, {"x": (FLOAT, ["batch", k])}, {"y": (FLOAT, ["batch", n])}, constants, domain_version=0)


def profiling(folder, **settings):
    return options(enable_profiling=True, profile_file_prefix=str(folder / "profile"), **settings)


def session_of(model, session_options=None, **keywords):
    return oea.create_session(model, session_options or options(), device="cpu", **keywords)


def custom_op_session(model):
    """Runs each node alone, on the custom-op kernel."""
    made = options()
    made.add_session_config_entry("ep.ascendexecutionprovider.compile", "0")
    return session_of(model, made)


def kernel_events(profile):
    events = json.loads(Path(profile).read_text())
    return [event["args"] for event in events if event["name"].endswith("_kernel_time")]


def groups_run(session):
    """The operators of each group that the provider ran, by the profile."""
    return sorted(
        event["op_name"] for event in kernel_events(oea.end_profiling(session)) if event["provider"] == PROVIDER
    )


def run_python(script, *arguments, **keywords):
    """In a process of its own, which must exit cleanly."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=600, **keywords)
    assert finished.returncode == 0, finished.stderr
    return finished
