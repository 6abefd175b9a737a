"""Quantizes a transformer layer with stock tools, and runs it on the installed package in both ways."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime.quantization import quantize_dynamic

import onnxruntime_ep_ascend as oea

LAYER = """
<ir_version: 10, opset_import: ["" : 20]>
layer (float[batch, length, 64] x) => (float[batch, length, 64] y) {
    normal = LayerNormalization(x, gain)
    wide = MatMul(normal, up)
    bent = Gelu(wide)
    narrow = MatMul(bent, down)
    y = Add(narrow, x)
}
"""


def main() -> None:
    assert Path(oea.get_library_path()).is_relative_to(sys.prefix), "this is not the installed package"
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(LAYER)
    for name, shape in {"gain": (64,), "up": (64, 256), "down": (256, 64)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32), name))
    quantize_dynamic(model, "model.onnx", reduce_range=True)  # or stock's AVX2 kernel saturates
    feeds = {"x": random.standard_normal((2, 9, 64), np.float32)}
    (want,) = ort.InferenceSession("model.onnx").run(None, feeds)

    command = [Path(sys.executable).with_name("ort-ascend"), "fuse", "model.onnx", "-o", "fused.onnx", "--strict"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    for source in "model.onnx", "fused.onnx":
        options = ort.SessionOptions()
        options.enable_profiling = True
        session = oea.create_session(source, options)
        (got,) = session.run(None, feeds)
        assert np.linalg.norm(got - want) < 1e-3 * np.linalg.norm(want)
        events = [event.get("args", {}) for event in json.loads(Path(oea.end_profiling(session)).read_text())]
        products = [event["provider"] for event in events if "matmul" in event.get("op_name", "").lower()]
        assert products == [oea.get_ep_name()] * 2, events
    print(f"the main job ran on onnxruntime {ort.__version__}")


if __name__ == "__main__":
    main()
