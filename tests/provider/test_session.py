"""`create_session`: what it takes, and what it does with the caller's options."""

import tempfile
import warnings

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend.provider import provider_devices
from onnxruntime_ep_ascend.rewrite import files
from tests.provider.graphs import (
    LINEAR,
    PROVIDER,
    WEIGHTS,
    WIDTH,
    assert_close,
    groups_run,
    linear,
    linear_oracle,
    model_of,
    profiling,
    rows,
    run_python,
    session_of,
    standard,
    stock_int8_model,
)
from tests.sessions import options

WIDE = np.tile(WEIGHTS["w"], 8)  # large enough to be kept in a data file


def assert_agrees_with_stock(session, model):
    (want,) = ort.InferenceSession(model.SerializeToString(), options()).run(None, {"x": rows(3)})
    assert_close(session.run(None, {"x": rows(3)})[0], want)


def saved(model, folder, **keywords):
    onnx.save(model, folder / "modèle 1.onnx", **keywords)
    return folder / "modèle 1.onnx"


SOURCES = {
    "proto": lambda model, _: model,
    "bytes": lambda model, _: model.SerializeToString(),
    "path": saved,
    "string": lambda model, folder: str(saved(model, folder)),
    "external data": lambda model, folder: saved(model, folder, save_as_external_data=True, location="weights.bin"),
}


@pytest.fixture
def scratch(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize("source", SOURCES)
def test_a_stock_model_is_fused_in_memory(source, tmp_path, scratch):
    session = session_of(SOURCES[source](stock_int8_model(WIDE), tmp_path), profiling(tmp_path))
    assert type(session) is ort.InferenceSession
    assert not list(scratch.iterdir())
    assert_agrees_with_stock(session, stock_int8_model(WIDE))
    assert groups_run(session) == [LINEAR]


def test_a_model_too_large_for_protobuf_goes_through_files(tmp_path, scratch, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_SINGLE_FILE", 100)
    monkeypatch.setattr(files, "serialize_model", None)
    model = stock_int8_model(WIDE)
    assert_agrees_with_stock(session_of(model), model)
    assert model == stock_int8_model(WIDE)
    assert not list(scratch.iterdir())


def test_fusing_can_be_turned_off(tmp_path):
    session = session_of(stock_int8_model(), profiling(tmp_path), fuse=False)
    assert_agrees_with_stock(session, stock_int8_model())
    assert groups_run(session) == []


def test_a_model_with_nothing_to_fuse_runs_also_in_ort_format(tmp_path):
    path = saved(model_of([standard("Neg", ["x"], "y")], domain_version=0), tmp_path)
    ort.InferenceSession(path, options(optimized_model_filepath=str(tmp_path / "model.ort"), log_severity_level=3))
    for source in path, tmp_path / "model.ort":
        np.testing.assert_array_equal(session_of(source).run(None, {"x": rows(3)})[0], -rows(3))


def test_options_are_honoured(fused_file):
    given = options(intra_op_num_threads=2, execution_order=ort.ExecutionOrder.PRIORITY_BASED)
    given.add_free_dimension_override_by_name("batch", 3)
    given.add_session_config_entry("session.intra_op.allow_spinning", "0")
    given.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    other = WEIGHTS["w"].T.copy()
    weight = ort.OrtValue.ortvalue_from_numpy(other)
    given.add_external_initializers(["w"], [weight])
    onnx.save(onnx.load(fused_file), fused_file, save_as_external_data=True, size_threshold=0)
    session = session_of(fused_file, given)
    used = session.get_session_options()
    assert (used.intra_op_num_threads, used.execution_order) == (2, ort.ExecutionOrder.PRIORITY_BASED)
    assert used.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert used.get_session_config_entry("ep.ascendexecutionprovider.threads") == "2"
    assert session.get_inputs()[0].shape == [3, WIDTH]
    assert_close(session.run(None, {"x": rows(3)})[0], linear_oracle(rows(3), other))


def test_options_can_be_used_again_also_by_stock(fused_file, tmp_path, capfd):
    given = profiling(tmp_path)
    session_of(fused_file, given).end_profiling()
    assert given.enable_profiling
    assert len(list(tmp_path.glob("profile*"))) == 1
    given.intra_op_num_threads = 2
    assert session_of(fused_file, given).get_providers()[0] == PROVIDER
    with warnings.catch_warnings(action="error"):
        ort.InferenceSession(stock_int8_model().SerializeToString(), given, providers=["CPUExecutionProvider"])
    assert capfd.readouterr().err == ""


def test_options_that_hold_the_provider_can_be_used_again(fused_file):
    given = options()
    given.add_provider_for_devices([provider_devices()["cpu"]], {})
    for _ in range(2):
        assert_close(session_of(fused_file, given).run(None, {"x": rows(3)})[0], linear_oracle(rows(3)))
    with pytest.raises(ValueError, match="already hold the provider with strict=0"):
        session_of(fused_file, given, strict=True)


def test_another_custom_op_library_is_kept(compile_cxx):
    given = options()
    given.register_custom_ops_library(str(compile_cxx("tests/provider/other_library.cc", "-shared", "-fPIC")))
    model = model_of([*linear("x", "p"), standard("Twice", ["p"], "y", domain="other")])
    model.opset_import.append(helper.make_opsetid("other", 1))
    for _ in range(2):
        assert_close(session_of(model, given).run(None, {"x": rows(3)})[0], 2 * linear_oracle(rows(3)))


def test_options_that_put_the_cpu_provider_first_are_refused(fused_file):
    given = options()
    given.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == "CPUExecutionProvider"], {})
    with pytest.raises(ValueError, match="CPUExecutionProvider"):
        session_of(fused_file, given)


@pytest.mark.parametrize("source", ["proto", "external data"])
def test_the_optimized_model_is_saved_and_loads(source, tmp_path):
    optimized = tmp_path / "optimized.onnx"
    given = profiling(tmp_path, optimized_model_filepath=str(optimized))
    first = session_of(SOURCES[source](stock_int8_model(WIDE), tmp_path), given)
    for session in first, session_of(optimized, profiling(tmp_path)):
        assert_agrees_with_stock(session, stock_int8_model(WIDE))
    assert [node.op_type for node in onnx.load(optimized).graph.node] == LINEAR.split("+")
    assert groups_run(first) == [LINEAR]


def test_a_file_that_stock_saved_beside_us_is_still_fused(fused_file, tmp_path):
    session_of(fused_file)  # from now on, ONNX Runtime lists our domain in every model that it saves
    path = tmp_path / "optimized.onnx"
    basic = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    saving = options(optimized_model_filepath=str(path), graph_optimization_level=basic)
    ort.InferenceSession(stock_int8_model().SerializeToString(), saving)
    session = session_of(path, profiling(tmp_path))
    assert_agrees_with_stock(session, stock_int8_model())
    assert groups_run(session) == [LINEAR]


@pytest.mark.parametrize("device", ["gpu", "npu:", "npu:-1", "CPU", 0])
def test_an_unknown_device_is_refused(device, fused_file):
    with pytest.raises(ValueError, match="expected auto, cpu, npu or npu:N"):
        oea.create_session(fused_file, device=device)


def test_a_missing_npu_is_an_error_and_no_fallback(fused_file):
    with pytest.raises(RuntimeError, match=r"device npu:99 is not available: \w"):
        oea.create_session(fused_file, device="npu:99")


@pytest.mark.parametrize("fused_first", [True, False])
def test_only_the_packed_weights_stay_in_memory(fused_first, tmp_path):
    weight = np.ones((4096, 8192), np.int8)
    path = saved(stock_int8_model(weight), tmp_path)
    if fused_first:
        oea.fuse(path, path := tmp_path / "fused.onnx")
    script = """
        import sys, psutil, onnxruntime_ep_ascend as oea
        small = oea.create_session(bytes.fromhex(sys.argv[2]), device="cpu")
        before = psutil.Process().memory_info().rss
        session = oea.create_session(sys.argv[1], device="cpu")
        print(psutil.Process().memory_info().rss - before)
    """
    small = model_of(linear("x", "y")) if fused_first else stock_int8_model()
    assert int(run_python(script, path, small.SerializeToString().hex()).stdout) < 1.3 * weight.nbytes
