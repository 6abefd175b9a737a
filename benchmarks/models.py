"""Times whole models beside ONNX Runtime and OpenVINO, each at its best, and measures memory and load time."""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

import models
import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend._native import DOMAIN
from onnxruntime_ep_ascend.differences import difference
from onnxruntime_ep_ascend.engines import open_session, session_options
from onnxruntime_ep_ascend.errors import ORT_ERRORS
from onnxruntime_ep_ascend.feeds import describe_inputs
from onnxruntime_ep_ascend.footprint import measure_footprint
from onnxruntime_ep_ascend.generated_feeds import generate_feeds
from onnxruntime_ep_ascend.nodes import make_model, make_node

from . import model_report, openvino_peer
from .model_files import SUBJECTS, Subject, feeds_for, natural_feeds
from .results import Record, Results, argument_parser, environment, note
from .timing import OPENVINO, OURS, STOCK, race

SUITES = ["speed", "memory", "attention", "files"]
_TURN = 0.05
_PLAIN = STOCK, "as it is"
_LOADS = 2
_ATTENTION_LENGTHS = [16, 4096, 8192]


def _stock_session(path: Path, threads: int, *switches: str) -> ort.InferenceSession:
    options = session_options(threads)
    for switch in switches:
        options.add_session_config_entry(switch, "1")
    return open_session(path, options, None)


def _binder(session: ort.InferenceSession) -> Callable:
    return lambda feeds: partial(session.run, None, feeds)


@lru_cache(maxsize=1)
def _engines(subject: Subject, threads: int, peers: tuple[str, ...]) -> dict[Any, Callable]:
    """For each engine and setting, the function from feeds to a call."""
    engines = {(OURS, ""): _binder(oea.create_session(subject.our_file(), session_options(threads), device="cpu"))}
    if "onnxruntime" in peers:
        engines[_PLAIN] = _binder(_stock_session(subject.stock_file(), threads))
        engines[STOCK, "transformer optimizer"] = _binder(_stock_session(subject.optimized_file(), threads))
        if subject.kind == "static-default":
            session = _stock_session(subject.stock_file(), threads, "session.qdqisint8allowed")
            engines[STOCK, "qdqisint8allowed"] = _binder(session)
    if "openvino" in peers and subject.model in model_report.TUNED_MODELS and not subject.scheme:
        try:
            request = openvino_peer.compile_request(subject.stock_file(), threads)
        except RuntimeError:
            note(f"OpenVINO does not compile {subject.stock_file().name}")
        else:
            engines[OPENVINO, ""] = partial(openvino_peer.bound_call, request)
    return engines


def time_model(subject: Subject, case: Record, options: argparse.Namespace) -> Record:
    feeds = feeds_for(subject.model, case["shape"])
    engines = _engines(subject, case["threads"], tuple(options.peers))
    result = race({key: bind(feeds) for key, bind in engines.items()}, rounds=options.rounds, turn=_TURN)
    if _PLAIN in engines and case["shape"] == subject.shapes[0]:
        natural = natural_feeds(subject.model)
        outputs = {key[0]: engines[key](natural)()[0] for key in [(OURS, ""), _PLAIN]}
        references = {"float": models.path(subject.model)} | ({} if subject.scheme else {"file": subject.stock_file()})
        result["errors"] = {
            name: {
                engine: difference(_literal_output(path, subject.model), got).relative_error
                for engine, got in outputs.items()
            }
            for name, path in references.items()
        }
    return result


@cache
def _literal_output(path: Path, model: str) -> np.ndarray:
    """What the file computes node by node."""
    return open_session(path, session_options(0, optimized=False), None).run(None, natural_feeds(model))[0]


def measure_memory(subject: Subject, case: Record) -> Record:
    files = {OURS: (subject.our_file(), "cpu"), STOCK: (subject.stock_file(), None)}
    feeds = feeds_for(subject.model, case["shape"])
    trials: dict[str, list] = {engine: [] for engine in files}
    for _ in range(_LOADS):  # the first may read the file from disk
        for engine, (path, device) in files.items():
            trials[engine].append(measure_footprint(path, feeds, threads=case["threads"], device=device))
    return {engine: asdict(min(found, key=lambda one: one.load_seconds)) for engine, found in trials.items()}


def measure_attention() -> Record:
    """The peak memory of one Attention node at growing lengths."""
    node = make_node("Attention", {"query": "qkv"}, ["out"], num_heads=4, scale=0.125)
    model = make_model([node], {"qkv": (np.float32, [1, "length", 768])}, ["out"])
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(model, path := Path(scratch, "attention.onnx"))
        feeds = ({"qkv": np.ones((1, length, 768), np.float32)} for length in _ATTENTION_LENGTHS)
        return {"peaks": [measure_footprint(path, one, threads=1, device="cpu").peak_bytes for one in feeds]}


def time_file(path: Path, options: argparse.Namespace) -> Record:
    try:
        feeds = generate_feeds(describe_inputs(ir.load(path)), batch=2, length=8)
        stock = _binder(_stock_session(path, 1))(feeds)
        stock()
    except (ValueError, *ORT_ERRORS):
        return {"left_out": "stock does not run it"}
    with tempfile.TemporaryDirectory() as scratch:
        oea.fuse(path, fused := Path(scratch, "fused.onnx"))
        if DOMAIN not in ir.load(fused).opset_imports:
            return {"left_out": "nothing is fused"}
        ours = _binder(oea.create_session(fused, session_options(1), device="cpu"))(feeds)
    return race({(OURS, ""): ours, _PLAIN: stock}, rounds=3 * options.rounds, turn=_TURN / 10)


def _measure_all(subjects: list[Subject], options: argparse.Namespace, results: Results) -> None:
    context = {"environment": environment(options.peers)}

    def measure(run: Callable[[], Record], **case: object) -> None:
        if case["suite"] in options.suite:
            results.measure(case, run, context)

    for subject in subjects:
        names = {"model": subject.model, "kind": subject.kind}
        for threads in options.threads:
            for shape in options.shape or subject.shapes:
                case = {"suite": "speed", **names, "threads": threads, "shape": shape}
                if shape in subject.shapes:
                    measure(partial(time_model, subject, case, options), **case)
        _engines.cache_clear()
        shape = "1x128" if "1x128" in subject.shapes else subject.shapes[0]
        case = {"suite": "memory", **names, "threads": max(options.threads), "shape": shape}
        measure(partial(measure_memory, subject, case), **case)
    if not (options.model or options.kind):
        measure(measure_attention, suite="attention")
    for path in sorted(options.files.glob("*.onnx")) if options.files else []:
        measure(partial(time_file, path, options), suite="files", file=path.stem)


def main() -> None:
    parser = argument_parser("models", __doc__)
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--model", nargs="+", choices=dict.fromkeys(subject.model for subject in SUBJECTS))
    parser.add_argument("--kind", nargs="+", choices=dict.fromkeys(subject.kind for subject in SUBJECTS))
    parser.add_argument("--shape", nargs="+", choices=dict.fromkeys(s for subject in SUBJECTS for s in subject.shapes))
    parser.add_argument("--files", type=Path, metavar="FOLDER", help="also time each .onnx file there against stock")
    parser.add_argument("--prepare", action="store_true", help="make the missing files, and measure nothing")
    options = parser.parse_args()

    subjects = [
        subject
        for subject in SUBJECTS
        if subject.model in (options.model or [subject.model]) and subject.kind in (options.kind or [subject.kind])
    ]
    if options.prepare:
        for subject in subjects:
            subject.optimized_file()
            subject.our_file()
        return
    results = Results(options)
    if not options.report:
        _measure_all(subjects, options, results)
    results.finish("models", model_report.report, model_report.draw)


if __name__ == "__main__":
    main()
