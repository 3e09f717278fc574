"""The kernels that take another route on large arrays, against NumPy's."""

import numpy as np
import pytest

import tape
from tests.op_table import values
from tests.op_table.core import EXTREMES
from tests.support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
@pytest.mark.parametrize("ufunc", [np.hypot, np.logaddexp])
def test_vectorised_ufuncs(ufunc, dtype):
    x = np.concatenate([EXTREMES, [1e-160, 1e-20, 1e20], values(40) * 30]).astype(dtype)
    for other in (x[:, None], np.ones((20, 1), dtype), 2.5):
        wide = np.tile(x, (len(x), 1)) if np.ndim(other) == 0 else x
        expected = ufunc(wide, other)
        actual = ufunc(tape.tensor(wide), other).numpy()
        np.testing.assert_allclose(actual, expected, rtol=8 * np.finfo(expected.dtype).eps, strict=True)


@pytest.mark.parametrize("shape", [(9001,), (100, 96), (3, 100, 37), (1000, 9)])
@pytest.mark.parametrize("poison", [1.0, np.inf])
def test_gradients_of_running_sums_and_products(shape, poison):
    x, weights = 1 + values(*shape) / 100, values(*shape, seed=1)
    weights.flat[20] = poison
    from_the_end = lambda a: a[..., ::-1].cumsum(-1)[..., ::-1]
    for f, expected in [
        (np.cumsum, from_the_end(weights)),
        (np.cumprod, from_the_end(weights * x.cumprod(-1)) / x),
    ]:
        assert_same(tape.vjp(lambda x, f=f: f(x, -1), x)[1](weights)[0], expected, rtol=1e-10)


@pytest.mark.parametrize("low", [0, -100])
def test_gathers_and_their_gradients(low):
    x, weights = values(100, 120), values(100, 90)
    rows, columns = np.arange(100)[:, None], np.random.default_rng(0).integers(low, 120, (100, 90), "i1")
    expected = np.zeros_like(x)
    np.add.at(expected, (rows, columns), weights)
    value, pull_back = tape.vjp(lambda x: np.take_along_axis(x, columns, 1), x)
    assert_same([value, *pull_back(weights)], [x[rows, columns], expected])
    columns[-1, -1] = 120
    with pytest.raises(IndexError):
        tape.tensor(x)[rows, columns]


@pytest.mark.parametrize(
    "rows",
    [[4, -1, 0], [1, 1, -4], np.uint8([[0, 2], [2, 3]]), np.arange(12).reshape(3, 4).T % 5, np.zeros(0, int)],
    ids=["distinct", "repeated", "matrix", "transposed", "empty"],
)
def test_whole_rows_and_their_gradients(rows):
    table = values(5, 2, 3)
    weights, expected = values(*table[rows].shape), np.zeros_like(table)
    np.add.at(expected, rows, weights)
    assert_same(tape.tensor(table)[rows], table[rows])
    assert tape.tensor(table)[rows].strides == table[rows].strides or not len(rows)
    assert_same(tape.grad(lambda x: np.sum(x[rows] * weights))(table), expected)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_threads_share_the_lines_of_a_large_sort(axis):
    x = np.random.default_rng(0).normal(size=(3, 301, 100))
    functions = [np.sort, np.argsort, np.median, lambda x, axis: np.take(np.partition(x, 1, axis), 1, axis)]
    for f in functions:
        np.testing.assert_array_equal(f(tape.tensor(x), axis=axis), f(x, axis=axis))
