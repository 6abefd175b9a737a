"""`lower` on whole files: structure, opsets, refusals and the command."""

import json

import numpy as np
import onnx
import pytest

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend.cli.main import main
from tests.tools.lowering_checks import LEVELS, check_lowering, run_stock
from tests.tools.small_models import WIDTH, layered_model, saved

X = {"x": np.random.default_rng(0).standard_normal((2, 4), np.float32)}
QUANTIZED_PRODUCT = "q, s = ascend.quant.DynamicQuantV3(x)  {} = ascend.quant.QuantMatmulV5(q, w, s)"
WEIGHT = "<int8[4, 2] w = {1, -2, 3, 127, -128, 6, 7, 8}>"


def parsed(text, opset=13):
    standard = f'"": {opset}, ' if opset else ""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: [{standard}"ascend.quant": 1, "local": 1]> {text}')


def test_the_command_returns_a_fused_file_to_stock(tmp_path, capsys):
    original = layered_model()
    onnx.helper.set_model_props(original, {"licence": "MIT"})
    oea.fuse(original, tmp_path / "fused.onnx")
    assert main(["lower", str(tmp_path / "fused.onnx"), "-o", str(tmp_path / "lowered.onnx"), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report == {"nodes": {"DynamicQuantV3": 3, "QuantMatmulV5": 3}, "source_opset": 11, "opset": 11}

    content = (tmp_path / "lowered.onnx").read_bytes()
    assert b"ascend" not in content
    assert onnx.ModelProto.FromString(content).metadata_props == original.metadata_props
    feeds = {"x": np.random.default_rng(0).standard_normal((2, 5, WIDTH), np.float32)}
    for level in LEVELS:
        want = run_stock(original.SerializeToString(), feeds, level)[0]
        np.testing.assert_allclose(run_stock(content, feeds, level)[0], want, atol=1e-6)

    oea.lower(tmp_path / "fused.onnx", tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == content
    assert len(oea.inspect(tmp_path / "lowered.onnx").fused) == 3


def test_external_data_stays_external(tmp_path):
    oea.fuse(layered_model(1), tmp_path / "small.onnx")
    onnx.save(onnx.load(tmp_path / "small.onnx"), tmp_path / "fused.onnx", save_as_external_data=True)
    oea.lower(tmp_path / "fused.onnx", tmp_path / "lowered.onnx")
    assert (tmp_path / "lowered.onnx.data").exists()
    assert oea.compare(tmp_path / "lowered.onnx", tmp_path / "fused.onnx", tolerance=1e-6).passed


def test_both_branches_share_one_weight():
    branches = ", ".join(
        f"{name}_branch = {name} () => (float[2, 2] {name}_y) {{ {QUANTIZED_PRODUCT.format(f'{name}_y')} }}"
        for name in ("then", "else")
    )
    model = parsed(f"g (float[2, 4] x, bool c) => (float[2, 2] y) {WEIGHT} {{ y = If<{branches}>(c) }}")
    lowered = check_lowering(model, X | {"c": np.array(True)}, X | {"c": np.array(False)})
    assert sum(tensor.dims == [4, 2] for tensor in lowered.graph.initializer) == 1


def test_a_loop_body_reads_codes_from_outside():
    model = parsed(f"""g (float[2, 4] x, int64 n) => (float[?, 2, 2] y) {WEIGHT} {{
        q, s = ascend.quant.DynamicQuantV3(x)
        y = Loop<body = body (int64 i, bool go) => (bool on, float[2, 2] item) {{
            on = Identity(go)
            item = ascend.quant.QuantMatmulV5(q, w, s)
        }}>(n, "")
    }}""")
    check_lowering(model, X | {"n": np.array(3)})


def test_our_nodes_inside_a_function():
    check_lowering(
        parsed("""g (float[2, 4] x) => (float[2, 4] y) { y = local.activation(x) }
            <domain: "local", opset_import: ["ascend.quant": 1]>
            activation (a) => (b) { b = ascend.quant.Elementwise<steps = "gelu">(a) }"""),
        X,
    )


def test_twin_nodes_keep_their_own_outputs():
    check_lowering(
        parsed("""g (float[2, 4] x) => (float[2, 4] a, float[2, 4] b) {
            a = ascend.quant.Elementwise<steps = "silu">(x)
            b = ascend.quant.Elementwise<steps = "silu">(x)
        }"""),
        X,
    )


@pytest.mark.parametrize(("opset", "codes", "raised"), [(9, "int8", 11), (11, "float8e4m3fn", 19), (18, "int4", 21)])
def test_the_opset_rises_only_as_far_as_needed(opset, codes, raised):
    dst_type = codes.replace("float8", "float8_")
    text = f"""g (float[2, 4] x) => ({codes}[2, 4] y, float[2] s, float[2] sums) {{
        sums = ReduceMean<{"axes = [1], " if opset < 18 else ""}keepdims = 0>(x{"" if opset < 18 else ", axes"})
        y, s = ascend.quant.DynamicQuantV3<dst_type = "{dst_type}">(x)
    }}"""
    model = parsed(text, opset)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1]), "axes"))
    assert check_lowering(model, X).opset_import[0].version == raised


def test_a_model_without_standard_operators(tmp_path):
    model = parsed(f"g (float[2, 4] x) => (float[2, 2] y) {WEIGHT} {{ {QUANTIZED_PRODUCT.format('y')} }}", opset=None)
    assert oea.lower(model, tmp_path / "lowered.onnx").opset == 11


def test_a_standard_model_is_kept(tmp_path):
    assert oea.lower(layered_model(opset=12), tmp_path / "same.onnx").nodes == {}
    assert oea.compare(layered_model(opset=12), tmp_path / "same.onnx", tolerance=0).passed


@pytest.mark.parametrize(
    ("outputs", "node", "cause"),
    [
        ("float4e2m1[2, 4] y", 'y, s = ascend.quant.DynamicQuantV3<dst_type = "float4_e2m1fn">(x)', "float4_e2m1fn"),
        ("int8[2, 4] y", "y, s = ascend.quant.DynamicQuantV3<novelty = 1>(x)", "no attribute \"?'?novelty"),
        ("float[2, 4] y", "y = ascend.quant.Novelty(x)", "no such operator"),
    ],
)
def test_what_has_no_standard_form_is_refused_by_name(outputs, node, cause, tmp_path, capsys):
    model = parsed(f"g (float[2, 4] x) => ({outputs}) {{ [culprit] {node} }}")
    with pytest.raises(ValueError, match=f"cannot lower .*culprit.*{cause}"):
        oea.lower(model, tmp_path / "out.onnx")
    assert main(["lower", saved(model, tmp_path / "in.onnx"), "-o", str(tmp_path / "out.onnx")]) == 1
    assert capsys.readouterr().err.count("\n") == 1
    assert not (tmp_path / "out.onnx").exists()
