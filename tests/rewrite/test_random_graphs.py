"""Random QDQ graphs, near misses included: the original, the fused and the lowered model agree."""

import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import onnxruntime_ep_ascend as oea
from tests.rewrite.graphs import Graph, assert_close, fuse, run
from tests.sessions import reference

# Static scales are powers of two and biases are coarse, so that every sum is exact in any order. A rounding that is
# dropped or moved then shows as a whole step, and none can flip by chance.
NEAR_MISSES = [
    "second reader",
    "scale along k",
    "exposed product",
    "exposed codes",
    "overridden weight",
    "overridden bias",
    "residual like a bias",
    "bias for each token",
    "mismatched DQ",
]


class Stack:
    """Layers of quantized products, each drawn with its own spelling."""

    def __init__(self, draw):
        self.draw = draw
        self.g = Graph(self.pick(13, 17, 21), seed=draw(st.integers(0, 1000)))
        self.tokens = self.pick((4,), (2, 4), (1, 1), (2, 1, 3))
        self.outputs, self.products, self.refusals = [], 0, 0

    def pick(self, *choices):
        return self.draw(st.sampled_from(choices))

    def powers(self, *shape):
        return np.float32(2.0 ** self.g.random.integers(-8, -6, shape))

    def coarse(self, *shape):
        return self.g.codes(*shape) / np.float32(64)

    def stored(self, array, overridden):
        name = self.g.constant(array, overridable=overridden)
        if overridden:
            self.g.feeds[name] = np.array(np.flip(array), order="C")
        return name

    def activation(self, x, misses):
        g, dtype = self.g, self.pick(np.int8, np.uint8)
        scale, zero_point = np.float32(2**-4), self.pick(dtype(0), dtype(100), dtype(7))
        codes = g.QuantizeLinear(x, scale, zero_point)
        if "exposed codes" in misses:
            self.outputs.append((codes, dtype))
        if "mismatched DQ" in misses:
            scale, zero_point = scale / 2, dtype(3)
        return g.DequantizeLinear(codes, scale, zero_point)

    def weight(self, k, n, transposed, misses):
        g, overridden = self.g, "overridden weight" in misses
        dtype = self.pick(np.int8, np.uint8, *([ml_dtypes.int4] if g.opset >= 21 and not overridden else []))
        shape, axis = ((n, k), 0) if transposed else ((k, n), 1)
        lines = self.pick((), (n,))
        if "scale along k" in misses:
            lines, axis = (k,), 1 - axis
        parameters = self.powers(*lines), g.codes(*lines, dtype=dtype) if self.pick(0, 1) else np.zeros(lines, dtype)
        axis -= self.pick(0, 2)
        if self.pick("codes", "floats") == "codes":
            codes = self.stored(g.codes(*shape, dtype=dtype), overridden)
        else:
            codes = g.QuantizeLinear(self.stored(g.floats(*shape) / 4, overridden), *parameters, axis=axis)
        return g.DequantizeLinear(codes, *parameters, axis=axis)

    def layer(self, x, k, n):
        g, misses = self.g, self.draw(st.sets(st.sampled_from(NEAR_MISSES), max_size=2))
        activation, transposed = self.activation(x, misses), self.pick(0, 1)
        weight = self.weight(k, n, transposed, misses)
        if len(self.tokens) == 1 and self.pick(0, 1):
            y = g.Gemm(activation, weight, self.coarse(n), transB=transposed, alpha=self.pick(1.0, 0.5), beta=2.0)
        else:
            y = g.MatMul(activation, g.Transpose(weight) if transposed else weight)
        self.products += 1
        self.refusals += "scale along k" in misses
        if "second reader" in misses:
            self.outputs += [g.Neg(y), g.Neg(activation), g.Neg(weight)]
        if "exposed product" in misses:
            self.outputs.append(y)
        if self.pick(0, 1):
            y = g.qdq(y, np.float32(2**-3), np.int8(self.pick(0, -128, 20)))
        if "residual like a bias" in misses:
            addend = g.input(self.coarse(n))
        elif "bias for each token" in misses:
            addend = self.coarse(self.tokens[-1], self.pick(1, n))
        else:
            addend = self.stored(self.coarse(*self.pick((n,), (1, n), ())), "overridden bias" in misses)
        y = g.Add(*[y, addend][:: self.pick(1, -1)])
        return g.Relu(y) if self.pick(0, 1) else y

    def model(self):
        g, width = self.g, self.pick(4, 8, 20)
        names = [f"d{axis}" for axis in range(len(self.tokens))]
        x = g.input(g.floats(*self.tokens, width), self.pick("as fed", [*names, width], None))
        for _ in range(self.pick(1, 2, 3)):
            n = self.pick(4, 8, 20)
            if self.pick(0, 0, 1):
                self.outputs.append(self.layer(x, width, n))
            if self.pick(0, 0, 1):
                self.outputs.append(g.dynamic_product(x, width, n))
                self.products += 1
            x, width = self.layer(x, width, n), n
        return g.model(*self.outputs, x)


# Shrinking a failure takes minutes, and the graphs are small as they are.
@settings(max_examples=100, phases=[Phase.generate], report_multiple_bugs=False)
@given(st.data(), st.booleans())
def test_original_fused_and_lowered_agree(data, layers):
    stack = Stack(data.draw)
    model = stack.model()
    feeds = stack.g.feeds
    expected = reference(model, feeds)

    fused, report = fuse(model, layers=layers)
    assert (len(report.fused), len(report.unfused)) == (stack.products - stack.refusals, stack.refusals)
    assert_close(run(fused, feeds), expected)

    with tempfile.TemporaryDirectory() as folder:
        lowered = Path(folder, "lowered.onnx")
        oea.lower(fused, lowered)
        assert_close(reference(lowered, feeds), expected)
