"""Ordinary programs on which autodiff engines are known to give NaN, a wrong number or no gradient."""

import gc
import math
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import scipy.special

import tape
import tape.numpy as np
from tests.numpy.engines import every_engine
from tests.support import DEVICE

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
nan, inf = np.nan, np.inf
GAPS = numpy.array([2, nan, 5])
TINY = numpy.float32(1e-25)


def polynomial(x):
    return np.sum([5, 3, 2] * x ** [0.0, 1.0, 2.0])


def last_write_wins(v):
    z = np.zeros(3)
    z[[1, 1]] = v
    return np.sum(z)


def filled(a, u):
    for i in (1, 2, 3):
        u[i] = u[i - 1] * a
    return np.sum(u)


def reused_buffer(x):
    buffer, total = numpy.zeros(3), 0
    for k in (1, 2, 3):
        buffer[:] = k
        total = total + np.sum(x * buffer)
    return total


def reused_index(x):
    i = numpy.array([0])
    y = np.sum(x[i])
    i[0] = 2
    return y


def overwritten(x):
    y = np.log(x)
    y[0] = 0
    return y.sum()


CASES = {
    "softplus by where": (lambda x: np.sum(np.where(x < 30, np.log1p(np.exp(x)), x)), [0, 800], [0.5, 1]),
    "entropy by where": (lambda x: np.sum(np.where(x > 0, x * np.log(x), 0)), [0, 1], [0, 1]),
    "masked residuals": (lambda w: np.sum(((w * [1, 2, 3] - [0, nan, 1]) ** 2)[[True, False, True]]), 1, 14),
    "nansum": (lambda w: np.nansum(w * GAPS), 1, 7),
    "nansum of squares": (lambda w: np.nansum((r := w * GAPS) * r), 1, 58),
    "jacobian of sqrt": (np.sqrt, [0, 1], [[inf, 0], [0, 0.5]]),
    "squared norm": (lambda x: np.linalg.norm(x) ** 2, [0, 0, 0], [0, 0, 0]),
    "std": (np.std, [0, 0, 0], [0, 0, 0]),
    "polynomial": (polynomial, 0, 3),
    "polynomial, twice": (tape.grad(polynomial), 0, 4),
    "power, mixed": (lambda y: tape.grad(lambda x: x**y)(4.0), 0, 0.25),
    "prod": (np.prod, [3, 0, 5], [0, 15, 0]),
    "cumprod": (lambda x: np.sum(np.cumprod(x)), [3, 0, 5], [1, 18, 0]),
    "prod, twice": (tape.grad(lambda t: np.prod(np.stack([t, t, 5.0]))), 0, 10),
    "singular det": (np.linalg.det, [[1, 3], [2, 6]], [[6, -2], [-3, 1]]),
    "repeated eigenvalues": (
        lambda a: np.sum(np.linalg.eigvalsh(a) ** 2),
        [[1, 0], [0, 1]],
        [[2, 0], [0, 2]],
    ),
    "logaddexp": (lambda x: np.logaddexp(np.logaddexp(x[0], x[1]), x[2]), [-inf, -inf, 1], [0, 0, 1]),
    "sinc": (lambda x: np.sum(np.sinc(x)), [0, 1e-9], [0, -3.289868e-9]),
    "sinc, twice": (tape.grad(np.sinc), 0, -(np.pi**2) / 3),
    "xlogy": (lambda y: scipy.special.xlogy(0, y), 0, 0),
    "tanh": (lambda x: np.sum(np.tanh(x)), [25, 800], [7.714999e-22, 0]),
    "tiny quotient": (lambda y: 1e-25 / y, TINY, -1e25),
    "tiny angle": (lambda y: np.arctan2(y, 1e-25), TINY, 5e24),
    "softplus by maximum": (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))), 0, 0.5),
    "maximum with itself": (lambda x: np.maximum(x, x), 1, 1),
    "complex": (lambda z: np.real(z) ** 2 + np.imag(z) ** 2, numpy.complex128(1 + 2j), 2 + 4j),
    "einsum that broadcasts": (lambda x: np.einsum("i,i->", x, [4.0]), [1, 2, 3], [4, 4, 4]),
    "reused buffer": (reused_buffer, [1, 1, 1], [6, 6, 6]),
    "reused index": (reused_index, [1, 1, 1], [1, 0, 0]),
    "last write wins": (last_write_wins, [1, 1], [0, 1]),
    "filled in a loop": (lambda a: filled(a, np.ones(4)), 2, 17),
    "nested grad": (lambda x: x * tape.grad(lambda y: x + y)(x), 3, 1),
    "line, twice": (tape.grad(lambda x: 3 * x), 1, 0),
    # More of the same kinds.
    "overwritten element": (overwritten, [0, 2], [0, 0.5]),
    "clipped log": (lambda x: np.sum(np.clip(np.log(x), -5, None)), [0, 2], [0, 0.5]),
    "max of logs": (lambda x: np.max(np.log(x)), [0, 2, 2], [0, 0.25, 0.25]),
    "median of ties": (np.median, [1, 1, 1, 7], [1 / 3, 1 / 3, 1 / 3, 0]),
    "median of logs": (lambda x: np.median(np.log(x)), [0, 2, 4], [0, 0.5, 0]),
    "quantiles of ties": (lambda x: np.sum(np.quantile(x, [0, 0.5, 1])), [1, 1, 4], [1, 1, 1]),
    "top of a sort": (lambda x: np.sum(np.sort(np.sqrt(x))[1:]), [1, 0, 4], [0.5, 0, 0.25]),
    "nanmean": (lambda w: np.nanmean(np.exp(w * GAPS)), 0, 3.5),
    "nanstd": (lambda w: np.nanstd(w * GAPS), 1, 1.5),
    "nanmax": (lambda w: np.nanmax(w * GAPS) + np.fmax(w * GAPS, 3).sum(), 1, 10),
    "nanmedian": (lambda w: np.nanmedian(w * GAPS), 1, 3.5),
    "where= of a ufunc": (
        lambda x: np.sum(np.divide(1, x, out=np.zeros(2), where=x != 0)),
        [0, 2],
        [0, -0.25],
    ),
    "where= of a sum": (lambda x: np.sum(np.log(x), where=x > 0), [0, 2], [0, 0.5]),
    "triangle": (lambda a: np.sum(np.tril(np.sqrt(a))), [[1, 0], [4, 1]], [[0.5, 0], [0.25, 0.5]]),
    "hypot at the origin": (lambda x: np.hypot(x[0], x[1]) + np.arctan2(x[0], x[1]), [0, 0], [0, 0]),
    "complex abs at zero": (lambda x: abs(x * 1j), 0, 0),
    "power of zero": (lambda y: 0.0**y, 2, 0),
    "underflowing prod": (np.prod, [1e-200, 1e-200, 1], [1e-200, 1e-200, 0]),
    "interp at infinity": (lambda f: np.sum(np.interp([inf, 0.25], [0, 1], f)), [1, 2], [0.75, 1.25]),
}


@every_engine
@pytest.mark.parametrize("name", CASES)
def test_the_derivative_is_right(name, engine):
    f, at, expected = CASES[name]
    at = at if isinstance(at, numpy.generic) else numpy.array(at, float)[()]
    actual = numpy.asarray(engine(f, at))
    assert actual.dtype == at.dtype
    numpy.testing.assert_allclose(actual, expected, rtol=1e-6, equal_nan=False)


@every_engine
@pytest.mark.parametrize("f", [lambda x: np.cbrt(x) ** 3, lambda x: np.nan_to_num(np.sin(x) / x) * x])
def test_a_merely_numeric_zero_hides_nothing(f, engine):
    slope = float(engine(f, 0.0))
    assert slope == 1 or math.isnan(slope)


@every_engine
def test_an_svd_with_repeated_values_gives_no_wrong_number(engine):
    def rebuilt(a):
        u, s, vh = np.linalg.svd(a)
        return np.sum((u * s) @ vh)

    gradient = numpy.asarray(engine(rebuilt, numpy.eye(2)))
    assert numpy.all(numpy.isclose(gradient, 1) | numpy.isnan(gradient))


def test_a_gradient_keeps_the_dtype_of_its_source():
    f = tape.grad(lambda x: np.sum(x * numpy.arange(2.0)))
    compiled = tape.function(f)
    for version in (f, compiled, compiled, compiled):
        numpy.testing.assert_array_equal(version(numpy.ones(2, "f4")), numpy.float32([0, 1]), strict=True)


@pytest.mark.parametrize("device", ["cpu", DEVICE])
@pytest.mark.parametrize("wrap", [lambda f: f, tape.function], ids=["eager", "compiled"])
def test_an_index_out_of_range_raises(device, wrap):
    x, pick = tape.tensor([1.0, 2.0, 3.0], device=device), wrap(lambda x, i: x[i])
    for _ in range(3):
        assert pick(x, numpy.array([2])).item() == 3
    with pytest.raises(IndexError):
        pick(x, numpy.array([3]))


@every_engine
@pytest.mark.parametrize(
    "f",
    [
        lambda a: filled(a, numpy.ones(4)),
        lambda x: x + math.exp(x),
        lambda x: np.sum(numpy.array([x * x, x])),
    ],
)
def test_a_gradient_that_would_leak_raises(f, engine):
    with pytest.raises((tape.TapeError, ValueError)) as caught:
        engine(f, 2.0)
    assert "tape.numpy" in f"{caught.value} {caught.value.__cause__}"


def test_assigning_later_leaves_the_gradient_alone():
    v = tape.Variable(3.0)
    with tape.GradientTape() as t:
        y = v * v
    v.assign(10)
    assert t.gradient(y, v) == 6


def test_a_gradient_flows_through_an_assignment():
    v, x = tape.Variable(1.0), tape.Variable(2.0)
    with tape.GradientTape() as t:
        v.assign_add(x)
        y = v * v
    assert t.gradient(y, x) == 6


def test_indexing_after_the_block_is_right_or_explained():
    x = tape.Variable([3.0, 4.0])
    with tape.GradientTape() as t:
        y = x * x
    with pytest.raises(tape.TapeError, match="block"):
        t.gradient(y[0], x)


@pytest.mark.parametrize("make", [tape.tensor, tape.Variable])
def test_work_on_another_thread_is_not_lost_silently(make):
    x = make(3.0)
    with (
        ThreadPoolExecutor(1) as pool,
        tape.GradientTape() as t,
        pytest.raises(tape.TapeError, match="thread"),
    ):
        t.watch(x)
        x + pool.submit(lambda: x * x).result()


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        total = x
        for _ in range(50 * sys.getrecursionlimit()):
            total = total + x
        return total

    assert tape.grad(chain)(1.0) == 50 * sys.getrecursionlimit() + 1


def rows_one_by_one(x):
    return sum(np.sum(x[i]) for i in range(len(x)))


def rows_written(x):
    u = np.zeros(x.shape)
    for i in range(1, len(x)):
        u[i] = u[i - 1] * x[i] + 1
        u[i][1:] += u[i - 1, :-1]
    return np.sum(u)


def peak_memory(f, length):
    x = numpy.full((length, 256), 0.1)
    gc.collect()
    tracemalloc.start()
    try:
        tape.grad(f)(x)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("f", [rows_one_by_one, rows_written])
def test_memory_is_linear_in_the_length_of_a_loop(f):
    assert peak_memory(f, 400) < 12 * peak_memory(f, 40)
