"""Elementwise, Normalize and Attention against the oracle."""

import numpy as np
import pytest

from tests.operators import oracle
from tests.operators.running import THREAD_COUNTS, assert_same_bits, run_operator


def normal(rng, *shape, spread=1.0):
    return np.asarray(rng.normal(0, spread, shape), np.float32)


def on_all_threads(op_type, inputs, operands=(), **attributes):
    first, *others = (run_operator(op_type, inputs, operands, threads, **attributes) for threads in THREAD_COUNTS)
    for other in others:
        assert_same_bits(other, first, attributes)
    return first


def draw_exact_steps(rng, shape):
    """Steps whose float32 results IEEE 754 settles."""
    steps, operands, out_type = [], [], "float32"
    for step in rng.choice(["add", "mul", "div", "relu", "quantize", "dequantize", "lookup"], rng.integers(0, 6)):
        if step == "lookup" and steps[-1:] != ["quantize"]:
            continue
        steps.append(step)
        out_type = "float32"
        if step in ("add", "mul", "div"):
            some_axes = tuple(size if rng.random() < 0.5 else 1 for size in shape)
            operands.append(normal(rng, *[(), (1,), shape[-1:], shape, some_axes][rng.integers(5)]))
        elif step == "lookup":
            operands.append(normal(rng, 256))
        elif step != "relu":
            type = rng.choice(["int8", "uint8"])
            scale_shape, zero_shape = ([(), (1,), shape[-1:]][index] for index in rng.integers(3, size=2))
            scale_shape, zero_shape = (part if shape else () for part in (scale_shape, zero_shape))
            operands.append(np.asarray(rng.uniform(0.01, 0.1, scale_shape), np.float32))
            operands.append(np.asarray(rng.integers(0, 256, zero_shape)).astype(type))
            out_type = str(type) if step == "quantize" and rng.random() < 0.7 else "float32"
    return operands, {"steps": ",".join(steps), "out_type": out_type}


@pytest.mark.parametrize("x_type", ["float32", "int8", "uint8"])
def test_arithmetic_steps_are_exact(x_type, isa, rng):
    shapes = [(*tuple(rng.integers(1, 5, rng.integers(3)).tolist()), int(rng.integers(1, 70))) for _ in range(40)]
    for shape in [*shapes, (), (0, 5), (3, 0), (150, 701), (100003,), (30000, 3)]:
        x = normal(rng, *shape) if x_type == "float32" else np.asarray(rng.integers(0, 256, shape)).astype(x_type)
        operands, attributes = draw_exact_steps(rng, shape)
        (y,) = on_all_threads("Elementwise", {"x": x}, operands, **attributes)
        context = f"{shape} {attributes} {[operand.shape for operand in operands]}"
        np.testing.assert_array_equal(y, oracle.elementwise(x, *operands, **attributes), context, strict=True)


@pytest.mark.parametrize("step", oracle.ACTIVATIONS)
def test_activations_are_accurate_over_the_whole_range(step, isa, rng):
    tails = np.geomspace(1e-30, 1e15, 500)
    x = np.concatenate([np.linspace(-12, 12, 9001), tails, -tails, [0]]).astype(np.float32)
    if step == "swiglu":
        x = np.stack([x, normal(rng, len(x))], -1).reshape(-1)
    (y,) = run_operator("Elementwise", {"x": x}, steps=step)
    np.testing.assert_allclose(y, oracle.elementwise(x, steps=step), rtol=2e-6, atol=1e-6)
    (y,) = run_operator("Elementwise", {"x": np.float32([np.nan, np.nan, np.inf, np.inf])}, steps=step)
    assert np.isnan(y[0])
    assert y[-1] == np.inf


@pytest.mark.parametrize(
    ("x", "steps", "operands"),
    [
        ((5, 38), "add,swiglu,mul,add", [(38,), (19,), (5, 19)]),
        ((3, 2052), "swiglu,add,swiglu,mul", [(3, 1026), (513,)]),
        ((7,), "add,mul", [(4, 1), (2, 1, 7)]),
        ((3, 1), "add,swiglu", [(3, 10)]),
        ((3, 2), "swiglu,add", [(2, 1, 9)]),
        ((), "add", [(2, 3)]),
    ],
)
def test_steps_that_change_the_shape(x, steps, operands, isa, rng):
    x, operands = normal(rng, *x), [normal(rng, *shape) for shape in operands]
    (y,) = on_all_threads("Elementwise", {"x": x}, operands, steps=steps)
    np.testing.assert_allclose(y, oracle.elementwise(x, *operands, steps=steps), rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("x_type", ["int8", "uint8"])
@pytest.mark.parametrize("out_type", ["int8", "uint8"])
def test_a_lookup_maps_every_code(x_type, out_type, isa, rng):
    codes, table = np.arange(256, dtype=np.uint8), rng.permutation(256).astype(out_type)
    (y,) = run_operator(
        "Elementwise", {"x": codes.view(x_type)}, [np.float32(table)], steps="lookup", out_type=out_type
    )
    np.testing.assert_array_equal(y, table, strict=True)


def test_quantize_rounds_ties_to_even_and_saturates(isa):
    x = np.float32([0.5, 1.5, 2.5, -0.5, -1.5, 1e10, -1e10, np.inf, -np.inf])
    (y,) = run_operator("Elementwise", {"x": x}, [np.float32(1), np.int8(1)], steps="quantize", out_type="int8")
    assert y.tolist() == [1, 3, 3, 1, -1, 127, -128, 127, -128]


@pytest.mark.parametrize("kind", ["layer", "rms"])
def test_normalize(kind, isa, rng):
    for shape in [(1,), (13,), (4, 16), (2, 3, 77), (0, 8), (200, 769), (2, 20000)]:
        inputs = {"x": normal(rng, *shape) + np.float32(rng.choice([0, 3])), "scale": normal(rng, shape[-1])}
        if rng.random() < 0.5:
            inputs["bias"] = normal(rng, shape[-1])
        attributes = {"kind": kind, "epsilon": float(rng.choice([1e-12, 1e-5, 0.1]))}
        (y,) = on_all_threads("Normalize", inputs, **attributes)
        np.testing.assert_allclose(y, oracle.normalize(**inputs, **attributes), rtol=1e-5, atol=1e-5)


def test_layer_normalization_survives_a_mean_far_above_the_spread(isa, rng):
    inputs = {"x": normal(rng, 3, 768) + np.float32(1000), "scale": np.ones(768, np.float32)}
    np.testing.assert_allclose(run_operator("Normalize", inputs)[0], oracle.normalize(**inputs), atol=1e-3)


def draw_attention(rng, batch, queries, size, quantized=False):
    kv_heads = int(rng.integers(1, 4))
    heads = kv_heads * int(rng.integers(1, 4))
    attributes = {"num_heads": heads, "kv_num_heads": kv_heads, "scale": size**-0.5, "causal": int(rng.integers(2))}

    def projection(tokens, count):
        shape = (batch, tokens, count * size)
        return rng.integers(-128, 128, shape, np.int8) if quantized else normal(rng, *shape)

    keys = queries
    if rng.random() < 0.4:
        inputs = {"query": projection(queries, heads + 2 * kv_heads)}
    else:
        keys = int(rng.choice([queries, rng.integers(1, 2 * queries + 2)]))
        inputs = {
            "query": projection(queries, heads),
            "key": projection(keys, kv_heads),
            "value": projection(keys, kv_heads),
        }
    if quantized:
        inputs |= {"scales": np.float32(rng.uniform(0.01, 0.02, 3)), "zero_points": rng.integers(-30, 30, 3, np.int8)}
    if not quantized and keys == queries and size % 2 == 0 and rng.random() < 0.5:
        angles = normal(rng, rng.choice([1, batch]), queries, size)
        inputs |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    if not quantized and rng.random() < 0.5:
        past = int(rng.choice([0, 1, 19, 70]))
        inputs |= {name: normal(rng, batch, kv_heads, past, size) for name in ("past_key", "past_value")}
        keys += past
    if rng.random() < 0.7:
        shape = [size if rng.random() < 0.6 else 1 for size in (batch, heads, queries, keys)][rng.integers(5) :]
        visible = np.asarray(rng.random(shape) < 0.8)
        inputs["mask"] = [visible, np.where(visible, normal(rng, *shape), np.float32(-np.inf))][rng.integers(2)]
    return inputs, attributes


@pytest.mark.parametrize("quantized", [False, True])
def test_attention(quantized, isa, rng):
    sizes = [
        (rng.integers(1, 3), rng.choice([1, rng.integers(1, 40)]), rng.choice([1, 6, 16, 17, 64, 80]))
        for _ in range(40)
    ]
    for batch, queries, size in [*sizes, (0, 3, 8), (2, 0, 8), (1, 300, 32), (2, 130, 64)]:
        inputs, attributes = draw_attention(rng, int(batch), int(queries), int(size), quantized)
        context = f"{ {name: array.shape for name, array in inputs.items()} } {attributes}"
        got = on_all_threads("Attention", inputs, **attributes)
        assert len(got) == (1 if quantized else 3)
        for a, b in zip(got, oracle.attention(inputs, **attributes), strict=False):
            np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5, err_msg=context)


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize(
    ("score_steps", "probability_steps", "operands"),
    [
        ("div,mask,add", "mul", [2.0, 0.5, 3.0]),
        ("mask,mul", "add,div", [0.7, 0.01, 2.0]),
        ("quantize,dequantize,mul,mask", "", [0.05, np.int8(3), 0.05, np.int8(3), 0.5]),
        ("mask", "quantize,dequantize", [1 / 255, np.uint8(0), 1 / 255, np.uint8(0)]),
        ("mask,quantize,dequantize", "quantize,dequantize", [0.1, np.uint8(200)] * 2 + [1 / 255, np.int8(-128)] * 2),
    ],
)
def test_attention_steps(score_steps, probability_steps, operands, quantized, isa, rng):
    operands = [np.float32(value) if isinstance(value, float) else value for value in operands]
    for _ in range(6):
        inputs, attributes = draw_attention(rng, 2, 21, 16, quantized)
        attributes |= {"score_steps": score_steps, "probability_steps": probability_steps}
        out = run_operator("Attention", inputs, operands, **attributes)[0]
        errors = np.abs(out - oracle.attention(inputs, operands, **attributes)[0]).reshape(-1, 16).max(-1)
        # Float32 and float64 may round a value near a tie to neighbouring codes, which moves that head's row a little.
        rounds = "quantize" in score_steps + probability_steps
        assert np.mean(errors > 1e-4) <= (0.03 if rounds else 0), attributes
        assert errors.max() < 0.2, attributes


def test_attention_in_bfloat16(isa, rng):
    sizes = [(rng.integers(1, 3), rng.integers(1, 40), rng.choice([1, 3, 6, 16, 17, 64, 80])) for _ in range(30)]
    errors = []
    for batch, queries, size in [*sizes, (2, 1, 64), (1, 300, 32), (2, 130, 64)]:
        inputs, attributes = draw_attention(rng, int(batch), int(queries), int(size))
        attributes["product_type"] = "bfloat16"
        out, *present = on_all_threads("Attention", inputs, **attributes)
        want, *wanted_present = oracle.attention(inputs, **attributes)
        np.testing.assert_allclose(present, wanted_present, rtol=1e-5, atol=1e-5)
        errors += np.abs(out - want).reshape(-1, size).max(-1).tolist()
    # Float32 and float64 may round a value near a tie apart, which moves that head's row by a part of one step.
    assert np.mean(np.array(errors) > 1e-5) < 0.03
    assert max(errors) < 0.02


@pytest.mark.parametrize("product_type", ["float32", "bfloat16"])
@pytest.mark.parametrize("hidden", [False, -np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("causal", [0, 1])
def test_right_padding_and_other_sequences_change_no_bit(hidden, causal, product_type, isa, rng):
    attributes = {"num_heads": 2, "scale": 0.2, "causal": causal, "product_type": product_type}
    padded, lengths = normal(rng, 4, 90, 3 * 2 * 24), np.array([90, 1, 17, 66])
    visible = (np.arange(90) < lengths[:, None])[:, None, None]
    mask = visible if hidden is False else np.where(visible, 0, hidden).astype(np.float32)
    together = run_operator("Attention", {"query": padded, "mask": mask}, **attributes)[0]
    for index, length in enumerate(lengths):
        alone = run_operator("Attention", {"query": padded[None, index, :length]}, **attributes)[0]
        assert_same_bits(alone[0], together[index, :length], length)


def test_decoding_token_by_token_matches_one_causal_pass(isa, rng):
    attributes = {"num_heads": 4, "kv_num_heads": 2, "scale": 0.25, "causal": 1}
    tokens, past = normal(rng, 1, 20, 8 * 16), {}
    whole = run_operator("Attention", {"query": tokens}, **attributes)
    for position in range(20):
        out, *present = run_operator("Attention", {"query": tokens[:, position : position + 1], **past}, **attributes)
        past = dict(zip(("past_key", "past_value"), present, strict=True))
        np.testing.assert_allclose(out[:, 0], whole[0][:, position], atol=1e-5)
    assert_same_bits(present, whole[1:])
