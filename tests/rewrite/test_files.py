"""Bad files, external data, and what a failure may not damage."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend.cli.main import main
from onnxruntime_ep_ascend.rewrite import files
from tests.rewrite.graphs import Graph, assert_close, run, two_layers
from tests.sessions import reference

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 22972370\n"
GRAPH, MODEL = two_layers()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def save_external(path, data="weights.bin", location=None):
    model = onnx.load_from_string(MODEL.SerializeToString())
    path.parent.mkdir(exist_ok=True, parents=True)
    onnx.save(model, path, save_as_external_data=True, location=data)
    if location is not None:
        for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
            entry.value = location if entry.key == "location" else entry.value
        path.write_bytes(model.SerializeToString())
    return path


def assert_works(path):
    assert_close(run(path, GRAPH.feeds), reference(MODEL, GRAPH.feeds))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (MODEL.SerializeToString()[:5000], "cut short"),
        (MODEL.SerializeToString()[:-6], "not a whole ONNX model"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "not an ONNX model"),
        (Graph().model().SerializeToString().replace(b"\x3a", b"\x7a", 1), "ONNX model"),
    ],
    ids=["missing", "empty", "cut", "cut after the graph", "pointer", "web page", "no graph"],
)
def test_a_bad_file_gets_one_line_and_spares_the_output(tmp_path, capfd, content, cause):
    source, output = tmp_path / "in.onnx", tmp_path / "out.onnx"
    if content is not None:
        source.write_bytes(content)
    output.write_bytes(b"earlier")
    before = contents(tmp_path)
    assert main(["fuse", str(source), "-o", str(output)]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert cause in line
    assert "in.onnx" in line
    assert contents(tmp_path) == before


def test_an_undefined_value_is_named():
    g = Graph()
    with pytest.raises(ValueError, match="nothing defines the value 'ghost'"):
        oea.inspect(g.model(g.Relu("ghost")))


def test_damage_never_gives_a_traceback(tmp_path):
    g = Graph()
    x = g.input(g.floats(2, 4))
    static = g.Gemm(g.activation(x), g.Transpose(g.weight(4, 4), perm=[1, 0]), g.floats(4), alpha=0.5)
    content, source = g.model(g.dynamic_product(static, 4, 2)).SerializeToString(), tmp_path / "in.onnx"
    choices, refused = random.Random(0), 0
    for _ in range(150):
        damaged = bytearray(content)
        damaged[choices.randrange(len(damaged))] = choices.choice([0, 1, 2, 3, 7, 127, choices.randrange(256)])
        source.write_bytes(damaged)
        try:
            oea.fuse(source, tmp_path / "out.onnx")
        except (ValueError, TypeError):
            refused += 1
    assert refused


def test_external_data_in_and_out(tmp_path):
    source = save_external(tmp_path / "in" / "model.onnx")
    oea.fuse(source, tmp_path / "fused.onnx")
    first = contents(tmp_path)
    oea.fuse(source, tmp_path / "fused.onnx")
    assert contents(tmp_path) == first
    (source.parent / "weights.bin").unlink()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fused.onnx", "fused.onnx.data", "in"]
    assert_works(tmp_path / "fused.onnx")


def test_a_model_too_large_for_one_file_gets_a_data_file(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_SINGLE_FILE", 4000)
    oea.fuse(MODEL, tmp_path / "fused.onnx")
    assert (tmp_path / "fused.onnx").stat().st_size < 4000 < (tmp_path / "fused.onnx.data").stat().st_size
    assert_works(tmp_path / "fused.onnx")


def test_a_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    save_external(blobs / "1234", "abcd", location="model.onnx_data")
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1234")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/abcd")
    oea.fuse(snapshot / "model.onnx", tmp_path / "fused.onnx")
    assert_works(tmp_path / "fused.onnx")


@pytest.mark.parametrize("how", ["absolute", "climbing", "linked file", "linked folder"])
def test_data_outside_the_folder_is_refused(tmp_path, how):
    outside = save_external(tmp_path / "outside" / "other.onnx").with_name("weights.bin")
    locations = {
        "absolute": str(outside),
        "climbing": "../outside/weights.bin",
        "linked file": "file",
        "linked folder": "folder/weights.bin",
    }
    source = save_external(tmp_path / "in" / "model.onnx", location=locations[how])
    source.with_name("file").symlink_to(outside)
    source.with_name("folder").symlink_to(outside.parent)
    with pytest.raises(ValueError, match="the model's folder"):
        oea.fuse(source, tmp_path / "fused.onnx")
    assert not (tmp_path / "fused.onnx").exists()


@pytest.mark.parametrize(("content", "cause"), [(None, "missing"), (b"short", "cut short"), (LFS_POINTER, "Git LFS")])
def test_a_bad_data_file(tmp_path, content, cause):
    source = save_external(tmp_path / "model.onnx")
    (tmp_path / "weights.bin").unlink()
    if content is not None:
        (tmp_path / "weights.bin").write_bytes(content)
    with pytest.raises((ValueError, OSError), match=cause):
        oea.inspect(source)


def test_a_proto_without_its_data(tmp_path):
    with pytest.raises(ValueError, match="pass the model's path"):
        oea.inspect(onnx.load(save_external(tmp_path / "model.onnx"), load_external_data=False))


@pytest.mark.parametrize("name", ["model.onnx", "weights.bin", "link.onnx", "folder", "nowhere/out.onnx"])
def test_the_input_is_never_overwritten(tmp_path, name):
    source = save_external(tmp_path / "model.onnx")
    (tmp_path / "link.onnx").symlink_to(source)
    (tmp_path / "folder").mkdir()
    before = contents(tmp_path)
    with pytest.raises((ValueError, OSError)):
        oea.fuse(source, tmp_path / name)
    assert contents(tmp_path) == before


def test_the_new_data_file_does_not_take_the_name_of_the_old(tmp_path):
    source = save_external(tmp_path / "renamed.onnx", "model.onnx.data")
    before = contents(tmp_path)
    oea.fuse(source, tmp_path / "model.onnx")
    assert before.items() <= contents(tmp_path).items()
    assert_works(tmp_path / "model.onnx")


def test_a_failure_at_the_last_step_puts_the_old_output_back(tmp_path, monkeypatch):
    source, output = save_external(tmp_path / "in" / "model.onnx"), tmp_path / "out.onnx"
    output.write_bytes(b"old model")
    output.with_name("out.onnx.data").write_bytes(b"old data")
    before, replace = contents(tmp_path), Path.replace

    def failing(path, target):
        if target == output:
            raise OSError(28, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(OSError, match="No space left"):
        oea.fuse(source, output)
    assert contents(tmp_path) == before


def test_an_output_keeps_its_permissions(tmp_path):
    output = tmp_path / "out.onnx"
    output.touch(0o600)
    oea.fuse(MODEL, output)
    assert output.stat().st_mode & 0o777 == 0o600


def test_other_things_are_no_models():
    with pytest.raises(TypeError, match="not ndarray"):
        oea.inspect(np.zeros(3))
