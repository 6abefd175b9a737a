"""The algebra of views against NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from onnxruntime_ep_ascend.layers.views import View
from onnxruntime_ep_ascend.rewrite.shapes.sizes import product, quotient, total, unknown


def addresses(view):
    found = np.array(view.offset)
    for length, stride in (run for axis in view.axes for run in axis):
        found = np.add.outer(found, np.arange(length) * stride)
    return found.reshape(view.dims)


def draw_step(data, view, array):
    kind = data.draw(st.sampled_from(["reshape", "transpose", "slice", "repeat"]))
    axis = data.draw(st.integers(0, array.ndim - 1))
    if kind == "transpose":
        order = data.draw(st.permutations(range(array.ndim)))
        return view.transposed(order), array.transpose(order)
    if kind == "slice":
        start = data.draw(st.integers(0, array.shape[axis] - 1))
        length = data.draw(st.integers(1, array.shape[axis] - start))
        return view.sliced(axis, start, length), array.take(range(start, start + length), axis)
    if kind == "repeat":
        array = np.concatenate([array, array], axis)
        return view.repeated(array.shape), array
    dims, left = [], array.size
    for _ in range(axis):
        dims.append(data.draw(st.sampled_from([size for size in range(1, left + 1) if left % size == 0])))
        left //= dims[-1]
    return view.reshaped((*dims, left)), array.reshape(*dims, left)


@given(st.data())
def test_a_view_is_right_or_unknown(data):
    dims = tuple(data.draw(st.lists(st.integers(1, 4), min_size=1, max_size=4)))
    view, array = View.whole(dims), np.arange(np.prod(dims)).reshape(dims)
    for _ in range(5):
        view, array = draw_step(data, view, array)
        if view is None:
            break
        np.testing.assert_array_equal(addresses(view), array, strict=True)


def test_unknown_lengths_merge_and_split_again():
    batch, rows = unknown("batch"), unknown("rows")
    heads = View.whole((batch, rows, 4, 8)).transposed((0, 2, 1, 3))
    assert heads.reshaped((product((batch, 4)), rows, 8)).reshaped(heads.dims) == heads
    assert heads.reshaped((rows, 4, batch, 8)) is None


def test_sizes_divide_only_exactly():
    batch, rows = unknown("batch"), unknown("rows")
    assert quotient(product((batch, rows, 12)), product((rows, 4))) == product((batch, 3))
    assert quotient(batch, 2) is None and quotient(batch, rows) is None
    assert total((batch, rows)) == total((rows, 0, batch)) != total((batch, rows, 1))
