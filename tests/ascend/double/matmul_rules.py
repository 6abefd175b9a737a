"""What phase 1 of aclnnQuantMatmulV5 and aclnnQuantMatmulWeightNz accepts on each chip."""

from dataclasses import dataclass

import numpy as np

from tests.ascend.double.errors import Failure, require
from tests.ascend.double.tensors import FOUR_BITS, FRACTAL_NZ, ND, Tensor, as_int4

FP8 = ("E4M3FN", "E5M2")
U64 = ("UINT64", "INT64")
HALVES = ("FLOAT16", "BF16")
FLOATS = (*HALVES, "FLOAT32")
NULL, F32 = (None,), ("FLOAT32",)
BIG = ("a2", "a3", "950")

# Chips, operands, x1Scale, x2Scale, bias (always optional), out.
PLAIN = [
    ((*BIG, "310p"), "INT8", NULL, U64, ("INT32",), ("FLOAT16", "INT8")),
    (("950",), "INT8", NULL, U64, ("INT32",), ("BF16",)),
    (BIG, "INT8", NULL + F32, ("FLOAT32", "BF16"), ("INT32", "BF16", "FLOAT32"), ("BF16",)),
    (BIG, "INT8", F32, F32, ("INT32", "FLOAT16", "FLOAT32"), ("FLOAT16",)),
    (("310p",), "INT8", F32, F32, ("INT32",), ("FLOAT16",)),
    (BIG, "INT8", NULL, ("FLOAT32", "BF16"), ("INT32",), ("INT32",)),
    (BIG, "INT4", NULL, U64, ("INT32",), ("FLOAT16",)),
    (BIG, "INT4", F32, ("FLOAT32", "BF16"), ("INT32", "BF16", "FLOAT32"), ("BF16",)),
    (BIG, "INT4", F32, F32, ("INT32", "FLOAT16", "FLOAT32"), ("FLOAT16",)),
    (("950",), "float", NULL, U64, F32, FLOATS),
    (("950",), "float", F32, F32, F32, FLOATS),
]
OPTIONAL = ("x1_scale", "y_scale", "x1_offset", "x2_offset", "y_offset", "bias")


def blocks(size, length):
    return -(-size // length)


@dataclass
class Call:
    chip: str
    release: tuple
    x1: Tensor
    x2: Tensor
    x1_scale: Tensor | None
    x2_scale: Tensor
    y_scale: Tensor | None
    x1_offset: Tensor | None
    x2_offset: Tensor | None
    y_offset: Tensor | None
    bias: Tensor | None
    transpose_x1: bool
    transpose_x2: bool
    group_size: int
    out: Tensor

    @property
    def sizes(self):
        """m, k and n."""
        m, k = self.x1.shape[-2:][:: -1 if self.transpose_x1 else 1]
        return m, k, self.x2.shape[-2 if self.transpose_x2 else -1]

    @property
    def operands(self):
        pair = {self.x1.type, self.x2.type}
        if pair <= set(FP8) or pair == {"HIFLOAT8"}:
            return "float"
        return self.x1.type if len(pair) == 1 else f"{self.x1.type} x {self.x2.type}"

    def takes_only(self, *names):
        for name in OPTIONAL:
            require(name in names or getattr(self, name) is None, f"{name} must be null in this mode")

    def expect(self, name, types, *shapes):
        tensor = getattr(self, name)
        require(tensor, f"{name} is required", 161001)
        require(tensor.type in types, f"{name} is {tensor.type}, not one of {types}")
        require(not shapes or tensor.shape in shapes, f"{name} is {tensor.shape}, not one of {shapes}")

    def expect_matrices(self, transpose_x2):
        require(len(self.x1.shape) == len(self.x2.shape) == 2, "this mode has no batches")
        require(not self.transpose_x1 and self.transpose_x2 == transpose_x2, "wrong transposition for this mode")

    def expect_groups(self, *allowed):
        given = (self.group_size >> 32 & 0xFFFF, self.group_size >> 16 & 0xFFFF, self.group_size & 0xFFFF)
        require(given in allowed, f"groupSize is {given}, not one of {allowed}")


def accept(call, weight_nz):
    """The name of the call's mode."""
    require(call.x1 and call.x2 and call.x2_scale and call.out, "x1, x2, x2Scale and out are required", 161001)
    require(call.chip != "950" or "INT32" not in (call.x1.type, call.x2.type), "the 950 takes no INT32 operands")
    packed_x2 = call.x2.type == "INT32"
    call.x1, call.x2 = as_int4(call.x1), as_int4(call.x2)
    _check_formats(call, weight_nz)
    _check_shapes(call)
    if call.operands == "INT4" and call.chip == "950":
        require(call.release >= (9, 2), "INT4 is not supported on this SoC")
    if call.operands == "INT8 x INT4":
        require(packed_x2, "A8W4 takes x2 as INT32")
        return _a8w4(call)
    if call.operands == "E4M3FN x E2M1":
        return _fp8_by_fp4(call)
    if call.x2_scale.type == "E8M0":
        return _mx(call)
    if len(call.x2_scale.shape) == 1:
        return _plain(call)
    return _a4w4(call) if call.operands == "INT4" else _blocks(call)


def _check_formats(call, weight_nz):
    others = [call.x1, call.x2_scale, call.out, *(getattr(call, name) for name in OPTIONAL)]
    require(all(tensor.format == ND for tensor in others if tensor), "only x2 may have a format other than ND")
    require(call.x2.format == (FRACTAL_NZ if weight_nz else ND), "NZ weights go to WeightNz, and ND ones to V5")
    if weight_nz:
        require(call.x2.type == "INT8" and len(call.x2.shape) == 2 and min(call.x2.shape) > 1, "not an NZ weight")
        rows, columns = call.x2.shape
        require(call.x2.storage == (blocks(columns, 32), blocks(rows, 16), 16, 32), "wrong storage shape for NZ")
    if call.chip == "310p":
        require(weight_nz, "this SoC needs x2 in NZ")
        require(call.transpose_x2 and not call.transpose_x1, "tiling needs transposeX2 alone", 561002)


def _check_shapes(call):
    for operand in (call.x1, call.x2):
        require(2 <= len(operand.shape) <= 6, "operands have 2 to 6 dims")
        require(min(operand.shape) > 0, "an empty tensor")
        require(call.chip == "950" or operand.shape[-1] <= 65535, "the last dim is above 65535")
        require(operand.type not in FOUR_BITS or operand.shape[-1] % 2 == 0, "a 4-bit last dim must be even")
    m, k, n = call.sizes
    require(call.x2.shape[-1 if call.transpose_x2 else -2] == k, "x1 and x2 differ in k")
    try:
        batch = np.broadcast_shapes(call.x1.shape[:-2], call.x2.shape[:-2])
    except ValueError as error:
        raise Failure(str(error)) from None
    require(call.out.shape == (*batch, m, n), f"out is {call.out.shape}, not {(*batch, m, n)}")


def _bias_shapes(call):
    n, rank = call.out.shape[-1], len(call.out.shape)
    return [(n,), *[(call.out.shape[0], 1, n)] * (rank == 3), *[(1, n)] * (rank == 2 and call.chip == "950")]


def _plain(call):
    m, _, n = call.sizes
    call.takes_only("x1_scale", "bias", *["x2_offset"] * (call.out.type == "INT8"))
    call.expect_groups((0, 0, 0))
    given = (call.chip, call.x1_scale and call.x1_scale.type, call.x2_scale.type, call.out.type)
    require(
        any(
            operands == call.operands
            and all(value in allowed for value, allowed in zip(given, (chips, x1_scale, x2_scale, out), strict=True))
            and (not call.bias or call.bias.type in bias)
            for chips, operands, x1_scale, x2_scale, bias, out in PLAIN
        ),
        f"no kernel for {call.operands} with {given}",
    )
    require(call.x2_scale.shape in ((1,), (n,)), "x2Scale is (1) or (n)")
    if call.x1_scale:
        call.expect("x1_scale", F32, (m,), *[(1,)] * (call.operands == "float"))
        require(call.chip != "310p" or call.x2_scale.shape == (n,), "only K-C on this SoC")
        dynamic_t_c = call.operands == "float" and call.x1_scale.shape == (1,) and call.x2_scale.shape != (1,)
        require(not (dynamic_t_c and call.bias), "dynamic T-C takes no bias")
    if call.x2_offset:
        call.expect("x2_offset", F32, (1,), (n,))
    if call.bias:
        require(call.bias.shape in ([(n,)] if call.operands == "INT4" else _bias_shapes(call)), "wrong bias shape")
    if call.operands == "INT4":
        require(not call.transpose_x1 and len(call.x2.shape) == 2, "INT4 needs a plain x1 and a 2-D x2")
    return "plain"


def _a8w4(call):
    m, k, n = call.sizes
    require(call.chip in ("a2", "a3"), "A8W4 is not supported on this SoC", 361001)
    call.takes_only("x1_scale", "y_offset")
    call.expect_matrices(transpose_x2=False)
    call.expect("y_offset", F32, (n,))
    call.expect("out", HALVES)
    require(k < (29576 if call.release >= (9, 0) else 18432), "k is too long for A8W4")
    grouped = call.group_size != 0
    call.expect_groups((0, 0, 0), (0, 0, 256))
    require(k % (256 if grouped else 2) == 0, "k is not aligned")
    call.expect("x1_scale", F32, (m, 1) if grouped else (m,))
    call.expect("x2_scale", ("UINT64",), (k // 256, n) if grouped else (n,))
    return "a8w4"


def _a4w4(call):
    m, k, n = call.sizes
    require(call.chip in BIG, "K-G is not supported on this SoC")
    call.takes_only("x1_scale", "x2_offset")
    call.expect_matrices(transpose_x2=True)
    call.expect_groups((0, 0, 256))
    require(k % 1024 == 0 and n % 256 == 0, "k or n is not aligned")
    call.expect("x1_scale", F32, (m, 1))
    call.expect("x2_scale", F32, (k // 256, n))
    call.expect("x2_offset", ("FLOAT16",), (k // 256, n))
    call.expect("out", HALVES if call.chip == "950" else ("BF16",))
    return "a4w4"


def _blocks(call):
    m, k, n = call.sizes
    integers = call.operands == "INT8"
    require(call.chip in BIG if integers else (call.operands, call.chip) == ("float", "950"), "no G-B for these types")
    call.takes_only("x1_scale", *["bias"] * integers)
    call.expect_groups((1, 128, 128), *[(128, 128, 128)] * (not integers))
    call.expect("out", ("BF16",) if integers else FLOATS)
    if call.chip != "950":
        call.expect_matrices(transpose_x2=True)
        require(k % 512 == 0 and n % 256 == 0, "k or n is not aligned")
    x1_cells = (blocks(m, call.group_size >> 32), blocks(k, 128))
    x2_cells = (blocks(k, 128), blocks(n, 128))
    call.expect("x1_scale", F32, call.x1.shape[:-2] + x1_cells[:: -1 if call.transpose_x1 else 1])
    call.expect("x2_scale", F32, call.x2.shape[:-2] + x2_cells[:: -1 if call.transpose_x2 else 1])
    if call.bias:
        call.expect("bias", F32, (n,))
    return "blocks"


def _expect_mx_scales(call):
    m, k, n = call.sizes
    pairs = blocks(k, 64)
    call.expect("x1_scale", ("E8M0",), (pairs, m, 2) if call.transpose_x1 else (m, pairs, 2))
    call.expect("x2_scale", ("E8M0",), (n, pairs, 2) if call.transpose_x2 else (pairs, n, 2))


def _mx(call):
    require(call.chip == "950" and (call.operands == "E2M1" or {call.x1.type, call.x2.type} <= set(FP8)), "no mx here")
    call.takes_only("x1_scale", "bias")
    call.expect_groups((1, 1, 32))
    call.expect("out", FLOATS)
    _expect_mx_scales(call)
    if call.operands == "E2M1":
        require(call.transpose_x2 and not call.transpose_x1, "FP4 needs transposeX2 alone")
        require(blocks(call.sizes[1], 32) % 2 == 0, "FP4 needs an even number of blocks")
    if call.bias:
        call.expect("bias", F32, *_bias_shapes(call))
    return "mx"


def _fp8_by_fp4(call):
    _, k, n = call.sizes
    require(call.chip == "950", "no FP8 on this SoC")
    call.expect_matrices(transpose_x2=True)
    call.expect_groups((0, 0, 32), (1, 1, 32))
    call.expect("out", HALVES if call.release >= (9, 2) else ("BF16",))
    require(k % 64 == 0, "k is not a multiple of 64")
    if call.x2_scale.type == "E8M0":
        call.takes_only("x1_scale", "bias")
        _expect_mx_scales(call)
        if call.bias:
            call.expect("bias", (call.out.type,), (1, n))
        return "mx"
    call.takes_only("y_scale")
    call.expect("x2_scale", (call.out.type,), (n, k // 32))
    call.expect("y_scale", U64, (1, n))
    return "t_cg"
