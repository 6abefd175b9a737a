"""One quantized product, float32 in and out, as each engine spells it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import ceil
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnxruntime_ep_ascend import nodes as our_nodes
from onnxruntime_ep_ascend._native import DOMAIN
from onnxruntime_ep_ascend.operands import group_size, pack_scale

from .openvino_peer import openvino

_MX = {"quant_mode": "pergroup", "group_size": 32, "scale_type": "float8_e8m0fnu"}
_FP8 = {"dst_type": "float8_e4m3fn"}
_PER_TENSOR = {"quant_mode": "pertensor"}
_DYNAMIC_QUANTIZE_LINEAR = {"dst_type": "uint8", "is_symmetrical": 0, **_PER_TENSOR}
_FOUR_BITS = (TensorProto.INT4, TensorProto.FLOAT4E2M1)

# Nodes from the input "x" to the output "out", and their constants by name.
Layer = tuple[list[onnx.NodeProto], dict[str, TensorProto]]


@dataclass(frozen=True)
class Format:
    mode: str
    weight: int  # its ONNX type
    activations: Mapping[str, Any] = field(default_factory=dict)  # DynamicQuantV3's attributes
    group: int = 0  # along k
    peer: str = ""  # the nearest format that other engines have
    crowded: bool = False  # codes near their zero point, as in real files, in place of the whole range

    @property
    def arithmetic(self) -> str:
        return "bf16" if "float8" in self.activations.get("dst_type", "") else "int8"

    @property
    def packs_activations(self) -> bool:
        """Two to a byte, which needs an even k."""
        return self.activations.get("dst_type") in ("int4", "float4_e2m1fn")

    def weight_bytes(self, k: int, n: int) -> int:
        return ceil(k * n / 2) if self.weight in _FOUR_BITS else k * n


def _per_group(size: int) -> dict[str, Any]:
    return {"quant_mode": "pergroup", "group_size": size}


FORMATS = {
    "int8": Format("K-C", TensorProto.INT8, peer="int8"),
    "int8-dql": Format("T-C", TensorProto.INT8, _DYNAMIC_QUANTIZE_LINEAR, peer="int8"),
    "int8-crowded": Format("T-C", TensorProto.INT8, _DYNAMIC_QUANTIZE_LINEAR, peer="int8", crowded=True),
    "int8-tt": Format("T-T", TensorProto.INT8, _PER_TENSOR, peer="int8"),
    "int8-kt": Format("K-T", TensorProto.INT8, peer="int8"),
    "int8-gb": Format("G-B", TensorProto.INT8, _per_group(128), 128),
    "int4-g32": Format("K-G", TensorProto.INT4, group=32, peer="int4"),
    "int4-g128": Format("K-G", TensorProto.INT4, group=128, peer="int4"),
    "int4-nbits": Format("G-G", TensorProto.INT4, _per_group(32), 32, "int4"),  # what MatMulNBits at level 4 means
    "a4w4": Format("K-C", TensorProto.INT4, {"dst_type": "int4"}),
    "mxfp4": Format("MX", TensorProto.FLOAT4E2M1, {"dst_type": "float4_e2m1fn", **_MX}, 32, "fp4"),
    "fp8": Format("K-C", TensorProto.FLOAT8E4M3FN, _FP8, peer="fp8"),
    "fp8-gb": Format("G-B", TensorProto.FLOAT8E4M3FN, _FP8 | _per_group(128), 128),
    "fp8-bb": Format("B-B", TensorProto.FLOAT8E4M3FN, _FP8 | _per_group(128), 128),
    "hifloat8": Format("K-C", TensorProto.UINT8, {"dst_type": "hifloat8"}),
    "mxfp8": Format("MX", TensorProto.FLOAT8E4M3FN, _FP8 | _MX, 32),
    "t-cg": Format("T-CG", TensorProto.FLOAT4E2M1, _FP8, 32),
}

_random = np.random.default_rng(0)


def _bytes(count: int) -> np.ndarray:
    return _random.bit_generator.random_raw(ceil(count / 8)).view(np.uint8)[:count]


def _codes(onnx_type: int, *shape: int) -> TensorProto:
    data = _bytes(ceil(np.prod(shape) / 2) if onnx_type in _FOUR_BITS else int(np.prod(shape)))
    if onnx_type in (TensorProto.FLOAT8E4M3FN, TensorProto.UINT8):
        data = data & 0xBF | 0x08  # finite in FP8 and HiFloat8
    return TensorProto(data_type=onnx_type, dims=shape, raw_data=data.tobytes())


def _crowded_codes(*shape: int) -> TensorProto:
    """The spread that BERT's weights have under one scale for each matrix."""
    return numpy_helper.from_array((12 * _random.standard_normal(shape, np.float32)).round().astype(np.int8))


def _scales(*shape: int) -> TensorProto:
    return numpy_helper.from_array(np.asarray(_random.uniform(0.01, 0.02, shape), np.float32))


def our_operands(form: Format, m: int, k: int, n: int) -> tuple[dict[str, TensorProto], dict[str, int]]:
    """QuantMatmulV5's constant inputs and its attributes."""
    groups = ceil(k / (form.group or k))
    transposed = form.mode in ("MX", "T-CG")
    shape = (n, k) if transposed else (k, n)
    operands = {"x2": _crowded_codes(*shape) if form.crowded else _codes(form.weight, *shape)}
    attributes = {"transpose_x2": int(transposed), "group_size": form.group}
    if form.weight == TensorProto.UINT8:
        attributes["hifloat8"] = 1
    if form.mode == "MX":
        operands["x2_scale"] = numpy_helper.from_array(_random.integers(120, 124, (n, ceil(groups / 2), 2), np.uint8))
    elif form.mode == "T-CG":
        operands["x2_scale"] = numpy_helper.from_array(_random.uniform(0.5, 2, (n, groups)).astype(np.float16))
        operands["y_scale"] = numpy_helper.from_array(pack_scale(np.ones((1, n))))
    elif form.mode.endswith("B"):
        operands["x2_scale"] = _scales(groups, ceil(n / 128))
        attributes["group_size"] = group_size(m=128 if form.mode == "B-B" else 1, n=128, k=form.group)
        if form.mode == "B-B":  # no mode of DynamicQuantV3 makes block scales
            operands["x1_scale"] = _scales(ceil(m / 128), groups)
    else:
        operands["x2_scale"] = _scales(*{"T": (1,), "C": (n,), "G": (groups, n)}[form.mode[-1]])
    return operands, attributes


def activation_outputs(form: Format) -> list[str]:
    """The names that DynamicQuantV3's outputs have as QuantMatmulV5's inputs."""
    scale = "unused" if form.mode in ("B-B", "T-CG") else "x1_scale"
    return ["x1", scale, *([] if form.activations.get("is_symmetrical", 1) else ["x1_offset"])]


def our_layer(form: Format, m: int, k: int, n: int) -> Layer:
    operands, attributes = our_operands(form, m, k, n)
    quantized = activation_outputs(form)
    inputs = {name: name for name in (*operands, *quantized) if name != "unused"}
    nodes = [
        our_nodes.make_node("DynamicQuantV3", {"x": "x"}, quantized, **form.activations),
        our_nodes.make_node("QuantMatmulV5", inputs, ["out"], **attributes),
    ]
    return nodes, operands


def stock_layers(form: Format, k: int, n: int) -> dict[str, Callable[[], Layer]]:
    """ONNX Runtime's ways to run the format, by name."""

    def contrib(op_type: str, weight: TensorProto, scale: TensorProto, **attributes: int) -> Layer:
        node = helper.make_node(op_type, ["x", "w", "scale"], ["out"], domain="com.microsoft", **attributes)
        return [node], {"w": weight, "scale": scale}

    def blocked(bits: int, block: int) -> Layer:
        weight = _codes(TensorProto.UINT8, n, ceil(k / block), block * bits // 8)
        sizes = {"K": k, "N": n, "bits": bits, "block_size": block}
        return contrib("MatMulNBits", weight, _scales(n, ceil(k / block)), accuracy_level=4, **sizes)

    def fp8() -> Layer:
        nodes = [
            helper.make_node("QuantizeLinear", ["x", "step", "zero"], ["q"]),
            helper.make_node("DequantizeLinear", ["q", "step", "zero"], ["a"]),
            helper.make_node("DequantizeLinear", ["w", "scale"], ["b"], axis=1),
            helper.make_node("MatMul", ["a", "b"], ["out"]),
        ]
        zero = helper.make_tensor("", form.weight, [], [0])
        return nodes, {"step": _scales(), "zero": zero, "w": _codes(form.weight, k, n), "scale": _scales(n)}

    return {
        "int8": {
            "DynamicQuantizeMatMul": lambda: contrib("DynamicQuantizeMatMul", _codes(form.weight, k, n), _scales(n)),
            "MatMulNBits": lambda: blocked(8, 128),
        },
        "int4": {"MatMulNBits": lambda: blocked(4, form.group)},
        "fp8": {"QDQ": fp8},
    }.get(form.peer, {})


def onnx_model(layer: Callable[[], Layer], m: int | str, k: int, n: int, copies: int) -> onnx.ModelProto:
    """`copies` independent layers, from the inputs x_0, x_1... to the outputs out_0, out_1..."""
    opsets = [helper.make_opsetid(*opset) for opset in [("", 23), ("com.microsoft", 1), (DOMAIN, 1)]]
    model = helper.make_model(helper.make_graph([], "products", [], []), opset_imports=opsets, ir_version=11)
    graph = model.graph
    for copy in range(copies):
        nodes, constants = layer()
        for node in nodes:
            for names in (node.input, node.output):
                names[:] = [name and f"{name}_{copy}" for name in names]
        for name, tensor in constants.items():
            tensor.name = f"{name}_{copy}"
        graph.node.extend(nodes)
        graph.initializer.extend(constants.values())
        graph.input.append(helper.make_tensor_value_info(f"x_{copy}", TensorProto.FLOAT, [m, k]))
        graph.output.append(helper.make_tensor_value_info(f"out_{copy}", TensorProto.FLOAT, [m, n]))
    return model


def openvino_settings(form: Format, k: int) -> dict[str, dict[str, Any]]:
    """OpenVINO's ways to run the format, by name. It multiplies FP8 and FP4 weights by float activations only."""
    if k % (form.group or 1):
        return {}
    floats = {"float32": {}, "bfloat16": {"precision": "bf16"}}
    dynamic = {f"dynamic int8 in groups of {size}": {"DYNAMIC_QUANTIZATION_GROUP_SIZE": size} for size in (32, 128)}
    return {
        "int8": {"static int8": {}, **dynamic},
        "int4": {**dynamic, "bfloat16": floats["bfloat16"]},
        "fp8": floats,
        "fp4": floats,
    }.get(form.peer, {})


def openvino_model(form: Format, setting: str, k: int, n: int, copies: int) -> Any:
    ov = openvino()
    ops, types = ov.opset13, ov.Type
    stored = {"int8": types.i8, "int4": types.i4, "fp8": types.f8e4m3, "fp4": types.f4e2m1}
    shape = [n, k // form.group, form.group] if form.group else [n, k]

    def constant(tensor: TensorProto, element_type: Any) -> Any:
        held = ov.Tensor(element_type, ov.Shape(list(tensor.dims)))
        held.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(tensor.raw_data, np.uint8)
        return ops.convert(ov.op.Constant(held, shared_memory=True), types.f32)

    inputs, outputs = [], []
    for copy in range(copies):
        x = ops.parameter([-1, k], types.f32, name=f"x_{copy}")
        inputs.append(x)
        weight = constant(_codes(form.weight, *shape), stored[form.peer])
        if form.mode == "MX":
            exponents = numpy_helper.from_array(_random.integers(120, 124, (*shape[:-1], 1), np.uint8))
            weight = ops.multiply(weight, constant(exponents, types.f8e8m0))
        else:
            weight = ops.multiply(weight, numpy_helper.to_array(_scales(*shape[:-1], 1)))
        if form.group:
            weight = ops.reshape(weight, [n, k], special_zero=False)
        if setting == "static int8":
            x = ops.fake_quantize(x, *np.float32([-4, 4, -4, 4]), levels=256)
        outputs.append(ops.matmul(x, weight, transpose_a=False, transpose_b=True))
    return ov.Model(outputs, inputs)


def quantization_model(dst_type: str, shape: tuple[int, ...]) -> onnx.ModelProto:
    """DynamicQuantV3 alone."""
    node = our_nodes.make_node("DynamicQuantV3", {"x": "x"}, ["y", "scale"], dst_type=dst_type)
    return our_nodes.make_model([node], {"x": (np.float32, shape)}, ["y", "scale"])
