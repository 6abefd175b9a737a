"""A published speech model: opset 20, contrib operators, convolutions, and both orders of the bias Add."""

import numpy as np
import onnx
import pytest

import onnxruntime_ep_ascend as oea
from tests.rewrite.graphs import assert_close, operators, run
from tests.sessions import reference

hub = pytest.importorskip("huggingface_hub")


def mean_spectrum(waveform):
    spectrum = np.abs(np.fft.rfft(waveform.reshape(-1, 200) * np.hanning(200))).mean(axis=0)
    return spectrum / np.linalg.norm(spectrum)


@pytest.mark.network
def test_kokoro(tmp_path):
    try:
        source = hub.hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx")
    except OSError as error:
        pytest.skip(f"Kokoro cannot be downloaded: {error}")
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    feeds = {"input_ids": np.int64([[0, 50, 83, 54, 156, 57, 135, 0]]), "style": style, "speed": np.float32([2])}
    expected, fused = reference(source, feeds), tmp_path / "fused.onnx"

    # The products give stock's bits, so nothing is left for the 139 quantizations after them to magnify.
    assert len(oea.fuse(source, fused, layers=False).fused) == 148
    assert "MatMulInteger" not in operators(onnx.load(fused))
    assert_close(run(fused, feeds), expected)

    # Attention and norms differ in their last bits, which moves the waveform's phase but not its sound.
    oea.fuse(source, fused)
    (waveform,) = run(fused, feeds)
    assert waveform.size == pytest.approx(expected[0].size, rel=0.1)
    assert mean_spectrum(waveform) @ mean_spectrum(expected[0]) > 0.98
