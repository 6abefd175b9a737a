"""Times one product of every format, activation quantization included, beside ONNX Runtime and OpenVINO."""

import argparse
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import product
from math import ceil
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend._native import selected_isa
from onnxruntime_ep_ascend.engines import open_session, session_options
from onnxruntime_ep_ascend.timing import Call

from . import kernel_report, machine, openvino_peer, products
from .kernel_report import MAIN_SHAPE
from .products import FORMATS, Format
from .results import Record, Results, argument_parser, environment
from .timing import LIMIT, NUMPY, OPENVINO, OURS, STOCK, Entrants, race

SUITES = ["cached", "shapes", "rotated", "quantize"]
MAIN_ROWS = [1, 8, 128, 512, 2048]
# Transformer weights, then odd ones, each with the row counts that it is timed at.
OTHER_SHAPES = {
    "384x384": [1, 16, 128, 2048],
    "384x1536": [1, 16, 128],
    "3072x768": [1, 16, 128],
    "4096x4096": [1, 32],
    "1000x1001": [1, 3, 37, 301],
    "333x77": [1, 5, 1023],
}
OTHER_SHAPE_FORMATS = ["int8", "int8-dql", "int4-g32", "int4-nbits", "fp8"]
QUANTIZED_TYPES = {"int8": "int8", "a4w4": "int4", "fp8": "float8_e4m3fn"}
_TURN = 0.015


def cases(options: argparse.Namespace) -> Iterator[Record]:
    """Cases that share their sessions come together."""
    for suite, name, threads in product(options.suite, options.format or FORMATS, options.threads):
        shapes = {
            "cached": dict.fromkeys(options.shape or [MAIN_SHAPE], MAIN_ROWS),
            "shapes": OTHER_SHAPES if options.format or name in OTHER_SHAPE_FORMATS else {},
            "rotated": {shape: [1] for shape in options.shape or [MAIN_SHAPE]},
            "quantize": {"4096x0": [machine.uncached_bytes() // (4096 * 4)]} if name in QUANTIZED_TYPES else {},
        }[suite]
        for shape, rows in shapes.items():
            odd_k = int(shape.split("x")[0]) % 2
            if not (suite == "shapes" and options.shape) and not (odd_k and FORMATS[name].packs_activations):
                for m in options.m if options.m and suite in ("cached", "shapes") else rows:
                    yield {"suite": suite, "format": name, "shape": shape, "threads": threads, "m": m}


def _options(threads: int) -> ort.SessionOptions:
    options = session_options(threads)
    # Calls follow each other within microseconds, so a shorter spin only shortens the wait between turns.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "2000")
    if selected_isa() == "avx2":  # where stock's default int8 kernel saturates
        options.add_session_config_entry("session.x64quantprecision", "1")
    return options


def _session_call(session: ort.InferenceSession, x: np.ndarray) -> Call:
    """A run on buffers that are bound once."""
    binding = session.io_binding()
    for item in session.get_inputs():
        binding.bind_ortvalue_input(item.name, ort.OrtValue.ortvalue_from_numpy(x))
    for item in session.get_outputs():
        binding.bind_output(item.name)
    session.run_with_iobinding(binding)
    for item, value in zip(session.get_outputs(), list(binding.get_outputs()), strict=True):
        binding.bind_ortvalue_output(item.name, value)
    return partial(session.run_with_iobinding, binding)


def _openvino_call(request: Any, copies: int, x: np.ndarray) -> Call:
    return openvino_peer.bound_call(request, {f"x_{copy}": x for copy in range(copies)})


@lru_cache(maxsize=1)
def _peers(name: str, k: int, n: int, copies: int, threads: int, peers: tuple[str, ...]) -> dict[Any, Callable]:
    """For each engine and setting, the function from an input to a call."""
    form, binders = FORMATS[name], {}
    if "onnxruntime" in peers:
        for setting, layer in products.stock_layers(form, k, n).items():
            model = products.onnx_model(layer, "m", k, n, copies).SerializeToString()
            session = open_session(model, _options(threads), None)
            binders[STOCK, setting] = partial(_session_call, session)
    if "openvino" in peers:
        for setting, properties in products.openvino_settings(form, k).items():
            model = products.openvino_model(form, setting, k, n, copies)
            request = openvino_peer.compile_request(model, threads, **properties)
            binders[OPENVINO, setting] = partial(_openvino_call, request, copies)
    return binders


def _numpy_call(form: Format, x: np.ndarray, n: int, threads: int) -> Call:
    tensors, attributes = products.our_operands(form, *x.shape, n)
    operands = {name: onnx.numpy_helper.to_array(tensor) for name, tensor in tensors.items()}
    given = {"x1_scale": operands.pop("x1_scale")} if "x1_scale" in operands else {}
    weight = oea.PackedWeight(**operands, **attributes)
    names = products.activation_outputs(form)

    def call() -> np.ndarray:
        quantized = dict(zip(names, oea.dynamic_quant(x, threads=threads, **form.activations), strict=True))
        quantized.pop("unused", None)
        return oea.quant_matmul(x2=weight, **quantized, **given, threads=threads)

    return call


def _activations(m: int, k: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((m, k), np.float32)


def _race_beside(limit: machine.Limit, entrants: Entrants, options: argparse.Namespace) -> Record:
    """With `limit`: the operations or bytes a second that the machine reached meanwhile."""
    result = race({**entrants, **limit.entrants}, rounds=options.rounds, turn=_TURN)
    result["limit"] = limit.work / result["seconds"].pop(LIMIT)
    return result


def time_product(case: Record, options: argparse.Namespace) -> Record:
    form, m, threads = FORMATS[case["format"]], case["m"], case["threads"]
    k, n = map(int, case["shape"].split("x"))
    copies = ceil(machine.uncached_bytes() / form.weight_bytes(k, n)) if case["suite"] == "rotated" else 1
    x = _activations(m, k)
    if form.crowded:
        x[:, :2] = -15, 15  # outlier channels set the scale, as after a norm
    model = products.onnx_model(partial(products.our_layer, form, m, k, n), m, k, n, copies)
    entrants = {(OURS, ""): _session_call(oea.create_session(model, _options(threads), device="cpu"), x)}
    if case["suite"] == "cached" and not options.no_numpy:
        entrants[NUMPY, ""] = _numpy_call(form, x, n, threads)
    for key, bind in _peers(case["format"], k, n, copies, threads, tuple(options.peers)).items():
        entrants[key] = bind(x)
    rotated = case["suite"] == "rotated"
    limit = machine.memory_bandwidth(threads) if rotated else machine.instruction_peak(form.arithmetic)
    result = _race_beside(limit, entrants, options)
    result["seconds"] = {engine: seconds / copies for engine, seconds in result["seconds"].items()}
    stored = sum(len(tensor.raw_data) for tensor in model.graph.initializer) / copies
    return result | {"operations": 2 * m * k * n, "bytes": stored}


def time_quantization(case: Record, options: argparse.Namespace) -> Record:
    x = _activations(case["m"], int(case["shape"].split("x")[0]))
    dst_type, threads = QUANTIZED_TYPES[case["format"]], case["threads"]
    model = products.quantization_model(dst_type, x.shape)
    entrants = {(OURS, ""): _session_call(oea.create_session(model, _options(threads), device="cpu"), x)}
    if not options.no_numpy:
        entrants[NUMPY, ""] = partial(oea.dynamic_quant, x, dst_type=dst_type, threads=threads)
    moved = x.nbytes + x.size // (2 if dst_type == "int4" else 1)
    return _race_beside(machine.memory_bandwidth(threads), entrants, options) | {"bytes": moved, "dst_type": dst_type}


def main() -> None:
    parser = argument_parser("kernels", __doc__)
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--format", nargs="+", choices=FORMATS)
    parser.add_argument("--shape", nargs="+", metavar="KxN", help=f"weights to time in place of {MAIN_SHAPE}")
    parser.add_argument("--m", type=int, nargs="+", help="row counts, for weights in cache")
    parser.add_argument("--no-numpy", action="store_true", help="time sessions only")
    options = parser.parse_args()

    results = Results(options)
    if not options.report:
        context = {"environment": environment(options.peers)}
        for case in cases(options):
            run = time_quantization if case["suite"] == "quantize" else time_product
            results.measure(case, partial(run, case, options), context)
    results.finish("kernels", kernel_report.report, kernel_report.draw)


if __name__ == "__main__":
    main()
