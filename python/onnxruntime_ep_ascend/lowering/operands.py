"""QuantMatmulV5's operands, with their scales and zero points brought to shapes that broadcast against them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from ..rewrite.graphs import attribute, optional_input, rank_of
from ..rewrite.resolver import Dim, outline_of
from ..rewrite.slots import Slot, group_size_of
from .dynamic_quant import origin_of
from .formats import HIFLOAT8, to_float, unpack_int4
from .terms import FLOAT, INT8, INT32, UINT8, Term, Unlowerable

_MX_GROUP, _VENDOR_BLOCK, _NZ_COLUMNS = 32, 128, 32
_AMBIGUOUS = "the layout of x1's scale or offset depends on sizes that only a run tells: give it x1's rank and order"
_UNSIGNED = (UINT8, ir.DataType.UINT4)
_BYTES = "ascend.byte_copies"  # in a weight's meta: its copies for MatMulInteger, by layout


@dataclass(frozen=True)
class Parameter:
    """A scale or zero point. It broadcasts against its operand and, unless it varies along k, against the product."""

    values: Term
    along_k: bool = False


class Operand:
    """x1 as [..., m, k], or x2 as [..., k, n]. A line is a row of x1 or a column of x2."""

    def __init__(self, node: ir.Node, stored: Term, is_x1: bool) -> None:
        self.stored = stored
        self._node, self._is_x1 = node, is_x1
        self._transposed = bool(attribute(node, "transpose_x1" if is_x1 else "transpose_x2", 0))
        self._nz = not is_x1 and attribute(node, "x2_format") == "nz"
        self._line_axis, self._k_axis = (-2, -1) if is_x1 else (-1, -2)
        group_size = group_size_of(node)
        self._block_k, self._block_lines = group_size.k, group_size.m if is_x1 else group_size.n
        self._origin = origin_of(stored)
        self._untiled: tuple[Term, Term] | None = None

    @property
    def is_integer(self) -> bool:
        return self.stored.dtype.is_integer() and not attribute(self._node, "hifloat8", 0)

    @cached_property
    def byte_type(self) -> ir.DataType:
        """On processors without VNNI, ONNX Runtime's fast uint8 x int8 kernel saturates unless the weight is small."""
        if self._is_x1 or self.stored.dtype in _UNSIGNED:
            return UINT8
        if self.stored.dtype != INT8:  # int4
            return INT8
        codes = self.stored.known()
        return INT8 if codes is not None and -64 <= codes.min(initial=0) <= codes.max(initial=0) <= 64 else UINT8

    @property
    def byte_shift(self) -> int:
        """What `as_bytes` adds to each code."""
        return 128 if self.byte_type == UINT8 and self.stored.dtype not in _UNSIGNED else 0

    def set_size(self, k: Term, n: Term) -> None:
        """An NZ weight's padding hides both."""
        self._untiled = (n, k) if self._transposed else (k, n)

    @cached_property
    def values(self) -> Term:
        """The codes' values, as float32."""
        if self._origin is not None:
            return self._arranged(self._origin.values)
        if self.stored.dtype == INT32:
            return self._arranged(unpack_int4(self.stored).cast(FLOAT))
        return self._arranged(to_float(self.stored, HIFLOAT8 if attribute(self._node, "hifloat8", 0) else None))

    def as_bytes(self) -> Term:
        """The codes for MatMulInteger."""
        copies = self.stored.value.meta.setdefault(_BYTES, {})
        layout = self._is_x1, self._transposed, self._nz
        if layout not in copies or copies[layout].value.producer() is not None:  # a node serves one graph only
            if self.stored.dtype == self.byte_type:
                copies[layout] = self._arranged(self.stored).folded()
            else:
                shifted = self.values + self.byte_shift if self.byte_shift else self.values
                copies[layout] = shifted.cast(self.byte_type).folded()
        result: Term = copies[layout]
        return result

    def _arranged(self, codes: Term) -> Term:
        if self._untiled is not None:
            batch = codes.rank - 4
            strips = codes.reshape(*[0] * (batch + 1), -1, _NZ_COLUMNS)
            padded = strips.op("Transpose", perm=[*range(batch), batch + 1, batch, batch + 2]).merge_last_axes()
            codes = padded.slice(-2, 0, self._untiled[0]).slice(-1, 0, self._untiled[1])
        return codes.swap_last_axes() if self._transposed else codes

    @property
    def k(self) -> Term:
        return self.values.dim(self._k_axis)

    @property
    def static_k(self) -> int | None:
        return self.values.static_dim(self._k_axis)

    def group_length(self, stored: Term | None, is_scale: bool) -> int | None:
        """The length that a parameter's shape gives its groups: 0 for a single group, None if only a run tells."""
        if stored is None or stored.is_single or rank_of(stored.value) == 1:
            return 0
        paired = is_scale and _is_paired(stored)
        groups, k = stored.static_dim(-1 - paired - self._groups_first(stored, paired)), self.static_k
        if groups == 1 and not paired:
            return 0
        if not groups or not k:
            return None
        return _MX_GROUP if paired and groups == -(-k // (2 * _MX_GROUP)) else k // (groups * (1 + paired))

    def parameter(
        self, stored: Term, decode: Callable[[Term], Term], length: int | None, is_scale: bool = False
    ) -> Parameter:
        """`length` is that of a group along k, as `group_length` gives it."""
        if (origin := origin_of(stored)) is not None and self._is_own(origin.node, length):
            values = origin.values.cast(FLOAT)
            return self._along_k(values, length) if attribute(origin.node, "group_size", 0) else Parameter(values)
        values = decode(stored)
        if stored.is_single:
            return Parameter(values.squeezed())
        if stored.rank == 1 and not self._is_x1:
            return Parameter(values)

        paired = is_scale and _is_paired(stored)
        if paired and length is None:
            raise Unlowerable("its E8M0 scales have groups whose length only a run tells: give group_size")
        per_token = self._is_x1 and not paired and self._is_one_per_token(stored)
        if per_token is None:
            return self._along_k(self._for_tokens(self._token_rows(values)), length)
        if per_token:
            return Parameter(self._for_tokens(values.reshape(-1, 1)))
        groups_first = self._groups_first(stored, paired)
        if paired:
            order = [*range(values.rank - 3), values.rank - 2, values.rank - 3, values.rank - 1]
            values = (values.op("Transpose", perm=order) if groups_first else values).merge_last_axes()
            groups_first = False
        if groups_first == self._is_x1:
            values = values.swap_last_axes()
        while values.rank > self.values.rank:
            values = values.squeeze(0)
        is_flat = self._is_x1 and values.rank == 2 < self.values.rank and self._block_lines <= 1
        return self._along_k(self._for_tokens(values) if is_flat else self._for_lines(values), length)

    def _is_own(self, quantizer: ir.Node, length: int | None) -> bool:
        """Whether the node made x1 too, and its scales mean here what they meant there."""
        mode = attribute(quantizer, "quant_mode", "pertoken")
        made_x1 = self._is_x1 and not self._transposed and self._origin is not None and self._origin.node is quantizer
        same_groups = mode == "pertoken" or (mode == "pergroup" and attribute(quantizer, "group_size") == length)
        return mode == "pertensor" or (made_x1 and same_groups)

    def _is_one_per_token(self, stored: Term) -> bool | None:
        """Whether x1's parameter is [..., m], not a matrix. None if the sizes of a run decide."""
        if stored.rank == 1 or stored.rank != self.values.rank - 1:
            return stored.rank == 1
        *batch, last = outline_of(stored.value).dims or ()
        *x1_batch, m, _ = outline_of(self.values.value).dims or ()
        per_batch, single = (_all_equal(batch, dims) for dims in (x1_batch, [1] * len(batch)))
        either = per_batch or single or (None if None in (per_batch, single) else False)
        ends_in_m = _all_equal([last], [m])
        return False if False in (either, ends_in_m) else either and ends_in_m

    def _token_rows(self, values: Term) -> Term:
        """[..., m] as a column, or a matrix as [rows, groups], by the sizes of each run."""
        if self._transposed or self._block_lines > 1:
            raise Unlowerable(_AMBIGUOUS)
        last, m, size = values.dim(-1), self.values.dim(-2), values.op("Size")
        tokens = self.values.op("Shape").slice(0, 0, -1).reduce("ReduceProd", None)
        is_column = last.op("Equal", m).op("And", size.op("Equal", tokens).op("Or", size.op("Equal", m)))
        return values.op("Reshape", last.constant([-1]).op("Concat", last.replaced(is_column, 1).reshape(1), axis=0))

    def _groups_first(self, stored: Term, paired: bool) -> bool:
        """A parameter is transposed with its operand, except in the forms that the resolver reads otherwise."""
        if not self._transposed or paired:
            return self._is_x1 == self._transposed
        rows, columns, lines = stored.static_dim(-2), stored.static_dim(-1), self.values.static_dim(self._line_axis)
        if self._is_x1:
            m = (outline_of(self.values.value).dims or (None, None))[-2]
            is_column = _all_equal((outline_of(stored.value).dims or ())[-2:], [m, 1])
            if is_column is None and rows != 1:
                raise Unlowerable(_AMBIGUOUS)
            return not is_column or self._may_be_blocks(columns, rows)
        if columns is None or columns != lines or self._may_be_blocks(rows, columns):
            return False
        return rows != lines or optional_input(self._node, Slot.X2_OFFSET) is not None  # the vendor's A4W4

    def _may_be_blocks(self, values: int | None, groups: int | None) -> bool:
        if self._block_lines:
            return bool(self._block_lines > 1)
        whole_blocks = (values or 0) * _VENDOR_BLOCK == self.values.static_dim(self._line_axis)
        vendor_groups = self._block_k in (0, _VENDOR_BLOCK) and groups == -(-(self.static_k or 0) // _VENDOR_BLOCK)
        return whole_blocks and vendor_groups

    def _for_tokens(self, rows: Term) -> Term:
        """[rows, groups] as [..., m, groups], where the rows are all tokens, one batch's, or blocks of those."""
        count, m = rows.dim(0), self.values.dim(-2)
        if rank_of(self.values.value) == 2 and rows.static_dim(0) == self.values.static_dim(0) is not None:
            return rows
        tokens = self.values.op("Shape").slice(0, 0, -1)
        period = count.replaced(count < m, m)
        period = period.replaced(period < 1, 1)
        index = tokens.reduce("ReduceProd", None).count_up() % period * count / period
        return rows.take(index.reshape_to(tokens))

    def _for_lines(self, values: Term) -> Term:
        """One value for each line, where blocks of lines share theirs."""
        count = values.static_dim(self._line_axis)
        if count == 1 or (count is not None and count == self.values.static_dim(self._line_axis)):
            return values
        return _spread(values, self._line_axis, self.values.dim(self._line_axis), self._block_lines)

    def _along_k(self, values: Term, length: int | None) -> Parameter:
        if values.static_dim(self._k_axis) == 1:
            return Parameter(values.folded())
        if length == 0 or (length and self.static_k and length >= self.static_k):
            return Parameter(values.slice(self._k_axis, 0, 1))  # the rest is an MX pair's padding
        return Parameter(_spread(values, self._k_axis, self.k, length), along_k=True)


def _all_equal(first: Sequence[Dim], second: Sequence[Dim]) -> bool | None:
    """None if only a run tells."""
    pairs = list(zip(first, second, strict=True))
    if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
        return False
    return all(a == b and a is not None for a, b in pairs) or None


def _is_paired(scale: Term) -> bool:
    is_e8m0 = scale.dtype in (UINT8, ir.DataType.FLOAT8E8M0)
    return is_e8m0 and scale.rank >= 3 and scale.static_dim(-1) in (2, None)


def _spread(values: Term, axis: int, size: Term, length: int | None) -> Term:
    """Repeats each value `length` times along an axis, or evenly, up to `size`."""
    count, positions = values.dim(axis), size.count_up()
    return values.take(positions / length % count if length else positions * count / size, axis)
