"""How well a model does on a text file: perplexity for a language model, sentence embeddings for an encoder."""

import re

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from models import catalog
from models.tokens import token_ids

WINDOW = 512  # tokens of context
_CALIBRATION_SHARE = 0.1  # the end of the text, which is never scored
_CALIBRATION_WINDOWS, _CALIBRATION_WINDOW, _CALIBRATION_SENTENCES = 8, 256, 64
_LONGEST_SENTENCE = 128  # tokens
_CHARACTERS_PER_TOKEN = 16  # more than any ordinary text has
_BATCH = 16


class Corpus:
    """Samples spread evenly over a text, as one model's tokens."""

    def __init__(self, name: str, text: str, tokens: int, sentences: int) -> None:
        self.name = name
        self.is_encoder = catalog.lookup(name).kind == "encoder"
        split = int(len(text) * (1 - _CALIBRATION_SHARE))
        if self.is_encoder:
            self.scored = self._sentences(text[:split], sentences)
            held_out = self._sentences(text[split:], _CALIBRATION_SENTENCES)
        else:
            self.scored = self._windows(text[:split], max(tokens // WINDOW, 1), WINDOW)
            held_out = self._windows(text[split:], _CALIBRATION_WINDOWS, _CALIBRATION_WINDOW)
        if not self.scored or not held_out:
            raise ValueError("the text is too short: give at least a few paragraphs")
        self.calibration = [catalog.token_feeds(name, ids[None]) for ids in held_out]

    def _sentences(self, text: str, count: int) -> list[NDArray[np.int64]]:
        parts = (part.strip() for part in re.split(r"(?<=[.!?])\s+|(?<=[\u3002\n])", text))
        found = [part for part in parts if len(part) >= 20]
        chosen = np.unique(np.linspace(0, len(found) - 1, min(count, len(found))).astype(int))
        return [token_ids(self.name, found[index])[:_LONGEST_SENTENCE] for index in chosen]

    def _windows(self, text: str, count: int, length: int) -> list[NDArray[np.int64]]:
        stride = max(len(text) // count, length)
        span = min(stride, length * _CHARACTERS_PER_TOKEN)
        windows = [
            token_ids(self.name, text[start : start + span])[:length] for start in range(0, len(text), stride)[:count]
        ]
        return [window for window in windows if len(window) > 1]

    def perplexity(self, session: ort.InferenceSession) -> float:
        losses = []
        for ids in self.scored:
            logits = session.run(["logits"], catalog.token_feeds(self.name, ids[None]))[0][0, :-1]
            logits -= logits.max(axis=1, keepdims=True)
            chosen = logits[np.arange(len(logits)), ids[1:]]
            losses.append(np.log(np.exp(logits, out=logits).sum(axis=1)) - chosen)
        return float(np.exp(np.concatenate(losses).mean(dtype=np.float64)))

    def embeddings(self, session: ort.InferenceSession, batched: bool = False) -> NDArray[np.float64]:
        """Unit vectors, one for each sentence: run alone, or padded to the longest of a batch."""
        size = _BATCH if batched else 1
        vectors = []
        for start in range(0, len(self.scored), size):
            batch = self.scored[start : start + size]
            lengths = np.array([len(ids) for ids in batch])
            mask = np.arange(lengths.max()) < lengths[:, None]
            ids = np.zeros(mask.shape, np.int64)
            ids[mask] = np.concatenate(batch)
            states = session.run(None, catalog.token_feeds(self.name, ids, mask.astype(np.int64)))[0]
            vectors.append((states * mask[..., None]).sum(axis=1, dtype=np.float64))
        pooled = np.concatenate(vectors)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
