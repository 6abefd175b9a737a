"""A chain of dynamically quantized layers, as ONNX Runtime's quantizer writes them."""

import numpy as np
import onnx

WIDTH = 32


def layered_model(layers=3, *, opset=11, scales=None):
    """Layer i makes the value `h{i}`. `scales` multiplies the weight scale of some layers."""
    random = np.random.default_rng(0)
    body, constants = ["h0 = Neg(x)"], {}
    for i in range(1, layers + 1):
        body.append(f"""
            q{i}, s{i}, z{i} = DynamicQuantizeLinear(h{i - 1})
            sum{i} = MatMulInteger(q{i}, w{i}, z{i})
            float{i} = Cast<to = 1>(sum{i})
            both{i} = Mul(s{i}, scale{i})
            product{i} = Mul(float{i}, both{i})
            h{i} = Sin(product{i})""")
        constants[f"w{i}"] = random.integers(-64, 65, (WIDTH, WIDTH), np.int8)
        constants[f"scale{i}"] = np.full(WIDTH, 0.005 * (scales or {}).get(i, 1), np.float32)
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": {opset}]>
        chain (float[batch, tokens, {WIDTH}] x) => (float[batch, tokens, {WIDTH}] y) {{
            {" ".join(body)}
            y = Neg(h{layers})
        }}""")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    return model


def saved(model, path):
    onnx.save(model, path)
    return str(path)
