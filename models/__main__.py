"""python -m models MODEL [VARIANT...]: builds the files that are missing and prints their paths."""

import argparse

from . import MODELS, VARIANTS, path

parser = argparse.ArgumentParser(prog="python -m models", description="Export a model and print the file's path.")
parser.add_argument("model", choices=MODELS)
parser.add_argument(
    "variants",
    nargs="*",
    default=["float"],
    metavar="variant",
    help=", ".join(VARIANTS),
)
arguments = parser.parse_args()
for variant in arguments.variants:
    print(path(arguments.model, variant))
