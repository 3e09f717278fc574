"""Every elementwise rule against mpmath, at arguments where a careless formula overflows or cancels."""

import itertools

import mpmath as mp
import numpy as np
import pytest

import tape
from tape import ops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# The textbook derivative of each function, by each argument. With enough digits it needs no care.
SLOPES = {
    np.reciprocal: [lambda x: -1 / x**2],
    np.square: [lambda x: 2 * x],
    np.sqrt: [lambda x: 1 / (2 * mp.sqrt(x))],
    np.cbrt: [lambda x: 1 / (3 * mp.cbrt(x * x))],
    np.exp: [mp.exp],
    np.exp2: [lambda x: 2**x * mp.ln2],
    np.expm1: [mp.exp],
    np.log: [lambda x: 1 / x],
    np.log2: [lambda x: 1 / (x * mp.ln2)],
    np.log10: [lambda x: 1 / (x * mp.ln10)],
    np.log1p: [lambda x: 1 / (1 + x)],
    np.sin: [mp.cos],
    np.cos: [lambda x: -mp.sin(x)],
    np.tan: [lambda x: mp.sec(x) ** 2],
    np.arcsin: [lambda x: 1 / mp.sqrt(1 - x * x)],
    np.arccos: [lambda x: -1 / mp.sqrt(1 - x * x)],
    np.arctan: [lambda x: 1 / (1 + x * x)],
    np.sinh: [mp.cosh],
    np.cosh: [mp.sinh],
    np.tanh: [lambda x: mp.sech(x) ** 2],
    np.arcsinh: [lambda x: 1 / mp.sqrt(1 + x * x)],
    np.arccosh: [lambda x: 1 / (mp.sqrt(x - 1) * mp.sqrt(x + 1))],
    np.arctanh: [lambda x: 1 / (1 - x * x)],
    np.i0: [lambda x: mp.besseli(1, x)],
    np.sinc: [lambda x: (mp.cospi(x) - mp.sincpi(x)) / x],
    np.multiply: [lambda x, y: y, lambda x, y: x],
    np.divide: [lambda x, y: 1 / y, lambda x, y: -x / y**2],
    np.power: [lambda x, y: y * x ** (y - 1), lambda x, y: x**y * mp.log(x)],
    np.float_power: [lambda x, y: y * x ** (y - 1), lambda x, y: x**y * mp.log(x)],
    np.hypot: [lambda x, y: x / mp.hypot(x, y), lambda x, y: y / mp.hypot(x, y)],
    np.arctan2: [lambda x, y: y / (x * x + y * y), lambda x, y: -x / (x * x + y * y)],
    np.logaddexp: [lambda x, y: 1 / (1 + mp.exp(y - x)), lambda x, y: 1 / (1 + mp.exp(x - y))],
    np.logaddexp2: [lambda x, y: 1 / (1 + 2 ** (y - x)), lambda x, y: 1 / (1 + 2 ** (x - y))],
    np.remainder: [lambda x, y: mp.mpf(1), lambda x, y: -mp.floor(x / y)],
    np.fmod: [lambda x, y: mp.mpf(1), lambda x, y: -mp.sign(x / y) * mp.floor(abs(x / y))],
}
# Their slopes are constants or signs, which the op table and the conventions below check.
PIECEWISE_LINEAR = {
    "add", "subtract", "negative", "positive", "conjugate", "deg2rad", "radians", "rad2deg", "degrees",
    "absolute", "fabs", "copysign", "maximum", "minimum", "fmax", "fmin", "heaviside", "ldexp", "nextafter",
    "matmul",
}  # fmt: skip


def arguments(dtype, count):
    limits = np.finfo(dtype)
    tiny, huge, eps = float(limits.tiny), float(limits.max), float(limits.eps)
    sizes = [tiny * 4, tiny**0.6, 1e-9, 0.3, 1 - eps, 1 + 2 * eps, 25.5, 1 / eps**1.1, huge**0.6, huge / 4]
    if count == 1:
        sizes += [
            tiny**0.4,
            1e-3,
            0.22,
            0.26,
            1 - 1e-4,
            3.3,
            0.45 * np.log(huge),
            0.98 * np.log(huge),
            huge**0.4,
        ]
    return np.array([*itertools.product([*sizes, *(-size for size in sizes)], repeat=count)], dtype).T


def slopes(f, args, place):
    """The derivative by one argument at each point, in both modes."""
    along = lambda x: f(*args[:place], x, *args[place + 1 :])
    return tape.grad(lambda x: np.sum(along(x)))(args[place]), tape.jvp(
        along, (args[place],), (np.ones_like(args[place]),)
    )[1]


def wrong_points(actual, exact, points, dtype):
    """Where ``actual`` is off by more than rounding. Results too small for the dtype may be zero."""
    limits = np.finfo(dtype)
    wrong = []
    for got, want, point in zip(actual.tolist(), exact, points):
        if want is None or not mp.isfinite(want):
            continue
        if abs(want) > float(limits.max):
            right = np.isinf(got) or abs(got) > limits.max
        else:
            right = abs(got - want) <= 1000 * float(limits.eps) * abs(want) + 8 * float(limits.tiny)
        if not right:
            wrong.append((point, got, float(abs(want))))
    return wrong


def exactly(slope, f, point, value):
    """The derivative, or ``None`` where the function is not real and finite."""
    if not np.isfinite(value):
        return None
    if f in (np.power, np.float_power) and (point[0] < 0 or abs(point[1]) > 1e20):
        return None
    result = slope(*map(mp.mpf, point))
    return None if isinstance(result, mp.mpc) else result


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("f", SLOPES, ids=lambda f: f.__name__)
def test_first_derivatives(f, dtype):
    args = list(arguments(dtype, len(SLOPES[f])))
    points = np.transpose(args).tolist()
    for place, slope in enumerate(SLOPES[f]):
        with mp.workdps(700 if f in (np.sinc, np.remainder, np.fmod) else 60):
            exact = [exactly(slope, f, point, value) for point, value in zip(points, f(*args))]
        assert any(value is not None for value in exact)
        for actual in slopes(f, args, place):
            assert wrong_points(actual, exact, points, actual.dtype if f is np.float_power else dtype) == []


@pytest.mark.parametrize("f", [f for f in SLOPES if len(SLOPES[f]) == 1], ids=lambda f: f.__name__)
def test_second_derivatives(f):
    x = np.array([1e-100, 1e-9, 1e-3, 0.3, 1 - 1e-9, 1 + 1e-9, 25.5, 300, 1e70])
    x = np.concatenate([x, -x])
    with mp.workdps(350):
        curvature = lambda x: (
            (SLOPES[f][0](x + (h := min(abs(x), 1) / mp.mpf(10) ** 30)) - SLOPES[f][0](x - h)) / (2 * h)
        )
        exact = [exactly(curvature, f, [point], value) for point, value in zip(x.tolist(), f(x))]
    for actual in slopes(tape.grad(lambda x: np.sum(f(x))), [x], 0):
        assert wrong_points(actual, exact, x.tolist(), np.float64) == []


HOLOMORPHIC = [f for f in SLOPES if isinstance(f, np.ufunc) and "D->D" in f.types]


@pytest.mark.parametrize("f", HOLOMORPHIC, ids=lambda f: f.__name__)
def test_complex_derivatives(f):
    parts = [1e-170, 1e-9, 1 + 1e-9, 25, 1e170]
    z = np.array([complex(a * s, b * t) for a in parts for b in parts for s, t in [(1, 1), (-1, 1), (1, -1)]])
    z = z[abs(z.imag) < 1e9] if f is np.exp2 else z  # beyond, rounding has lost the phase of exp2 itself
    with mp.workdps(60):
        exact = [SLOPES[f][0](mp.mpc(point)) if np.isfinite(value) else None for point, value in zip(z, f(z))]
    _, actual = tape.jvp(f, (z,), (np.ones_like(z),))
    assert wrong_points(actual, exact, z.tolist(), np.float64) == []


def test_no_rule_is_left_out():
    differentiable = {
        u.__name__ for u, op in ops.UFUNCS.items() if not op.constant and hasattr(np, u.__name__)
    }
    own = {name for name in differentiable if getattr(np, name) in ops.UFUNCS}
    assert own <= {*(f.__name__ for f in SLOPES), *PIECEWISE_LINEAR}


@pytest.mark.parametrize(
    ("f", "at", "expected"),
    [
        (np.exp, [-np.inf], [0]),
        (np.tanh, [np.inf], [0]),
        (np.arctan, [np.inf], [0]),
        (np.arcsinh, [np.inf], [0]),
        (np.log, [np.inf], [0]),
        (np.log, [0], [np.inf]),
        (np.sqrt, [0], [np.inf]),
        (np.sqrt, [np.inf], [0]),
        (np.arcsin, [1], [np.inf]),
        (np.arccosh, [1], [np.inf]),
        (np.arctanh, [-1], [np.inf]),
        (np.divide, [1, np.inf], [0, 0]),
        (np.hypot, [-np.inf, 1], [-1, 0]),
        (np.arctan2, [np.inf, 1], [0, 0]),
        (np.logaddexp, [np.inf, 1], [1, 0]),
        (np.logaddexp, [np.inf, np.inf], [0.5, 0.5]),
        (np.power, [0, 0], [0, 0]),
        (np.power, [0, 1], [1, 0]),
        (np.power, [np.inf, -1], [0, 0]),
        (np.power, [0.5, np.inf], [0, 0]),
        (np.power, [2, -np.inf], [0, 0]),
        (np.absolute, [0], [0]),
        (np.fabs, [0], [0]),
        (np.copysign, [-2, -1], [1, 0]),
        (np.heaviside, [0, 3], [0, 1]),
        (np.minimum, [1, 1], [0.5, 0.5]),
        (np.fmin, [1, 1], [0.5, 0.5]),
        (np.fmin, [np.nan, 1], [0, 1]),
        (np.maximum, [-np.inf, 1], [0, 1]),
        (np.clip, [1, 1, 2], [0.5, 0.5, 0]),
    ],
)
def test_limits_and_conventions(f, at, expected):
    args = [np.array([x], float) for x in at]
    for place, slope in enumerate(expected):
        assert [actual.item() for actual in slopes(f, args, place)] == [slope, slope]


@pytest.mark.parametrize(
    "x", [[1e-200, 1e200, 1e-200, 3], [1e200, 1e100, 1e-250, 0, 2], [0.5] * 40, [1e-160, 2, 1e-160]]
)
def test_products_of_extreme_factors(x):
    def exact(count, i):
        return (
            mp.fprod(mp.mpf(value) for j, value in enumerate(x[:count]) if j != i) if i < count else mp.mpf(0)
        )

    places = range(len(x))
    running = [mp.fsum(exact(count + 1, i) for count in places) for i in places]
    assert not wrong_points(
        tape.grad(np.prod)(np.array(x)), [exact(len(x), i) for i in places], places, float
    )
    assert not wrong_points(tape.grad(lambda x: np.cumprod(x).sum())(np.array(x)), running, places, float)
