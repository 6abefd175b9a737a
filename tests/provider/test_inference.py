"""Shape inference. ONNX Runtime folds Shape nodes with what we infer, so a wrong shape gives a wrong result."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import onnxruntime_ep_ascend as oea
from tests.provider.graphs import (
    FLOAT,
    WIDTH,
    assert_close,
    linear,
    linear_oracle,
    model_of,
    ours,
    quantize,
    rows,
    session_of,
    standard,
)

SHAPE = (TensorProto.INT64, None)
UNRANKED_BETWEEN = {"x_codes": (TensorProto.INT8, None), "x_scale": (FLOAT, None), "out": (FLOAT, None)}


def with_shape(nodes, inputs, **keywords):
    nodes = [*nodes, standard("Shape", ["out"], "shape"), standard("Add", ["out", "out"], "y")]
    return model_of(nodes, inputs, {"y": (FLOAT, None), "shape": SHAPE}, **keywords)


@pytest.mark.parametrize(
    ("dims", "between"),
    [
        (None, UNRANKED_BETWEEN),
        (None, None),
        ([None, None, None], None),
        (["b", None, WIDTH], None),
        ([-1, -1, WIDTH], None),
    ],
    ids=["unknown rank", "unknown rank and no types", "unnamed", "partly named", "negative"],
)
def test_unknown_ranks_and_dimensions_stay_unknown(dims, between):
    session = session_of(with_shape(linear("x", "out"), {"x": (FLOAT, dims)}, between=between))
    for x in rows(2, 3), rows(5, 1):
        y, shape = oea.run(session, {"x": x})
        assert shape.tolist() == list(x.shape)
        assert_close(y, 2 * linear_oracle(x))


def test_a_file_with_an_unknown_rank_and_no_types_loads(tmp_path):
    onnx.save(model_of(linear("x", "y"), {"x": (FLOAT, None)}), tmp_path / "model.onnx")
    assert_close(oea.run(session_of(tmp_path / "model.onnx"), {"x": rows(2, 3)})[0], linear_oracle(rows(2, 3)))


def test_names_of_dimensions_are_handed_on():
    outputs = {"y": (FLOAT, None), "x_scale": (FLOAT, None)}
    session = session_of(model_of(linear("x", "y"), {"x": (FLOAT, ["batch", "length", WIDTH])}, outputs))
    assert [output.shape for output in session.get_outputs()] == [["batch", "length", WIDTH], ["batch", "length"]]


@pytest.mark.parametrize("operand_dims", [["other", WIDTH], [None, WIDTH], None])
def test_a_broadcast_dimension_does_not_take_the_name(operand_dims):
    inputs = {"x": (FLOAT, ["batch", WIDTH]), "operand": (FLOAT, operand_dims)}
    session = session_of(with_shape([ours("Elementwise", ["x", "operand"], ["out"], steps="add")], inputs))
    assert "batch" not in session.get_outputs()[0].shape
    y, shape = oea.run(session, {"x": rows(1), "operand": rows(4)})
    assert shape.tolist() == [4, WIDTH]
    assert_close(y, 2 * (rows(1) + rows(4)))


def test_two_unnamed_dimensions_are_not_taken_for_one():
    inputs = {name: (FLOAT, [None, WIDTH]) for name in ("a", "b")}
    nodes = [*linear("a", "first"), *linear("b", "second")]
    session = session_of(model_of(nodes, inputs, {"first": (FLOAT, None), "second": (FLOAT, None)}))
    first, second = (output.shape[0] for output in session.get_outputs())
    assert first != second


def test_a_scalar_passes_through():
    model = with_shape([ours("Elementwise", ["x"], ["out"], steps="relu")], {"x": (FLOAT, [])})
    y, shape = oea.run(session_of(model), {"x": np.array(3, np.float32)})
    assert (y.tolist(), shape.tolist()) == (6, [])


def test_a_stale_declaration_does_not_fix_the_batch():
    nodes = [standard("Relu", ["x"], "positive"), *linear("positive", "y")]
    session = session_of(model_of(nodes, between={"positive": (FLOAT, [1, WIDTH])}))
    assert_close(oea.run(session, {"x": rows(9)})[0], linear_oracle(np.maximum(rows(9), 0)))


def test_outputs_may_be_left_out():
    nodes = [ours("DynamicQuantV3", ["x"], ["codes", "", "offset"], is_symmetrical=0)]
    outputs = {"codes": (TensorProto.INT8, None), "offset": (FLOAT, None)}
    codes, offset = oea.run(session_of(model_of(nodes, outputs=outputs)), {"x": rows(3)})
    assert (codes.min(-1).tolist(), codes.max(-1).tolist(), offset.shape) == ([-128] * 3, [127] * 3, (3,))


def test_trailing_outputs_may_be_left_out():
    nodes = [
        ours("Attention", ["x", "x", "x"], ["mixed"], num_heads=1),
        ours("DynamicQuantV3", ["mixed"], ["codes", "y"], is_symmetrical=0),
    ]
    (scale,) = oea.run(session_of(model_of(nodes, {"x": (FLOAT, [3, 1, WIDTH])})), {"x": rows(3, 1)})
    assert_close(scale, np.ptp(rows(3, 1), axis=-1) / 255)


def test_an_offset_needs_no_declaration():
    nodes = [
        ours("DynamicQuantV3", ["x"], ["codes", "scale", "offset"], is_symmetrical=0),
        ours("QuantMatmulV5", ["codes", "identity", "scale", "", "", "offset"], ["y"]),
    ]
    session = session_of(model_of(nodes, constants={"identity": np.eye(WIDTH, dtype=np.int8)}))
    np.testing.assert_allclose(oea.run(session, {"x": rows(3)})[0], rows(3), atol=np.ptp(rows(3)) / 255)


def test_a_wrong_type_behind_an_unknown_rank_is_refused():
    outputs = {"x_codes": (TensorProto.INT8, None), "x_scale": (TensorProto.FLOAT16, None)}
    with pytest.raises(TypeError, match="output x_scale is declared float16 but is float32"):
        session_of(model_of([quantize("x")], {"x": (FLOAT, None)}, outputs))
