"""Accuracy, size and speed of each scheme beside float and ONNX Runtime's quantizers, on any text file.

    python -m benchmarks.accuracy TEXT                  # everything
    python -m benchmarks.accuracy TEXT --step speed     # times the files of an earlier run again

Files and figures are kept beside the cached models, and the table shows the latest of each.
"""

import argparse
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import onnxruntime as ort

import onnxruntime_ep_ascend as oea
from benchmarks.results import note, table
from benchmarks.text_quality import Corpus
from models import cache, catalog
from onnxruntime_ep_ascend.engines import open_session, session_options
from onnxruntime_ep_ascend.timing import time_in_turns

MODELS = {"minilm": "MiniLM", "distilgpt2": "distilgpt2", "smollm2": "SmolLM2"}
STEPS = "quantize", "accuracy", "speed"
_TIMED_TOKENS = 128

Figures = dict[str, dict[str, float]]  # by row, then by name


@dataclass(frozen=True)
class Row:
    title: str
    stock_variant: str | None = None
    scheme: str = "w8a8"
    target: str = "cpu"
    calibrated: bool = False
    embeddings: bool = False


ROWS = {
    "float": Row("float", "float"),
    "dynamic": Row("`quantize_dynamic`", "dynamic"),
    "w8a8": Row("**w8a8**"),
    "w8a8-embeddings": Row("w8a8, `--embeddings`", embeddings=True),
    "w8a8-calibrated": Row("w8a8, calibrated", calibrated=True),
    "a2": Row("w8a8, `--target a2`", target="a2"),
    "a2-calibrated": Row("w8a8, `--target a2`, calibrated", target="a2", calibrated=True),
    "int4": Row("MatMulNBits, symmetric", "int4"),
    "int4-asymmetric": Row("MatMulNBits, asymmetric", "int4-asymmetric"),
    "w4a8": Row("w4a8", scheme="w4a8"),
    "w4a8-calibrated": Row("w4a8, calibrated", scheme="w4a8", calibrated=True),
    **{scheme: Row(scheme, scheme=scheme) for scheme in ("fp8", "hifloat8", "mxfp8", "mxfp4")},
}


def _folder() -> Path:
    return cache.folder() / "accuracy"


def _file(name: str, key: str) -> Path:
    variant = ROWS[key].stock_variant
    return cache.path(name, variant) if variant else _folder() / f"{name}-{key}.onnx"


def _session(name: str, key: str, threads: int) -> ort.InferenceSession:
    return open_session(_file(name, key), session_options(threads), None if ROWS[key].stock_variant else "cpu")


def quantize(corpus: Corpus, keys: list[str], figures: Figures, threads: int) -> None:
    for key in keys:
        row, file = ROWS[key], _file(corpus.name, key)
        if not row.stock_variant:
            calibration = corpus.calibration if row.calibrated else None
            source = cache.path(corpus.name)
            oea.quantize(source, file, row.scheme, calibration, target=row.target, embeddings=row.embeddings)
        figures[key]["megabytes"] = file.stat().st_size / 1e6


def accuracy(corpus: Corpus, keys: list[str], figures: Figures, threads: int) -> None:
    if not corpus.is_encoder:
        for key in keys:
            figures[key]["perplexity"] = corpus.perplexity(_session(corpus.name, key, threads))
        return
    exact = corpus.embeddings(_session(corpus.name, "float", threads))
    for key in keys:
        session = _session(corpus.name, key, threads)
        alone, batched = corpus.embeddings(session), corpus.embeddings(session, batched=True)
        figures[key]["cosine"] = (alone * exact).sum(axis=1).min()
        figures[key]["batch_cosine"] = (alone * batched).sum(axis=1).min()


def speed(corpus: Corpus, keys: list[str], figures: Figures, threads: int) -> None:
    feeds = catalog.feeds(corpus.name, 1, _TIMED_TOKENS)
    calls = {key: partial(_session(corpus.name, key, threads).run, None, feeds) for key in keys}
    for call in calls.values():
        call()
    for key, seconds in time_in_turns(calls, rounds=3, turn=0.15).items():
        figures[key]["milliseconds"] = 1000 * median(seconds)


def _cells(name: str, key: str, figures: Figures) -> dict[str, str]:
    measured, title = figures.get(key, {}), MODELS[name]

    def shown(figure: str, form: str) -> str:
        return format(measured[figure], form) if figure in measured else ""

    if catalog.lookup(name).kind == "encoder":
        cells = {f"{title} cosine": shown("cosine", ".4f"), "in a batch": shown("batch_cosine", ".4f")}
    else:
        text, exact = shown("perplexity", ".2f"), figures.get("float", {}).get("perplexity")
        relative = text and exact and key != "float"
        cells = {f"{title} perplexity": f"{measured['perplexity'] / exact - 1:+.1%}" if relative else text}
    return cells | {"MB": shown("megabytes", ".0f"), "ms": shown("milliseconds", ".1f")}


def report(results: dict[str, Figures], names: list[str], keys: list[str]) -> str:
    headers = [header for name in names for header in _cells(name, "float", {})]
    rows = (
        [ROWS[key].title, *(cell for name in names for cell in _cells(name, key, results[name]).values())]
        for key in keys
    )
    return table("Accuracy", ["", *headers], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path, help="a text file; its last tenth is used for calibration")
    parser.add_argument("--step", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--tokens", type=int, default=4096, help="scored for perplexity")
    parser.add_argument("--sentences", type=int, default=256, help="embedded")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()

    text = arguments.text.read_text(encoding="utf-8-sig", errors="replace")
    _folder().mkdir(parents=True, exist_ok=True)
    results: dict[str, Figures] = {}
    for name in arguments.models:
        corpus, record = Corpus(name, text, arguments.tokens, arguments.sentences), _folder() / f"{name}.json"
        results[name] = {key: {} for key in ROWS} | (json.loads(record.read_text()) if record.exists() else {})
        for step in quantize, accuracy, speed:
            if step.__name__ in arguments.step:
                note(f"{name}: {step.__name__}")
                step(corpus, arguments.rows, results[name], arguments.threads)
                record.write_text(json.dumps(results[name], indent=2))
    print(report(results, arguments.models, arguments.rows))


if __name__ == "__main__":
    main()
