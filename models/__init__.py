"""The public models that the benchmarks measure, exported and quantized on first use.

path("bert", "dynamic")            # the cached file, built if it is missing
feeds("bert", batch=8, length=128)  # inputs for it
"""

from .cache import VARIANTS, path
from .catalog import MODELS, feeds, token_feeds

__all__ = ["MODELS", "VARIANTS", "feeds", "path", "token_feeds"]
