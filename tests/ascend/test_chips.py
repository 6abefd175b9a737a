"""Where calls run, asked without CANN."""

import pytest

from onnxruntime_ep_ascend import chips

pytestmark = pytest.mark.ascend

SLOTS = ["x1", "x2", "x1_scale", "x2_scale", "y_scale", "x1_offset", "x2_offset", "y_offset", "bias", "x2_zero_point"]
K_C = {
    "x1": ("int8", (None, None, 512)),
    "x2": ("int8", (512, 256)),
    "x1_scale": ("float32", (None, None)),
    "x2_scale": ("float32", (256,)),
}
FP8 = K_C | {"x1": ("float8_e4m3fn", (None, None, 512)), "x2": ("float8_e5m2", (512, 256))}
GROUPS = K_C | {"x2": ("int4", (512, 256)), "x2_scale": ("float32", (16, 256))}
A8W4 = GROUPS | {"x2_scale": ("uint64", (2, 256)), "y_offset": ("float32", (256,))}
STATIC = K_C | {"x1_scale": None}
LONG = K_C | {"x1": ("int8", (None, None, 70000)), "x2": ("int8", (70000, 256))}
WIDE = K_C | {"x2": ("int8", (512, 150000)), "x2_scale": ("float16", (150000,))}


def place(target, operands, out_type):
    return chips.place(target, "QuantMatmulV5", {"out_type": out_type}, [operands.get(slot) for slot in SLOTS])


@pytest.mark.parametrize(
    ("operands", "out_type", "routes"),
    [
        (K_C, "float16", "native native native native"),
        (K_C, "bfloat16", "native native native cpu"),
        (K_C, "float32", "int32 int32 int32 cpu"),
        (K_C | {"x1": ("int8", None), "x1_scale": ("float32", None)}, "float16", "native native native native"),
        (K_C | {"x2_zero_point": ("int8", (256,))}, "float16", "int32 int32 int32 cpu"),
        (STATIC, "int8", "int32 int32 int32 cpu"),  # packing a float32 scale would cut it to 19 bits
        (STATIC | {"x2_scale": ("uint64", (256,))}, "int8", "native native native native"),
        (FP8, "float32", "cpu cpu native cpu"),
        (GROUPS, "float32", "cpu cpu cpu cpu"),
        (A8W4, "float16", "native native cpu cpu"),
        (A8W4 | {"x1": ("int8", None), "x1_scale": ("float32", None)}, "float16", "native native cpu cpu"),
        (LONG, "float16", "cpu cpu native cpu"),
        (WIDE, "float16", "native native native native"),
    ],
)
def test_routes_of_products(operands, out_type, routes):
    placements = [place(target, operands, out_type) for target in chips.TARGETS]
    assert [placement.route for placement in placements] == routes.split()
    for placement in placements:
        assert bool(placement.reason) == (placement.route != "native")
        assert placement.fallback == (placement.route == "cpu")


@pytest.mark.parametrize(
    ("operands", "out_type", "reason"),
    [
        (K_C, "float32", "the A2 has no int8 x int8 product with float32 output"),
        (FP8, "float32", "the A2 has no float8_e4m3fn x float8_e5m2 product"),
        (GROUPS, "float32", "the A2 has no int8 x int4 product in groups of 32"),
        (A8W4 | {"y_offset": None}, "float16", "the A2 has no int8 x int4 product in groups of 256 without y_offset"),
        (LONG, "float32", "the A2 needs k to be at most 65535, not 70000"),
    ],
)
def test_the_reason_names_what_the_chip_lacks(operands, out_type, reason):
    assert place("a2", operands, out_type).reason == reason


@pytest.mark.parametrize(
    ("attributes", "x", "routes", "fallback"),
    [
        ({}, "float16", "native native native native", False),
        ({"is_symmetrical": 0}, "bfloat16", "native native native cpu", True),
        ({"quant_mode": "pertensor"}, "float16", "cpu cpu native cpu", True),
        ({"dst_type": "hifloat8"}, "float16", "cpu cpu native cpu", True),
        ({}, "float32", "cpu cpu cpu cpu", False),
        ({"quant_mode": "pergroup", "group_size": 32}, "float16", "cpu cpu cpu cpu", False),
    ],
)
def test_routes_of_quantization(attributes, x, routes, fallback):
    placements = [chips.place(target, "DynamicQuantV3", attributes, [(x, (None, 64))]) for target in chips.TARGETS]
    assert [placement.route for placement in placements] == routes.split()
    assert any(placement.fallback for placement in placements) == fallback


@pytest.mark.parametrize(
    ("soc", "chip"),
    [
        ("Ascend910B4-1", "A2"),
        ("Ascend910B2C", "A2"),
        ("Ascend910_9391", "A3"),
        ("Ascend910_9589", "950"),
        ("Ascend950DT_9571", "950"),
        ("Ascend350_354f", "950"),
        ("Ascend310P7", "310P"),
    ],
)
def test_a_soc_name_gives_its_chip(soc, chip):
    assert place(soc, GROUPS, "float32").reason.startswith(f"the {chip} has")


@pytest.mark.parametrize("target", ["Ascend910B", "Ascend910A", "Ascend310B1", "", "gpu"])
def test_other_targets_are_refused(target):
    with pytest.raises(ValueError, match="expected a2, a3, 950, 310p"):
        place(target, K_C, "float16")
