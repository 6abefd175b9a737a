"""Bad models, files and feeds."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto

import onnxruntime_ep_ascend as oea
from tests.provider.graphs import (
    FLOAT,
    WEIGHTS,
    WIDTH,
    assert_close,
    custom_op_session,
    linear,
    linear_oracle,
    model_of,
    ours,
    rows,
    session_of,
    standard,
    stock_int8_model,
)
from tests.sessions import options


def quantizing(outputs=("codes", "y"), **attributes):
    return model_of([ours("DynamicQuantV3", ["x"], outputs, name="q", **attributes)])


def multiplying(**constants):
    return model_of(linear("x", "y"), constants=constants)


@pytest.mark.parametrize(
    ("model", "kind", "message"),
    [
        (quantizing(dst_type="int7"), ValueError, r"^q: .*dst_type.*int7"),
        (quantizing(dsttype="int4"), ValueError, r"^q: .*dsttype"),
        (quantizing(dst_type=[1, 2]), TypeError, r"^q: attribute dst_type is a list"),
        (quantizing(("codes", "y", "offset")), ValueError, r"offset"),
        (multiplying(w=WEIGHTS["w"][:5]), ValueError, r"^product_y: .*x2"),
        (multiplying(w=np.ones((WIDTH, WIDTH))), TypeError, r"^product_y: x2 is float64; expected"),
        (multiplying(w_scale=np.ones(WIDTH)), TypeError, r"^product_y: x2_scale is float64; expected"),
        (multiplying(w_scale=np.ones(WIDTH, np.int16)), TypeError, r"int16.*w_scale|x2_scale is int16"),
        (model_of([ours("QuantMatmulV5", ["x"], ["y"])]), (ValueError, TypeError), r"^QuantMatmulV5: x[12]"),
        (model_of([ours("QuantMatmulV9", ["x"], ["y"])]), ValueError, r"QuantMatmulV9.* is not a registered"),
        (model_of(linear("x", "y"), domain_version=2), ValueError, r"needs version 2 of ascend.quant.*upgrade"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_node_is_refused_when_the_session_is_created(model, kind, message):
    with pytest.raises(kind, match=message):
        session_of(model)


@pytest.mark.parametrize(
    ("model", "message"),
    [(quantizing(dsttype="int4"), "dsttype"), (model_of(linear("x", "y"), domain_version=2), "needs version 2")],
    ids=["attribute", "version"],
)
def test_the_library_refuses_by_itself_with_the_fallback_on(model, message):
    session_options = options()
    session_options.register_custom_ops_library(oea.get_library_path())
    with pytest.raises(Exception, match=message):
        ort.InferenceSession(model.SerializeToString(), session_options)


@pytest.mark.parametrize("open_session", [session_of, custom_op_session])
def test_a_refused_run_leaves_the_session_whole(open_session):
    session = open_session(model_of(linear("x", "y"), {"x": (FLOAT, [None, None])}))
    session.enable_fallback()
    providers = session.get_providers()
    with pytest.raises(ValueError, match=r"^product_y: .*5"):
        oea.run(session, {"x": np.ones((2, 5), np.float32)})
    assert session.get_providers() == providers
    assert_close(oea.run(session, {"x": rows(2)})[0], linear_oracle(rows(2)))


@pytest.mark.parametrize(
    ("feeds", "kind", "message"),
    [
        ({"x": rows(2).astype(np.float64)}, TypeError, "input 'x' is float64; expected float32"),
        ({"x": rows(2).astype("bfloat16")}, TypeError, "input 'x' is bfloat16; expected float32"),
        ({"x": rows(2, 2)}, ValueError, "Invalid rank for input: x"),
        ({}, ValueError, "missing"),
        ({"x": rows(2), "z": rows(2)}, ValueError, "z"),
    ],
)
def test_bad_feeds_raise_built_in_errors(feeds, kind, message, fused_file):
    with pytest.raises(kind, match=message):
        oea.run(session_of(fused_file), feeds)


def test_a_failure_in_another_operator_is_no_crash():
    model = model_of(
        [standard("Reshape", ["x", "shape"], "y")], {"x": (FLOAT, [None]), "shape": (TensorProto.INT64, [1])}
    )
    with pytest.raises(RuntimeError, match="cannot be reshaped"):
        oea.run(session_of(model, fuse=False), {"x": rows(), "shape": np.array([3])})


@pytest.mark.parametrize("model", [stock_int8_model(), model_of(linear("x", "y"))], ids=["plain", "fused"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "is empty"),
        (lambda content: content[: len(content) // 2], "cut short"),
        (lambda content: content[:-1], "cut short"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"),
        (lambda content: b"<!DOCTYPE html><title>Sign in</title>", "not an ONNX model"),
        (lambda content: bytes(1 << 20), "not an ONNX model"),
    ],
    ids=["empty", "half", "last byte", "lfs", "html", "zeros"],
)
def test_a_bad_file_gets_one_line(model, damage, message, tmp_path):
    (tmp_path / "bad.onnx").write_bytes(damage(model.SerializeToString()))
    with pytest.raises(ValueError, match=rf"^[^\n]*bad\.onnx [^\n]*{message}[^\n]*$"):
        session_of(tmp_path / "bad.onnx")


def test_what_is_no_model_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing"):
        session_of(tmp_path / "missing.onnx")
    with pytest.raises(IsADirectoryError):
        session_of(tmp_path)
    with pytest.raises(ValueError, match="not an ONNX model"):
        session_of(b"\xff" * 20)
    with pytest.raises(TypeError, match="not int"):
        session_of(3)


@pytest.mark.parametrize(
    "damage", [lambda data: data.unlink(), lambda data: data.write_bytes(b"short")], ids=["missing", "cut"]
)
def test_a_fused_file_with_a_bad_data_file_names_it(damage, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(model_of(linear("x", "y")), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    damage(tmp_path / "weights.bin")
    with pytest.raises((ValueError, OSError), match=r"^[^\n]*weights\.bin[^\n]*$"):
        session_of(path)
