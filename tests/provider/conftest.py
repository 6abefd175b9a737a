import os
import subprocess

import onnx
import pytest

from tests.provider.graphs import linear, model_of


@pytest.fixture
def fused_file(tmp_path):
    onnx.save(model_of(linear("x", "y")), tmp_path / "fused.onnx")
    return tmp_path / "fused.onnx"


@pytest.fixture(scope="session")
def compile_cxx(pytestconfig, tmp_path_factory):
    """Builds one source file against ONNX Runtime's headers, from ORT_INCLUDE_DIR or from the package's build."""
    downloaded = next(pytestconfig.rootpath.glob("build/*/onnxruntime-headers"), None)
    headers = os.environ.get("ORT_INCLUDE_DIR") or downloaded
    if not headers:
        pytest.skip("ONNX Runtime's headers are not here: run `make test`, or set ORT_INCLUDE_DIR")

    def build(source, *flags):
        binary = tmp_path_factory.mktemp("cxx") / "binary"
        compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-Wall", "-Wextra", "-Werror", "-isystem", headers]
        subprocess.run([*compiler, pytestconfig.rootpath / source, "-o", binary, *flags], check=True)
        return binary

    return build
