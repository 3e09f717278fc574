"""Every ufunc has NumPy's values, at the edges too."""

import mpmath
import numpy as np
import pytest
import scipy.special

from tape.backends.native.machine import MACHINE
from tests.native.graphs import Builder, assert_close, compile_graph

UFUNCS = sorted({f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature}, key=str)
DTYPES = ["?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f4", "f8"]
SERIES = ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "tanh_slope", scipy.special.expit]
SERIES += ["tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "arcsinh", "arccosh", "arctanh"]
SERIES += [
    "exp2",
    "log2",
    "log10",
    "cbrt",
    scipy.special.log_expit,
    scipy.special.entr,
    scipy.special.logit,
    scipy.special.exp10,
    "deg2rad",
    "rad2deg",
]
needs_fma = pytest.mark.skipif(not MACHINE.has_fma, reason="SciPy's own loops run instead")


def edge_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, 0.5, 1, 2.5, 3, 25, 88.5, 100, 709.5, 740, 800, 1e-9, 1e9, np.inf]
        sizes = np.array([*sizes, info.max, info.tiny, info.smallest_subnormal], dtype)
        return np.concatenate([sizes, -sizes, [np.nan]], dtype=dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    return np.concatenate([np.array([0, 1, 2, 7, 8, 31, 32, 64, -1, -2, -7]).astype(dtype), ends])


@pytest.mark.parametrize("dtype", DTYPES)
def test_ufuncs_at_edge_values(dtype):
    b, values = Builder(), edge_values(dtype)
    operands, outputs = [b.input(values), b.input(values[:, None])], []
    for ufunc in UFUNCS:
        try:
            result = b(ufunc, *operands[: ufunc.nin])
        except TypeError, ValueError:
            continue
        outputs += result if ufunc.nout > 1 else [result]
    assert len(outputs) > 60
    b.check(*outputs, ulps=6, host_ops=None)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("op", SERIES)
def test_series_are_accurate(op, dtype):
    rng, b = np.random.default_rng(0), Builder()
    sizes = np.concatenate(
        [10 ** rng.uniform(-30, 12, 20_000), rng.uniform(0, 40, 20_000), np.arange(999) * np.pi / 2]
    )
    sizes = np.concatenate([sizes, 1 + np.outer([-1, 1], 10 ** rng.uniform(-16, 0, 5000)).ravel()])
    x = np.concatenate([sizes, -sizes, edge_values(dtype)]).astype(dtype)
    scalars = [b(op, b.input(value)) for value in edge_values(dtype)]
    b.check(b(op, b.input(x)), *scalars, ulps=5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("op", "ulps"),
    [
        ("power", 2),
        ("arctan2", 4),
        ("remainder", 0),
        ("fmod", 0),
        ("floor_divide", 0),
        ("fmax", 0),
        ("fmin", 0),
        ("heaviside", 0),
        ("float_power", 2),
        (scipy.special.rel_entr, 4),
        (scipy.special.xlogy, 3),
        (scipy.special.xlog1py, 3),
    ],
)
def test_series_of_two_arguments_are_accurate(op, ulps, dtype):
    rng, b = np.random.default_rng(0), Builder()
    sizes = np.concatenate([10 ** rng.uniform(-35, 35, 100), rng.uniform(0, 4, 200), np.arange(60) / 10])
    sizes = np.concatenate([sizes, 1 + rng.normal(size=50) / 1e3, np.arange(20) ** 3])
    x = np.concatenate([sizes, -sizes, edge_values(dtype)]).astype(dtype)
    b.check(b(op, b.input(x), b.input(x[:, None])), ulps=ulps)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_results_that_a_float_can_hold_are_exact(dtype):
    b, bits = Builder(), np.finfo(dtype).nmant + 1
    powers = [(x, y, x**y) for x in range(-300, 300) for y in range(bits) if abs(x) ** y < 2**bits]
    x, y, whole = np.array(powers, dtype).T
    roots, tens, twos = np.arange(-250, 250), np.arange(11 if dtype == "f4" else 23), np.arange(-149, 128)
    cases = [("power", whole, x, y), ("power", abs(roots), roots**2, np.full(500, 0.5))]
    cases += [("cbrt", roots, roots**3), ("log10", tens, [float(10**n) for n in tens.tolist()])]
    cases += [("log2", twos, np.ldexp(1.0, twos)), ("exp2", np.ldexp(1.0, twos), twos)]
    outputs = [b(op, *(b.input(np.array(arg, dtype)) for arg in args)) for op, _, *args in cases]
    b.samples.update((output, case[1].astype(dtype)) for output, case in zip(outputs, cases))
    b.check(*outputs)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("op", ["logaddexp", "logaddexp2"])
def test_sums_of_exponentials(op, dtype):
    b, x = Builder(), np.linspace(-90, 90, 300, dtype=dtype)
    b.check(b(op, b.input(x), b.input(x[:, None] / 7)), ulps=2, scale=1)


def test_signs_of_zeros_and_infinities_survive():
    b, values = Builder(), np.array([0.0, -0.0, 1, -1, 3, -3, np.inf, -np.inf])
    x, y = b.input(values), b.input(values[:, None])
    results = [b(op, x) for op in (*SERIES, "sqrt", "negative")]
    results += [b(op, x, y) for op in ("power", "arctan2", "remainder", "fmod", "floor_divide")]
    results += [b("power", x, exponent) for exponent in (-1.5, -0.5, 1.5, 2.5)]
    b.check(*(b("signbit", b("where", b("isnan", z), 1.0, z)) for z in results))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("name", "exact"), [("erf", "erf"), ("erfc", "erfc"), ("ndtr", "ncdf")])
@needs_fma
def test_error_functions_are_accurate(name, exact, dtype):
    """Against mpmath, since SciPy's own tails lose digits."""
    sizes = np.concatenate([np.linspace(0, 2, 150), np.linspace(2, 39, 150), [1e-30, 1e30, np.inf]])
    b, x = Builder(), np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)
    y = b(getattr(scipy.special, name), b.input(x))
    with mpmath.workdps(30):
        b.samples[y] = np.array(
            [float(getattr(mpmath, exact)(v)) for v in x[:-1].clip(-50, 50).tolist()] + [np.nan], dtype
        )
    b.check(y, ulps=6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@needs_fma
def test_log_ndtr_is_accurate(dtype):
    sizes = np.concatenate([np.linspace(0, 2, 100), np.linspace(2, 39, 100), np.logspace(2, 9, 20)])
    b, x = Builder(), np.concatenate([sizes, -sizes, edge_values(dtype)]).astype(dtype)
    y = b(scipy.special.log_ndtr, b.input(x))
    with mpmath.workdps(60):
        exact = lambda v: mpmath.log(mpmath.ncdf(v)) if v < 0 else mpmath.log1p(-mpmath.ncdf(-v))
        b.samples[y][: 2 * len(sizes)] = [float(exact(v)) for v in x[: 2 * len(sizes)].tolist()]
    b.check(y, ulps=8)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("name", "exact"), [("gammaln", "loggamma"), ("digamma", "digamma")])
@needs_fma
def test_gamma_functions_are_accurate(name, exact, dtype):
    """Against mpmath where the argument is positive, since SciPy loses digits near the zeros."""
    near = np.add.outer([1, 1.4616321449683623, 2], np.outer([-1, 1], np.logspace(-9, -1, 20))).ravel()
    x = np.concatenate([np.linspace(-3, 15, 500), np.logspace(-35, 35, 99), near, edge_values(dtype)]).astype(
        dtype
    )
    b, is_usual = Builder(), (x > 1e-30) & (x < 1e30)
    y = b(getattr(scipy.special, name), b.input(x))
    with mpmath.workdps(30):
        b.samples[y][is_usual] = [float(getattr(mpmath, exact)(v)) for v in x[is_usual].tolist()]
    b.check(y, ulps=8)


def test_casts():
    b, outputs = Builder(), []
    for source in DTYPES:
        x = b.input(edge_values(source) if source[0] != "f" else np.array([0, 0.9, 1.5, 100.7], source))
        outputs += [b("astype", x, dtype=np.dtype(target)) for target in DTYPES]
    b.check(*outputs)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 5, 8, 9, -1, -2, -3, 0.5, 1.5, -0.5, -1.5, 2.5, 0.7])
def test_constant_powers(exponent):
    b = Builder()
    b.check(
        b("power", b.input(np.array([0, -0.0, 0.3, -1.7, 1e30, np.inf, np.nan])), float(exponent)), ulps=4
    )


def test_division_by_either_constant_zero():
    for zero in (0.0, -0.0):
        b = Builder()
        b.check(b("floor_divide", b.input(np.arange(-3.0, 4)), zero))


def test_negative_integer_power_is_a_miss():
    b, x = Builder(), np.arange(4)
    run = b.check(b("power", b.input(x), b.input(x))).run
    assert run(x, x - 1) is None


def test_scipy_ufuncs_run_natively():
    b = Builder()
    x = b.input(np.linspace(0.1, 9, 50_001))
    b.check(b(scipy.special.i0e, x), b(scipy.special.j0, x), b(scipy.special.xlogy, x, x), ulps=4)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize(
    "op", ["multiply", "divide", "equal", "absolute", "exp", "log", "sqrt", "sign", "square", "isfinite"]
)
def test_complex_formulas(op, dtype):
    parts = [0, 0.3, -1.7, 40, 1e-15, -1e15, np.inf, -np.inf, np.nan]
    z = np.array([complex(re, im) for re in parts for im in parts], dtype)
    b = Builder()
    y = b(op, *[b.input(z), b.input(z[:, None])][: getattr(np, op).nin])
    (result,), expected = compile_graph(b.graph(y)).run(*map(b.samples.get, b.inputs)), b.samples[y]
    is_finite = np.isfinite(expected)
    for part in (np.real, np.imag):
        np.testing.assert_array_equal(np.isnan(part(result)), np.isnan(part(expected)))
        np.testing.assert_array_equal(np.isinf(part(result)), np.isinf(part(expected)))
    assert_close(result[is_finite], expected[is_finite], ulps=6)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("op", ["log", "sqrt"])
def test_complex_roots_and_logarithms_at_every_scale_and_on_the_cut(op, dtype):
    limits = np.finfo(dtype)
    sizes = [0.0, limits.smallest_subnormal * 5, limits.tiny, 1e-4, 0.6, 0.8, 1, 1 + 1e-6, limits.max]
    parts = [sign * float(size) for size in sizes for sign in (1, -1)]
    z, b = np.array([complex(re, im) for re in parts for im in parts], dtype), Builder()
    y = b(op, b.input(z))
    np.testing.assert_allclose(compile_graph(b.graph(y)).run(z)[0], b.samples[y], rtol=4 * limits.eps)


def test_complex_values_pass_through_host_ops_and_scans():
    body, b = Builder(), Builder()
    turned = body("multiply", body.input(1j), body.input(1j))
    z = b("transpose", b.input(np.arange(6).reshape(2, 3) * (1 + 2j)), axes=(1, 0))
    spectrum = b("reshape", b(np.fft.fft, b("multiply", z, 2.0)), shape=(6,))
    attrs = {"body": body.graph(turned, turned), "carries": 1, "sliced": 1, "length": 6, "reverse": False}
    b.check(z, b("imag", z), *b("scan", 1j, spectrum, **attrs), ulps=8, host_ops=["fft"])
