"""The lowered Elementwise, Normalize and Attention agree with the kernels."""

import numpy as np
import pytest

from onnxruntime_ep_ascend.nodes import make_node
from tests.tools.lowering_checks import build, check_lowering

pytestmark = pytest.mark.parametrize("opset", [11, 21])
random = np.random.default_rng(0)


def floats(*shape):
    return np.asarray(random.standard_normal(shape), np.float32)


def check(op_type, inputs, opset, operands=(), outputs=("y",), **attributes):
    constants = {f"operand{index}": np.asarray(array) for index, array in enumerate(operands)}
    node = make_node(op_type, {name: name for name in inputs}, outputs, operands=list(constants), **attributes)
    shapes = {name: [None, *array.shape[1:]] for name, array in inputs.items() if array.ndim > 1}
    model = build([node], inputs, [name for name in outputs if name], constants, opset=opset, shapes=shapes)
    assert check_lowering(model, inputs).opset_import[0].version == opset


STEP, ZERO = np.float32(0.03), np.int8(-7)
BYTES = np.arange(-128, 128, dtype=np.int8).reshape(32, 8)


@pytest.mark.parametrize(
    ("x", "steps", "operands", "out_type"),
    [
        (floats(3, 8), "", [], "float32"),
        (floats(3, 8), "add,mul,div,relu", [floats(8), floats(2, 1, 1), floats(3, 8)], "float32"),
        (floats(3, 8) * 3, "gelu", [], "float32"),
        (floats(3, 8) * 3, "gelu_tanh", [], "float32"),
        (floats(3, 8) * 3, "silu,swiglu,add", [floats(4)], "float32"),
        (floats(3, 8) * 3, "quantize,dequantize", [STEP, ZERO, STEP.reshape(1, 1, 1), ZERO], "float32"),
        (floats(3, 8) * 3, "quantize", [np.abs(floats(8)) / 50, np.arange(8, dtype=np.uint8) * 30], "uint8"),
        (BYTES, "lookup", [floats(256)], "float32"),
        (BYTES.view(np.uint8), "lookup", [BYTES.ravel().astype(np.float32)], "int8"),
    ],
)
def test_elementwise(x, steps, operands, out_type, opset):
    check("Elementwise", {"x": x}, opset, operands, steps=steps, out_type=out_type)


@pytest.mark.parametrize("bias", [{}, {"bias": floats(24)}])
@pytest.mark.parametrize("kind", ["layer", "rms"])
def test_normalize(kind, bias, opset):
    check("Normalize", {"x": floats(2, 3, 24) + 1, "scale": floats(24), **bias}, opset, kind=kind, epsilon=0.01)


SEPARATE = {"query": floats(2, 3, 32), "key": floats(2, 5, 32), "value": floats(2, 5, 32)}
HIDDEN_ROW = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]], bool)


@pytest.mark.parametrize(
    "mask", [{}, {"mask": floats(2, 1, 1, 5)}, {"mask": HIDDEN_ROW}, {"mask": np.where(HIDDEN_ROW, STEP, -np.inf)}]
)
@pytest.mark.parametrize("causal", [0, 1])
def test_attention_masks(mask, causal, opset):
    check("Attention", SEPARATE | mask, opset, num_heads=4, scale=0.3, causal=causal)


@pytest.mark.parametrize("past", [None, 0, 4])
def test_packed_attention_with_rotation_and_a_cache(past, opset):
    inputs = {"query": floats(2, 3, (6 + 2 + 2) * 8), "cos": floats(1, 3, 8), "sin": floats(1, 3, 8)}
    inputs |= {} if past is None else {"past_key": floats(2, 2, past, 8), "past_value": floats(2, 2, past, 8)}
    outputs = ["y", "present_key", "present_value"]
    check("Attention", inputs, opset, outputs=outputs, num_heads=6, kv_num_heads=2, scale=0.2, causal=1)


def test_quantized_attention(opset):
    inputs = {name: np.clip(array * 40, -128, 127).astype(np.int8) for name, array in SEPARATE.items()}
    inputs |= {"scales": np.float32([0.02, 0.03, 0.04]), "zero_points": np.int8([3, -9, 20]), "mask": floats(5)}
    probability = np.float32(1 / 255), np.int8(-128)
    steps = {"score_steps": "quantize,dequantize,div,mask", "probability_steps": "quantize,dequantize"}
    operands = [STEP * 3, ZERO, STEP * 3, ZERO, np.float32(2), *probability, *probability]
    check("Attention", inputs, opset, operands, num_heads=4, **steps)


@pytest.mark.parametrize("mask", [{}, {"mask": HIDDEN_ROW}])
def test_attention_in_bfloat16(mask, opset):
    check("Attention", SEPARATE | mask, opset, num_heads=4, scale=0.3, product_type="bfloat16")
