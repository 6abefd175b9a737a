import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnxruntime_ep_ascend.cli.options import parse_dims
from onnxruntime_ep_ascend.feeds import describe_inputs, load_feeds
from onnxruntime_ep_ascend.generated_feeds import generate_feeds


def inputs_of(signature, body=""):
    text = f'<ir_version: 10, opset_import: ["": 21]> g ({signature}) => () {{ {body} }}'
    return describe_inputs(ir.from_proto(onnx.parser.parse_model(text)))


def shapes(feeds):
    return {name: array.shape for name, array in feeds.items()}


def test_token_ids_stay_inside_the_embedding_table():
    body = """table = Constant<value = int8[5, 1] {1, 2, 3, 4, 5}>()
              scale = Constant<value = float {1}>()
              floats = DequantizeLinear(table, scale)
              flat = Flatten(input_ids)
              y = Gather(floats, flat)"""
    inputs = inputs_of("int64[b, s] input_ids, int64[b, s] attention_mask, int64[b, s] token_type_ids", body)
    feeds = generate_feeds(inputs, {"b": 3, "s": 50})
    assert set(shapes(feeds).values()) == {(3, 50)}
    assert set(feeds["input_ids"].flat) == {0, 1, 2, 3, 4}
    assert feeds["attention_mask"].all()
    assert not feeds["token_type_ids"].any()


@pytest.mark.parametrize("total", ['"past + 1"', '"past + s"', "total_sequence_length", "?"])
@pytest.mark.parametrize("past", [0, 7])
def test_mask_and_positions_follow_the_cache(total, past):
    inputs = inputs_of(
        f"int64[b, s] input_ids, int64[b, {total}] attention_mask, int64[b, s] position_ids,"
        "float[b, 3, past, 8] past_key, float[b, 3, past, 8] past_value, bool[1] use_cache_branch"
    )
    feeds = generate_feeds(inputs, {"s": 4, "b": 2} | ({"past": past} if past else {}))
    assert feeds["attention_mask"].shape == (2, past + 4)
    assert feeds["past_value"].shape == (2, 3, past, 8)
    assert feeds["position_ids"].tolist() == [list(range(past, past + 4))] * 2
    assert feeds["use_cache_branch"].tolist() == [past > 0]


def test_a_single_token_decoder_gets_a_filled_cache():
    inputs = inputs_of('int64[b, 1] input_ids, int64[b, "p + 1"] attention_mask, float[b, 2, p, 8] past_key')
    assert shapes(generate_feeds(inputs)) == {"input_ids": (1, 1), "attention_mask": (1, 17), "past_key": (1, 2, 16, 8)}


def test_images_and_audio_get_customary_sizes():
    inputs = inputs_of("float[n, ?, ?, ?] image, float[n, f, t] input_features, float[1] speed")
    feeds = generate_feeds(inputs, batch=2)
    assert shapes(feeds) == {"image": (2, 3, 224, 224), "input_features": (2, 80, 3000), "speed": (1,)}
    assert feeds["speed"] == 1


def test_the_seed_decides_the_values():
    inputs = inputs_of("float16[4] x, bfloat16 y")
    first, again, other = (generate_feeds(inputs, seed=seed) for seed in (1, 1, 2))
    assert (first["x"].dtype, first["y"].dtype, first["y"].shape) == (np.float16, ml_dtypes.bfloat16, ())
    assert np.array_equal(first["x"], again["x"])
    assert not np.array_equal(first["x"], other["x"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [(["batch=2"], "no dynamic dimension 'batch'; it has 'b', 'x:1'"), (["b"], "NAME=SIZE"), (["b=-1"], "NAME=SIZE"),
     (["b=99999999999"], "at most")],
)  # fmt: skip
def test_bad_dimensions_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        generate_feeds(inputs_of("float[b, ?] x"), parse_dims(settings))


def test_a_saved_file_takes_the_types_of_the_model(tmp_path):
    half = np.array([1.5], ml_dtypes.bfloat16)
    np.savez_compressed(tmp_path / "in.npz", x=np.eye(2), ids=np.array([3], np.int32), half=half, unused=np.ones(1))
    feeds = load_feeds(tmp_path / "in.npz", inputs_of("float[n, 2] x, int64[1] ids, bfloat16[1] half"))
    assert {name: array.dtype for name, array in feeds.items()} == {"x": "f4", "ids": "i8", "half": half.dtype}
    assert (feeds["x"].tolist(), feeds["ids"].tolist(), feeds["half"].tolist()) == ([[1, 0], [0, 1]], [3], [1.5])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": np.ones(2)}, "lacks the inputs 'ids'; it holds 'arr_0'"),
        ({"ids": np.ones(3)}, r"shape \[3\]; the model takes \[2\]"),
        ({"ids": np.array([0.5, 1])}, "int32 cannot"),
        ({"ids": np.array([1 << 40, 1])}, "int32 cannot"),
        ({"ids": np.array(["a", "b"])}, "the model takes int32"),
        ({"ids": np.array([{}, {}])}, "cannot read"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "in.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        load_feeds(tmp_path / "in.npz", inputs_of("int32[2] ids"))


def test_another_kind_of_file_is_refused(tmp_path):
    np.save(tmp_path / "in.npy", np.ones(2))
    with pytest.raises(ValueError, match=r"not an \.npz file"):
        load_feeds(tmp_path / "in.npy", [])
