"""Random calls of QuantMatmulV5 with their right results.

A call is drawn as mathematics first, a value for every element, and only then stored in one of the ways that the
operator accepts. So the expected result never depends on how a shape is read.
"""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from tests.operators import oracle

FLOATS = ("float32", "float16", "bfloat16")
SCALES = (*FLOATS, "uint64", "int64")
INTEGERS = ("int8", "uint8", "int4", "uint4", "int32")
INT4 = ("int4", "int32")
FP8 = ("float8_e4m3fn", "float8_e5m2")
FP4 = ("float4_e2m1fn",)
HIFLOAT8 = ("hifloat8",)
SMALL_GROUPS = (1, 3, 8, 12, 16, 32, 33, 64, 128)


@dataclass(frozen=True)
class Mode:
    """The choices for a call. A granularity is None, tensor, line (token or channel), group, block or mx."""

    x1: tuple = ("int8",)
    x2: tuple = ("int8",)
    x1_scale: tuple = ("line",)
    x2_scale: tuple = ("line",)
    x1_offset: tuple = (None,)
    x2_zero_point: tuple = (None,)
    scale_types: tuple = SCALES
    bias: tuple = (None, *FLOATS)
    out: tuple = FLOATS
    group: tuple = (0,)
    block: tuple = (128,)
    extra: str = ""  # the input or format that marks the mode


ANY_BIAS = (None, "int32", *FLOATS)
WHOLE_K = (None, "tensor", "line")
ANY = (*WHOLE_K, "group")
MX = {"x1_scale": ("mx",), "x2_scale": ("mx",), "group": (32,)}
STATIC = {"x1_scale": (None,), "x2_scale": ("tensor", "line")}
MODES = {
    "T-T": Mode(x1_scale=(None, "tensor"), x2_scale=("tensor",), bias=ANY_BIAS),
    "T-C": Mode(x1_scale=(None, "tensor"), bias=ANY_BIAS),
    "K-T": Mode(x2_scale=("tensor",), bias=ANY_BIAS),
    "K-C": Mode(bias=ANY_BIAS),
    "K-C int4": Mode(INT4, INT4, WHOLE_K, bias=ANY_BIAS),
    "mixed integers": Mode(INTEGERS, INTEGERS, WHOLE_K, WHOLE_K, bias=ANY_BIAS),
    "zero points": Mode(INTEGERS, INTEGERS, WHOLE_K, WHOLE_K, WHOLE_K, WHOLE_K, bias=ANY_BIAS),
    "int32 out": Mode(INTEGERS, INTEGERS, WHOLE_K, WHOLE_K, WHOLE_K, WHOLE_K, bias=(None, "int32"), out=("int32",)),
    "int8 out": Mode(**STATIC, scale_types=("uint64", "int64", "float32"), bias=(None, "int32"), out=("int8",)),
    "NZ": Mode(x1_scale=WHOLE_K, x2_scale=WHOLE_K, bias=ANY_BIAS, extra="nz"),
    "FP8": Mode(FP8 + FP4, FP8 + FP4, WHOLE_K, WHOLE_K),
    "HiFloat8": Mode(HIFLOAT8, HIFLOAT8, WHOLE_K, WHOLE_K),
    "A8W4 by channel": Mode(x2=INT4, extra="y_offset"),
    "K-G A8W4": Mode(x2=INT4, x2_scale=("group",), group=(32, 256), extra="y_offset"),
    "K-G A4W4": Mode(INT4, INT4, x2_scale=("group",), x2_zero_point=("group",), group=(32, 256), extra="x2_offset"),
    "K-G": Mode(x2=INTEGERS, x2_scale=("group",), x2_zero_point=ANY, group=SMALL_GROUPS),
    "K-G floats": Mode(FP8 + FP4, FP8 + FP4, ANY, ("group",), group=SMALL_GROUPS),
    "groups on both sides": Mode(INTEGERS, INTEGERS, ("group",), ANY, ANY, ANY, group=SMALL_GROUPS),
    "grouped zero points": Mode(INTEGERS, INTEGERS, WHOLE_K, WHOLE_K, ANY, ("group",), group=SMALL_GROUPS),
    "G-B int8": Mode(x1_scale=("group",), x2_scale=("block",), group=(128, 20), block=(128, 5)),
    "G-B FP8": Mode(FP8, FP8, ("group",), ("block",), group=(128, 20), block=(128, 5)),
    "G-B HiFloat8": Mode(HIFLOAT8, HIFLOAT8, ("group",), ("block",), group=(128,)),
    "B-B FP8": Mode(FP8, FP8, ("block",), ("block",), group=(128, 20), block=(128, 5)),
    "B-B HiFloat8": Mode(HIFLOAT8, HIFLOAT8, ("block",), ("block",), group=(128,)),
    "MX FP8": Mode(FP8, FP8, **MX),
    "MX FP4": Mode(FP4, FP4, **MX),
    "MX FP8 x FP4": Mode(FP8, FP4, **MX),
    "MX FP4 NZ": Mode(FP8, FP4, **MX, extra="nz"),
    "MX int8": Mode(**MX),
    "T-CG": Mode(FP8[:1], FP4, (None,), ("group",), scale_types=FLOATS[1:], bias=(None,), group=(32,), extra="y_scale"),
}


@dataclass
class Product:
    inputs: dict = field(default_factory=dict)
    attributes: dict = field(default_factory=dict)
    expected: np.ndarray = None
    bound: np.ndarray = 0.0

    def __str__(self):
        return (
            f"{ {name: f'{array.dtype}{list(array.shape)}' for name, array in self.inputs.items()} } {self.attributes}"
        )

    def check(self, out):
        assert (out.dtype, out.shape) == (self.attributes["out_type"], self.expected.shape), str(self)
        got = out.astype(np.float64)
        if out.dtype == np.float16:  # infinity stands for all that rounds past the largest value
            got = np.where(np.isinf(got), np.sign(got) * np.maximum(65520, np.sign(got) * self.expected), got)
        wrong = ~(np.abs(got - self.expected) <= self.bound)
        assert not wrong.any(), (
            f"{wrong.sum()} of {wrong.size} wrong, first at {np.argwhere(wrong)[0]}: "
            f"{out[wrong][0]} for {self.expected[wrong][0]} in {self}"
        )


@dataclass
class Side:
    """x1 or x2. Its values are held as [batch..., lines, k], however it is stored."""

    name: str
    format: str
    transposed: bool
    batch: tuple
    lines: int = 0
    block: int = 0

    @property
    def k_first(self):
        return self.transposed == (self.name == "x1")

    @property
    def limits(self):
        return oracle.LIMITS["int4" if self.format == "int32" else self.format]


class ProductDraw:
    def __init__(self, rng, mode, m, k, n, batches):
        self.rng, self.mode = rng, mode
        self.call = Product()
        self.x1 = Side("x1", self.pick(mode.x1), self.chance(0.3), batches[0], m)
        self.x2 = Side("x2", self.pick(mode.x2), self.chance(0.5), batches[1], n)
        self.k = k
        for side in (self.x1, self.x2):
            if side.format == "int32" and side.k_first:
                side.lines += -side.lines % 8
            elif side.format == "int32":
                self.k += -self.k % 8
        self.group, self.out_type = self.pick(mode.group), self.pick(mode.out)
        self.integers = "int" in self.x1.format
        self.exact_sums = self.integers and not self.group and mode.extra != "y_offset"

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def codes(self, side):
        shape = (*side.batch, side.lines, self.k)
        least, most = side.limits
        if self.integers:
            # Runs of the extremes are what saturating instructions get wrong.
            values = (
                self.rng.choice([least, most], shape) if self.chance(0.2) else self.rng.integers(least, most + 1, shape)
            )
        else:
            values = self.rng.normal(0, 3, shape)
        stored = oracle.encode(values.swapaxes(-1, -2) if side.k_first else values, side.format)
        values = oracle.decode(stored, side.format).astype(np.float64)
        nz = side is self.x2 and self.mode.extra == "nz"
        self.call.inputs[side.name] = oracle.tile_nz(stored) if nz else np.ascontiguousarray(stored)
        return values.swapaxes(-1, -2) if side.k_first else values

    def scales(self, shape, type):
        """What is stored, and the values that it stands for."""
        if type == "e8m0":
            codes = self.rng.integers(120, 128, shape).astype(np.uint8)
            return codes, 2.0 ** (codes - 127.0)
        size = 0.02 / np.sqrt(self.k + 1) if self.out_type == "int8" else 0.02
        values = np.asarray(self.rng.uniform(0.25, 1, shape) * size * self.rng.choice([1, 1, 1, -1], shape), np.float32)
        if "int" not in type:
            return values.astype(type), values.astype(type).astype(np.float64)
        bits = values.view(np.uint32).astype(np.uint64)  # readers must ignore the low 13
        self.packed_offsets = self.rng.integers(-256, 256, shape) // self.pick([1, 16])
        stored = np.asarray(
            bits | (np.asarray(self.packed_offsets) % 512).astype(np.uint64) << np.uint64(37) | np.uint64(1 << 46)
        )
        return stored.astype(type), np.asarray(bits >> np.uint64(13) << np.uint64(13)).astype(np.uint32).view(
            np.float32
        ).astype(np.float64)

    def zero_points(self, side, shape):
        types = [
            type for type in oracle.LIMITS if oracle.LIMITS[type] == side.limits and (side is self.x2 or "8" in type)
        ]
        types += ["int32", *(FLOATS if side is self.x2 else FLOATS[:1])]
        type = "float16" if self.mode.extra == "x2_offset" else self.pick(types)
        values = self.rng.integers(side.limits[0], side.limits[1] + 1, shape)
        if type in FLOATS and self.out_type in FLOATS and self.chance(0.5):
            values = values + self.rng.uniform(-1, 1, shape)
            self.exact_sums = False
        stored = np.asarray(values).astype(type)
        return stored, stored.astype(np.float64)

    def grid(self, name, side, granularity, draw, absent):
        """Stores an input, and returns its value for each element of `side`, in a shape that broadcasts."""
        if granularity is None:
            return np.full((1, 1), absent, np.float64)
        if granularity == "tensor":
            stored, values = draw((1, 1))
            self.call.inputs[name] = stored.reshape(self.pick([(), (1,), (1,), (1, 1)]))
            return values
        if granularity == "line":
            batch = self.pick([side.batch, ()]) if self.out_type != "int8" else ()
            stored, values = draw((*batch, side.lines, 1))
            if side is self.x1:
                forms = [stored.reshape(-1), stored[..., 0], stored]
            else:
                forms = [stored.swapaxes(-1, -2)] + [stored] * side.transposed + [stored[..., 0]] * 2 * (not batch)
            self.call.inputs[name] = self.pick(forms).copy()
            return values

        side.block = self.pick(self.mode.block) if granularity == "block" else 1
        batch = self.pick([side.batch, ()]) if granularity == "mx" else side.batch
        groups = -(-self.k // self.group)
        stored, values = draw((*batch, -(-side.lines // side.block), groups))
        if granularity == "mx":
            stored = oracle.in_pairs(stored).swapaxes(-2, -3) if side.k_first else oracle.in_pairs(stored)
            stored = stored.view(self.pick([np.uint8, ml_dtypes.float8_e8m0fnu]))
        elif (
            side.k_first
            or self.mode.extra == "x2_offset"
            or (side is self.x2 and granularity == "group" and groups != side.lines and self.chance(0.3))
        ):
            stored = stored.swapaxes(-1, -2)
        self.call.inputs[name] = stored.copy()
        return values.repeat(side.block, -2)[..., : side.lines, :].repeat(self.group, -1)[..., : self.k]

    def scale(self, side, granularities):
        granularity = self.pick(granularities)
        type = "e8m0" if granularity == "mx" else self.pick(self.mode.scale_types)
        return self.grid(f"{side.name}_scale", side, granularity, lambda shape: self.scales(shape, type), 1)

    def zero_point(self, name, side, granularities):
        return self.grid(name, side, self.pick(granularities), lambda shape: self.zero_points(side, shape), 0)

    def bias(self):
        type, n = self.pick(self.mode.bias), self.x2.lines
        if type is None:
            return 0.0, False
        shape = self.pick([(n,), (n,), (1, n), (*np.broadcast_shapes(self.x1.batch, self.x2.batch), 1, n)])
        values = self.rng.integers(-5000, 5000, shape) if type == "int32" else self.rng.normal(0, 1, shape)
        self.call.inputs["bias"] = values.astype(type)
        after = self.call.attributes["bias_after_scale"] = int(self.chance(0.5))
        before_scales = type == "int32" or not (self.integers or self.group or after)
        return values.astype(type).astype(np.float64), before_scales

    def group_size(self):
        """Leaves out fields that the shapes give."""
        if not self.group:
            return 0
        fields = [self.group, self.x2.block, self.x1.block]
        for index, side in ((1, self.x2), (2, self.x1)):
            ambiguous = side.transposed and side.block > 1 and -(-self.k // self.group) == side.lines
            if side.block and side.lines % side.block == 0 and not ambiguous and self.chance(0.5):
                fields[index] = 0
        if self.x2.block and self.k % self.group == 0 and self.k > self.group and self.chance(0.5):
            fields[0] = 0
        return fields[0] | fields[1] << 16 | fields[2] << 32

    def int8_result(self, sums, scale):
        offsets = 0
        if self.chance(0.4):
            given = self.rng.uniform(-300, 300, self.pick([1, self.x2.lines])) / self.pick([1, 16])
            self.call.inputs["x2_offset"] = given.astype(np.float32)
            offsets = np.clip(np.rint(given.astype(np.float32)), -256, 255)
        elif self.call.inputs["x2_scale"].dtype != np.float32:
            offsets = self.packed_offsets.T
        scaled = sums.astype(np.float32) * scale.astype(np.float32)
        return np.clip(np.clip(np.rint(scaled), -256, 255) + offsets, -128, 127)

    def draw(self):
        mode, call, n = self.mode, self.call, self.x2.lines
        a, b = self.codes(self.x1), self.codes(self.x2)
        a_scale, b_scale = self.scale(self.x1, mode.x1_scale), self.scale(self.x2, mode.x2_scale)
        a_zero = self.zero_point("x1_offset", self.x1, mode.x1_offset)
        b_zero = self.zero_point(
            "x2_offset" if mode.extra == "x2_offset" else "x2_zero_point", self.x2, mode.x2_zero_point
        )
        bias, bias_before_scales = self.bias()
        call.attributes |= {
            "transpose_x1": int(self.x1.transposed),
            "transpose_x2": int(self.x2.transposed),
            "group_size": self.group_size(),
            "out_type": self.out_type,
            "hifloat8": int(self.x1.format == "hifloat8"),
        }
        if mode.extra == "nz":
            call.attributes["x2_format"] = "nz"
            given_by_scale = n > 1 and np.shape(call.inputs.get("x2_scale")) == (n,)
            call.attributes["n"] = 0 if given_by_scale else n

        if self.out_type not in FLOATS:
            sums = (a - a_zero) @ (b - b_zero).mT + bias
            call.expected = sums if self.out_type == "int32" else self.int8_result(sums, b_scale.mT)
            return call

        addend = bias * a_scale * b_scale.mT if bias_before_scales else bias
        addend_size = np.abs(addend)
        if mode.extra == "y_offset":
            call.inputs["y_offset"] = self.rng.normal(0, 5, n).astype(np.float32)
            a_zero = np.full((1, 1), 8.0)
            addend = addend + call.inputs["y_offset"] * a_scale
            addend_size = addend_size + np.abs(call.inputs["y_offset"] * a_scale)
        if mode.extra == "y_scale":
            stored = call.inputs["x2_scale"] = call.inputs["x2_scale"] * call.inputs["x2_scale"].dtype.type(512)
            b = oracle.encode((b * b_scale * 512).astype(stored.dtype), "float8_e4m3fn").astype(np.float64)
            call.inputs["y_scale"], b_scale = self.scales((1, n), self.pick(["uint64", "int64"]))
            b_scale = b_scale.T
        product = ((a - a_zero) * a_scale) @ ((b - b_zero) * b_scale).mT
        call.expected = product + addend

        # Float32 rounds each term that it adds. Exact integer sums leave only the few roundings after them.
        if self.exact_sums:
            size, roundings = np.abs(product), 6
        else:
            a_size, b_size = (
                np.abs(a) + np.abs(a_zero) + self.shift(self.x1),
                np.abs(b) + np.abs(b_zero) + self.shift(self.x2),
            )
            size, roundings = (a_size * np.abs(a_scale)) @ (b_size * np.abs(b_scale)).mT, 8 + np.sqrt(self.k)
        noise = roundings * 2.0**-24 * (size + addend_size) + 1e-12
        out = ml_dtypes.finfo(self.out_type)
        call.bound = noise + float(out.eps) / 2 * (np.abs(call.expected) + noise) + float(out.smallest_subnormal)
        return call

    @staticmethod
    def shift(side):
        """Kernels may centre unsigned codes first."""
        return {"uint8": 128, "uint4": 8}.get(side.format, 0)


BATCHES = [((), ())] * 5 + [
    ((3,), ()),
    ((2, 2), ()),
    ((2,), (2,)),
    ((), (2,)),
    ((2, 1), (3,)),
    ((1, 2, 1, 2), (2, 1, 2, 1)),
]


def draw_product(rng, mode, m=None, k=None, n=None, batches=None):
    """Sizes that are not given are small, and fall on and around the edges of tiles and groups."""
    mode = MODES[mode]

    def size(given, most, step):
        if given is not None:
            return given
        return int(
            rng.choice([1, rng.integers(1, most), rng.integers(1, most), step * rng.integers(1, most // step + 1)])
        )

    batches = batches or BATCHES[rng.integers(len(BATCHES))]
    longest = max(200, 2 * max(mode.group) + 50)
    return ProductDraw(rng, mode, size(m, 20, 4), size(k, longest, 64), size(n, 80, 16), batches).draw()
