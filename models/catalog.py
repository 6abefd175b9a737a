"""Which models there are, and what their inputs look like."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Feeds = dict[str, NDArray[np.generic]]


@dataclass(frozen=True)
class Cache:
    """The geometry of a decoder's key and value cache."""

    layers: int
    heads: int
    head_size: int

    def names(self, prefix: str) -> list[str]:
        return [f"{prefix}.{layer}.{part}" for layer in range(self.layers) for part in ("key", "value")]


@dataclass(frozen=True)
class Model:
    repository: str
    kind: Literal["encoder", "decoder", "image", "audio"]
    token_types: bool = False
    cache: Cache | None = None
    hub_int8: tuple[str, str] | None = None  # repository and file of a published int8 export


MODELS = {
    "minilm": Model(
        "sentence-transformers/all-MiniLM-L6-v2",
        "encoder",
        token_types=True,
        hub_int8=("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    ),
    "bert": Model("google-bert/bert-base-uncased", "encoder", token_types=True),
    "distilbert": Model("distilbert/distilbert-base-uncased", "encoder"),
    "vit": Model("google/vit-base-patch16-224", "image"),
    "whisper": Model("openai/whisper-tiny", "audio"),
    "distilgpt2": Model("distilbert/distilgpt2", "decoder"),
    "smollm2": Model(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "decoder",
        cache=Cache(layers=30, heads=3, head_size=64),
    ),
}

# Ordinary words in every vocabulary above.
_WORD_IDS = (1000, 20000)


def lookup(name: str) -> Model:
    if name not in MODELS:
        raise ValueError(f"unknown model {name!r}; choose from {', '.join(MODELS)}")
    return MODELS[name]


def feeds(name: str, batch: int = 1, length: int = 128, *, past: int = 0, seed: int = 0) -> Feeds:
    """Random inputs of `length` tokens, after `past` cached ones. Images and audio have one fixed length."""
    model = lookup(name)
    random = np.random.default_rng(seed)
    if model.kind == "image":
        return {"pixel_values": random.uniform(-1, 1, (batch, 3, 224, 224)).astype(np.float32)}
    if model.kind == "audio":
        return {"input_features": random.uniform(-1, 1, (batch, 80, 3000)).astype(np.float32)}
    inputs = token_feeds(name, random.integers(*_WORD_IDS, (batch, length)))
    if model.cache and past:
        inputs["attention_mask"] = np.ones((batch, past + length), np.int64)
        inputs["position_ids"] = np.tile(np.arange(past, past + length), (batch, 1))
        shape = (batch, model.cache.heads, past, model.cache.head_size)
        inputs |= {key: random.standard_normal(shape, np.float32) for key in model.cache.names("past_key_values")}
    return inputs


def token_feeds(name: str, ids: NDArray[np.int64], mask: NDArray[np.int64] | None = None) -> Feeds:
    """Every input of a text model for the tokens `ids` [batch, length], with an empty cache."""
    model = lookup(name)
    batch, length = ids.shape
    inputs: Feeds = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids) if mask is None else mask,
    }
    if model.token_types:
        inputs["token_type_ids"] = np.zeros_like(ids)
    if model.kind == "decoder":
        inputs["position_ids"] = np.tile(np.arange(length), (batch, 1))
    if model.cache:
        empty = np.zeros((batch, model.cache.heads, 0, model.cache.head_size), np.float32)
        inputs |= dict.fromkeys(model.cache.names("past_key_values"), empty)
    return inputs
