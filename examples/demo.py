"""Fuses a quantized model, and compares its results and speed with stock ONNX Runtime's: demo.py [MODEL]

Without a model it downloads the int8 all-MiniLM-L6-v2 that Xenova publishes, and embeds a few sentences.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnxruntime as ort
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend.cli.console import print_line, print_problem, print_table
from onnxruntime_ep_ascend.cli.reports import print_report
from onnxruntime_ep_ascend.differences import difference
from onnxruntime_ep_ascend.errors import ORT_ERRORS
from onnxruntime_ep_ascend.feeds import describe_inputs
from onnxruntime_ep_ascend.generated_feeds import generate_feeds
from onnxruntime_ep_ascend.rewrite.files import load_model
from onnxruntime_ep_ascend.timing import time_in_turns

Feeds = dict[str, NDArray[Any]]

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A man is playing a guitar on the street.",
    "Someone performs music outdoors for the people passing by.",
    "The central bank raised interest rates by a quarter of a point.",
    "Borrowing money became slightly more expensive this week.",
    "Preheat the oven and bake the bread for forty minutes.",
    "Quantized networks keep their weights in eight bits or fewer.",
    "The night train to Vienna leaves from platform nine.",
    "Why do leaves change colour in autumn?",
]


def download_minilm() -> tuple[Path, Feeds]:
    """The model, and the sentences as its inputs."""
    model = Path(hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    encoded = [tokenizer.encode(sentence) for sentence in SENTENCES]
    ids = np.zeros((len(encoded), max(sum(tokens.attention_mask) for tokens in encoded)), np.int64)
    for row, tokens in zip(ids, encoded, strict=True):
        length = sum(tokens.attention_mask)
        row[:length] = tokens.ids[:length]
    return model, {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "token_type_ids": 0 * ids}


def embed(session: ort.InferenceSession, feeds: Feeds) -> NDArray[Any]:
    """Each sentence's mean over its tokens, at unit length."""
    sums = (session.run(None, feeds)[0] * feeds["attention_mask"][..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def print_agreement(stock: ort.InferenceSession, ours: ort.InferenceSession, feeds: Feeds) -> None:
    pairs = zip(stock.get_outputs(), oea.run(stock, feeds), oea.run(ours, feeds), strict=True)
    gaps = {output.name: difference(np.asarray(want), np.asarray(got)) for output, want, got in pairs}
    rows = [(name, gap.problem or f"{gap.relative_error:.2%}", f"{gap.cosine:.5f}") for name, gap in gaps.items()]
    print_table("Agreement with stock", ["Output", "Relative error", "Cosine"], rows)
    if any(gap.relative_error > 1e-4 for gap in gaps.values()):
        print_line("A last-bit difference can flip a rounding, which the quantized layers after it magnify.")


def print_speed(stock: ort.InferenceSession, ours: ort.InferenceSession, feeds: Feeds) -> None:
    calls = {"stock": partial(oea.run, stock, feeds), "ours": partial(oea.run, ours, feeds)}
    seconds = {name: median(times) for name, times in time_in_turns(calls, rounds=5, turn=0.2).items()}
    shape = " x ".join(map(str, next(iter(feeds.values())).shape)) if feeds else "none"
    print_line(f"Input {shape}: stock {seconds['stock'] * 1e3:.2f} ms, ours {seconds['ours'] * 1e3:.2f} ms")
    print_line(f"Speed: {seconds['stock'] / seconds['ours']:.2f}x stock", style="bold")


def demonstrate(own_model: str | None) -> None:
    if own_model:
        model = Path(own_model).expanduser()
        feeds = generate_feeds(describe_inputs(load_model(model)))
    else:
        model, feeds = download_minilm()
    with tempfile.TemporaryDirectory() as folder:
        fused = Path(folder, "fused.onnx")
        print_report(oea.fuse(model, fused), as_json=False)
        ours = oea.create_session(fused)
    stock = ort.InferenceSession(model, providers=["CPUExecutionProvider"])

    print_line()
    print_agreement(stock, ours, feeds)
    if not own_model:
        cosines = (embed(stock, feeds) * embed(ours, feeds)).sum(axis=1)
        print_line(f"Embeddings of {len(cosines)} sentences: the lowest cosine with stock's is {cosines.min():.5f}")
    print_speed(stock, ours, feeds)


if __name__ == "__main__":
    try:
        demonstrate(sys.argv[1] if len(sys.argv) > 1 else None)
    except (ValueError, TypeError, OSError, *ORT_ERRORS) as error:
        print_problem("error", error)
        sys.exit(1)
