"""Text as a model's tokens."""

from functools import cache

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

from .catalog import lookup


def token_ids(name: str, text: str) -> NDArray[np.int64]:
    """Without the padding that some tokenizers add."""
    encoding = _tokenizer(name).encode(text)
    return np.array(encoding.ids, np.int64)[np.array(encoding.attention_mask, bool)]


@cache
def _tokenizer(name: str) -> Tokenizer:
    tokenizer = Tokenizer.from_file(hf_hub_download(lookup(name).repository, "tokenizer.json"))
    # tokenizers 1.0 encodes only once compiled, and transformers still pins the release before it.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
