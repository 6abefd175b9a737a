"""The quantized files that users make today, with ONNX Runtime's own tools."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

from onnxruntime import quantization

from .catalog import Feeds, feeds, lookup

_CALIBRATION_SAMPLES = 4


class _RandomSamples(quantization.CalibrationDataReader):
    """Random inputs: the static files are there to be timed, not to be accurate."""

    def __init__(self, name: str) -> None:
        self._samples = (feeds(name, length=64, past=4, seed=seed) for seed in range(_CALIBRATION_SAMPLES))

    def get_next(self) -> Feeds | None:
        return next(self._samples, None)


def _dynamic(name: str, source: Path, destination: Path) -> None:
    # The default list without Conv: ConvInteger is slower than the float convolution it replaces.
    operators = ["MatMul", "Gather", "Transpose"]
    quantization.quantize_dynamic(source, destination, op_types_to_quantize=operators)


def _static(name: str, source: Path, destination: Path, **options: Any) -> None:
    quantization.quantize_static(source, destination, _RandomSamples(name), **options)


def _int4(name: str, source: Path, destination: Path, symmetric: bool = True) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(str(source), block_size=32, is_symmetric=symmetric, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(destination))


QUANTIZERS = {
    "dynamic": _dynamic,
    "static": partial(
        _static,
        op_types_to_quantize=["MatMul", "Gemm"],
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    ),
    "static-default": _static,
    "int4": _int4,
    "int4-asymmetric": partial(_int4, symmetric=False),
}


def download_int8(name: str, destination: Path) -> None:
    from huggingface_hub import hf_hub_download

    published = lookup(name).hub_int8
    if published is None:
        raise ValueError(f"no published int8 file is listed for {name}")
    shutil.copyfile(hf_hub_download(*published), destination)
