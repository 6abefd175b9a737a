"""The ways to quantize one product, and the order in which each scheme and target tries them."""

from dataclasses import dataclass, replace

SCHEMES = ("w8a8", "w4a8", "fp8", "hifloat8", "mxfp8", "mxfp4")
TARGETS = ("cpu", "a2", "a3", "950")

# The relative error past which a product goes to higher precision: about twice that of an ordinary layer.
ERROR_BUDGETS = {"w8a8": 0.02, "w4a8": 0.15, "fp8": 0.06, "hifloat8": 0.2, "mxfp8": 0.06, "mxfp4": 0.25}

# Attention scores magnify the noise of their projections, and int8 without groups leaves too much of it.
ATTENTION_BUDGET_ON_CHIP = 0.005

_LONGEST_GROUP = 4096
_GROUP_STEP = 8  # the kernels' fast path
_HADAMARD_SIZES = 64, 128, 256, 512, 1024, 2048, 4096
_MOST_BLOCKS = 32  # in more, a token's one large outlier would leave more noise than in groups of 128


@dataclass(frozen=True)
class Recipe:
    activation: str  # DynamicQuantV3's dst_type
    weight: str
    group: int = 0  # elements along k that share a scale, in both operands; 0 when all do
    symmetric: bool = True  # of the activation
    weight_zero_points: bool = False
    microscaled: bool = False  # scales are powers of two
    rotated: bool = False  # both operands go through a Hadamard transform along k
    # More precision on a chip that has neither groups nor float products here: each residual is what rounding that
    # operand left over, quantized in its turn for one more product.
    activation_residual: bool = False
    weight_residual: bool = False
    packed: bool = False  # the vendor's A8W4: scales in uint64, and y_offset
    reuses_weight: bool = False

    def __str__(self) -> str:
        parts = " with residuals" if self.activation_residual else f" groups of {self.group}" if self.group else ""
        return f"{'MX ' if self.microscaled else 'rotated ' if self.rotated else ''}{self.weight}{parts}"

    @property
    def scale_rounding(self) -> str | None:
        """OCP's rule, floor, clips a group's largest element by up to a quarter. FP8 has range to spare for none."""
        return None if not self.microscaled else "even" if self.weight == "float4_e2m1fn" else "ceil"

    def group_for(self, k: int) -> int:
        """The length of a group in a row of k elements; 0 if one scale covers the row."""
        return self.group if self.group < k or self.microscaled or self.packed else 0

    def hadamard_size_for(self, k: int) -> int:
        """The shortest block that spreads an outlier thinly enough; 0 if the recipe has none or k allows none."""
        sizes = [size for size in _HADAMARD_SIZES if self.rotated and k % size == 0 and k <= _MOST_BLOCKS * size]
        return next((size for size in sizes if k <= _MOST_BLOCKS // 2 * size), max(sizes, default=0))


# A rotation spreads outliers over their block. One scale for a token is then as precise as groups, and faster.
_INT8_ROTATED = Recipe("int8", "int8", rotated=True)
# An outlier lies on one side of zero, so an offset nearly halves its group's step, for less time than finer groups.
_INT8_GROUPS = Recipe("int8", "int8", group=128, symmetric=False)
_INT8_ON_CPU = _INT8_ROTATED, _INT8_GROUPS, replace(_INT8_GROUPS, group=32)
_INT8_ON_CHIP = (
    Recipe("int8", "int8"),
    Recipe("int8", "int8", activation_residual=True),
    Recipe("int8", "int8", activation_residual=True, weight_residual=True),
)

_MXFP8 = Recipe("float8_e4m3fn", "float8_e4m3fn", group=32, microscaled=True)
_NARROW_FLOATS = {
    "fp8": (Recipe("float8_e4m3fn", "float8_e4m3fn"),),
    "hifloat8": (Recipe("hifloat8", "hifloat8"),),
    "mxfp8": (_MXFP8,),
    "mxfp4": (Recipe("float4_e2m1fn", "float4_e2m1fn", group=32, microscaled=True), _MXFP8),
}
_A8W4_ON_CHIP = {"w8a8": (), "w4a8": (Recipe("int8", "int4", group=256, packed=True),)}

# What each target tries before int8.
_FIRST_RECIPES: dict[str, dict[str, tuple[Recipe, ...]]] = {
    "cpu": {"w8a8": (), "w4a8": (Recipe("int8", "int4", group=32, weight_zero_points=True),), **_NARROW_FLOATS},
    "a2": _A8W4_ON_CHIP,
    "a3": _A8W4_ON_CHIP,
    "950": {"w8a8": (), **_NARROW_FLOATS},
}


def ladder(scheme: str, target: str, group_size: int | None = None) -> tuple[Recipe, ...]:
    """The scheme's own recipe, then ever more precise ones."""
    if scheme not in SCHEMES:
        raise ValueError(f"unknown scheme {scheme!r}: choose from {', '.join(SCHEMES)}")
    if target not in TARGETS:
        raise ValueError(f"unknown target {target!r}: choose from {', '.join(TARGETS)}")
    if scheme not in _FIRST_RECIPES[target]:
        raise ValueError(f"the {target} has no native {scheme}: it runs {', '.join(_FIRST_RECIPES[target])}")
    recipes = _FIRST_RECIPES[target][scheme] + (_INT8_ON_CPU if target == "cpu" else _INT8_ON_CHIP)
    if group_size is None:
        return recipes

    first, *later = (recipe for recipe in recipes if not recipe.rotated)
    if target != "cpu" or first.activation != "int8":
        raise ValueError("only w8a8 and w4a8 for the CPU take a group size: a chip or an MX format fixes its own")
    if not isinstance(group_size, int) or not 0 <= group_size <= _LONGEST_GROUP or group_size % _GROUP_STEP:
        raise ValueError(f"the group size is {group_size!r}: give 0 or a multiple of 8 up to {_LONGEST_GROUP}")
    finer = [recipe for recipe in later if recipe.weight != first.weight or not 0 < group_size <= recipe.group]
    return replace(first, group=group_size), *finer


def reusing(weight: str, weight_group: int, int8: Recipe) -> Recipe:
    """For a weight that is already quantized: activations like those of `int8`, in its groups if it has any."""
    if weight.startswith("float"):
        return Recipe("float8_e4m3fn", weight, weight_group, reuses_weight=True)
    symmetric = int8.symmetric or 0 < weight_group <= 32  # groups so short need no offset
    return Recipe("int8", weight, weight_group or int8.group, symmetric, reuses_weight=True)
