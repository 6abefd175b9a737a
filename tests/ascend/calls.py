"""Calls of the two operators in every vendor mode, and their comparison between an NPU and the CPU."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend import create_session, nodes, operands, placement, run
from tests.sessions import options

BF16, INT4 = ml_dtypes.bfloat16, ml_dtypes.int4
E4M3, E5M2, FP4 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn
HIFLOAT8 = "hifloat8"


class Draw:
    """Seeded operands."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)

    def codes(self, dtype, *shape):
        if dtype == HIFLOAT8:
            return operands.to_hifloat8(self.numbers(np.float32, *shape))
        if "int" not in np.dtype(dtype).name:
            return self.numbers(dtype, *shape)
        limits = ml_dtypes.iinfo(dtype)
        return self.random.integers(int(limits.min), int(limits.max) + 1, shape).astype(dtype)

    def numbers(self, dtype, *shape, spread=2):
        return (self.random.standard_normal(shape) * spread).astype(np.float32).astype(dtype)

    def scales(self, dtype, *shape, size=1):
        values = (self.random.uniform(0.5, 2, shape) * size).astype(np.float32)
        if dtype == np.uint8:
            return self.random.integers(124, 130, shape, np.uint8)  # E8M0
        return operands.pack_scale(values) if dtype == np.uint64 else values.astype(dtype)


@dataclass
class Call:
    """A graph and its operands. Those named in `fed` are inputs, whose first axis is left open unless it is 1."""

    nodes: list
    arrays: dict
    outputs: list
    fed: list = field(default_factory=list)

    @property
    def feeds(self):
        return {name: self.arrays[name] for name in self.fed}

    def model(self):
        inputs = {
            name: (array.dtype, (1 if len(array) == 1 else None, *array.shape[1:]))
            for name, array in self.feeds.items()
        }
        constants = {name: array for name, array in self.arrays.items() if name not in inputs}
        return nodes.make_model(self.nodes, inputs, self.outputs, constants)

    def session(self, device="npu", **settings):
        return create_session(self.model(), options(), device, **settings)

    def on_cpu(self):
        return run(self.session("cpu"), self.feeds)

    def on_npu(self, **settings):
        """The outputs, and the placements."""
        session = self.session(**settings)
        return run(session, self.feeds), placement(session)


def _split(arguments):
    arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    return arrays, {name: value for name, value in arguments.items() if name not in arrays and value is not None}


def product(all_fed=False, **arguments):
    arrays, attributes = _split(arguments)
    node = nodes.make_node("QuantMatmulV5", {name: name for name in arrays}, ["out"], name="product", **attributes)
    return Call([node], arrays, ["out"], [name for name in arrays if all_fed or name.startswith("x1")])


def quantization(**arguments):
    arrays, attributes = _split(arguments)
    outputs = ["y", "scale", "offset"][: 3 - attributes.get("is_symmetrical", 1)]
    node = nodes.make_node("DynamicQuantV3", {name: name for name in arrays}, outputs, name="quantize", **attributes)
    return Call([node], arrays, outputs, ["x"])


def projections(x, count=1, out_type="float16", weight=np.int8, **quantizer):
    """One DynamicQuantV3 that feeds `count` products with a bias."""
    draw, call = Draw(), quantization(x=x, **quantizer)
    inputs = dict(zip(["x1", "x1_scale", "x1_offset"], call.outputs, strict=False))
    call.outputs = [f"out{index}" for index in range(count)]
    for out in call.outputs:
        own = {
            "x2": draw.codes(weight, x.shape[-1], 40),
            "x2_scale": draw.scales(np.float32, 40, size=0.01),
            "bias": draw.numbers(np.int32 if weight == np.int8 else np.float32, 40, spread=100),
        }
        call.arrays |= {f"{out}.{name}": array for name, array in own.items()}
        named = inputs | {name: f"{out}.{name}" for name in own}
        call.nodes.append(nodes.make_node("QuantMatmulV5", named, [out], name=f"to {out}", out_type=out_type))
    return call


def assert_close(got, want, of_largest=1e-5):
    """Within a step of the output's type, plus the order of a float32 sum. Integers are equal."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    step = 0 if want.dtype.kind == "i" else float(ml_dtypes.finfo(want.dtype).eps)
    got, want = got.astype(np.float64), want.astype(np.float64)
    assert np.isfinite(want).all() and np.ptp(want) > 0
    np.testing.assert_allclose(got, want, rtol=step, atol=step and of_largest * np.abs(want).max())


def routes(session):
    return [entry.route for entry in oea.placement(session)]
