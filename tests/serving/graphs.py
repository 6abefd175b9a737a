"""Small models to serve."""

import numpy as np
import onnx

VOCABULARY, WIDTH = 50, 64
ONNX_TYPES = {
    "BOOL": "bool",
    **{f"{sign}INT{bits}": f"{sign.lower()}int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)},
    "FP16": "float16",
    "FP32": "float",
    "FP64": "double",
    "BYTES": "string",
}


def parse(text, **weights):
    opsets = '["" : 21, "ascend.quant" : 1, "com.microsoft" : 1, "local" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def encoder_weights():
    random = np.random.default_rng(0)
    return {
        "table": random.standard_normal((VOCABULARY, WIDTH), np.float32),
        "w": random.integers(-127, 128, (WIDTH, WIDTH), np.int8),
        "w_scale": random.uniform(0.01, 0.02, WIDTH).astype(np.float32),
    }


def _encoder(projection):
    """Each token's result depends on its whole sentence, so that padding or a mix-up would show."""
    text = f"""
        encoder (int64[batch, length] ids, int64[batch, length] mask)
            => (float[batch, length, {WIDTH}] hidden, float[batch, 1, {WIDTH}] pooled)
        <int64[1] tokens = {{1}}, int64[1] last = {{2}}> {{
            x = Gather(table, ids)
            {projection}
            weights = Cast<to = 1>(mask)
            column = Unsqueeze(weights, last)
            kept = Mul(y, column)
            pooled = ReduceMax(kept, tokens)
            hidden = Add(y, pooled)
        }}"""
    return parse(text, **encoder_weights())


def per_token_encoder():
    return _encoder("q, scale = ascend.quant.DynamicQuantV3(x)  y = ascend.quant.QuantMatmulV5(q, w, scale, w_scale)")


def per_tensor_encoder():
    """As ONNX Runtime's quantize_dynamic writes it."""
    return _encoder("""
        q, scale, zero = DynamicQuantizeLinear(x)
        product = MatMulInteger(q, w, zero)
        real = Cast<to = 1>(product)
        scales = Mul(scale, w_scale)
        y = Mul(real, scales)""")


def echo(types=ONNX_TYPES):
    """Returns each input, which is named after its datatype, as `<datatype>_out`."""
    inputs = ", ".join(f"{onnx_type}[n, 2] {name}" for name, onnx_type in types.items())
    outputs = ", ".join(f"{onnx_type}[n, 2] {name}_out" for name, onnx_type in types.items())
    nodes = " ".join(f"{name}_out = Identity({name})" for name in types)
    return parse(f"echo ({inputs}) => ({outputs}) {{ {nodes} }}")


def counter():
    """Counts to `steps`, taking its time."""
    return parse("""
        counter (int64 steps) => (int64 total) <int64 zero = {0}, int64 one = {1}, bool go = {1}> {
            total = Loop<body = step (int64 i, bool more, int64 sum) => (bool again, int64 next) {
                again = Identity(more)
                next = Add(sum, one)
            }>(steps, go, zero)
        }""")


def save(folder, **models):
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
    return [folder / f"{name}.onnx" for name in models]


def sentence(length, seed=0, rows=1):
    ids = np.random.default_rng([seed, length]).integers(0, VOCABULARY, (rows, length))
    return {"ids": ids, "mask": np.ones_like(ids)}
