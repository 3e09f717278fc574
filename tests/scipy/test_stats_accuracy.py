"""The log-densities and both log-tails against mpmath, in value and slope, far beyond underflow."""

import mpmath as mp
import numpy as np
import pytest

from tape import tensor
from tape.scipy import stats
from tests.scipy.precision import misses
from tests.scipy.test_special_accuracy import lower_beta, lower_gamma, upper_gamma


def symmetric(density, cdf):
    return density, cdf, lambda x, *shapes: cdf(-x, *shapes)


def by_hazard(density, hazard):
    return density, lambda *args: -mp.expm1(-hazard(*args)), lambda *args: mp.exp(-hazard(*args))


def gamma_density(x, a):
    return x ** (a - 1) * mp.exp(-x) / mp.gamma(a)


def beta_density(x, a, b):
    return x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b)


def t_cdf(t, df):
    beyond = lower_beta(df / 2, 0.5, df / (df + t * t)) / 2
    return beyond if t < 0 else 1 - beyond


def normal_mass(a, b):
    return mp.ncdf(b) - mp.ncdf(a) if a < 0 else mp.ncdf(-a) - mp.ncdf(-b)


LINE = [(-1e8,), (-800.0,), (-30.0,), (1e-9,), (0.7,), (30.0,), (800.0,)]
# Each entry: the exact density, distribution function and survival function, and points with their shapes.
CASES = {
    "norm": (*symmetric(mp.npdf, mp.ncdf), LINE),
    "logistic": (*symmetric(lambda x: mp.sech(x / 2) ** 2 / 4, lambda x: 1 / (1 + mp.exp(-x))), LINE),
    "laplace": (
        *symmetric(lambda x: mp.exp(-abs(x)) / 2, lambda x: mp.exp(x) / 2 if x < 0 else 1 - mp.exp(-x) / 2),
        LINE,
    ),
    "cauchy": (
        *symmetric(lambda x: 1 / (mp.pi * (1 + x * x)), lambda x: mp.atan2(1, -x) / mp.pi),
        [*LINE, (-1e200,)],
    ),
    "t": (
        *symmetric(lambda t, n: (1 + t * t / n) ** (-(n + 1) / 2) / mp.sqrt(n) / mp.beta(n / 2, 0.5), t_cdf),
        [(-1e100, 5.0), (-1e200, 2.0), (-1e4, 300.0), (-3.0, 0.2), (0.01, 4.0), (1.5, 1e3), (50.0, 7.0)],
    ),
    "expon": (*by_hazard(lambda x: mp.exp(-x), lambda x: x), [(1e-30,), (0.7,), (40.0,), (1e5,)]),
    "weibull_min": (
        *by_hazard(lambda x, c: c * x ** (c - 1) * mp.exp(-(x**c)), lambda x, c: x**c),
        [(1e-200, 3.0), (1e-5, 2.0), (0.7, 0.3), (6.0, 2.0), (1e3, 4.0)],
    ),
    "rayleigh": (
        *by_hazard(lambda x: x * mp.exp(-x * x / 2), lambda x: x * x / 2),
        [(1e-200,), (9.0,), (1e3,)],
    ),
    "pareto": (
        *by_hazard(lambda x, b: b * x ** (-b - 1), lambda x, b: b * mp.log(x)),
        [(1 + 1e-12, 2.0), (1e200, 3.0)],
    ),
    "gumbel_l": (*by_hazard(lambda x: mp.exp(x - mp.exp(x)), mp.exp), [(-800.0,), (-19.0,), (3.0,), (30.0,)]),
    "halfnorm": (
        lambda x: 2 * mp.npdf(x),
        lambda x: mp.erf(x / mp.sqrt(2)),
        lambda x: 2 * mp.ncdf(-x),
        [(1e-12,), (2.0,), (9.0,), (1e3,)],
    ),
    "lognorm": (
        lambda x, s: mp.npdf(mp.log(x), 0, s) / x,
        lambda x, s: mp.ncdf(mp.log(x) / s),
        lambda x, s: mp.ncdf(-mp.log(x) / s),
        [(1e-200, 0.5), (0.3, 2.0), (1e200, 0.5)],
    ),
    "truncnorm": (
        lambda x, a, b: mp.npdf(x) / normal_mass(a, b),
        lambda x, a, b: normal_mass(a, x) / normal_mass(a, b),
        lambda x, a, b: normal_mass(x, b) / normal_mass(a, b),
        [(0.3, -1.0, 2.0), (50.02, 50.0, 50.1), (-60.1, -60.2, -60.0)],
    ),
    "gamma": (
        gamma_density,
        lambda x, a: lower_gamma(a, x),
        lambda x, a: upper_gamma(a, x),
        [
            (1e-200, 5.0),
            (0.5, 0.01),
            (3.0, 2.5),
            (60.0, 2.5),
            (900.0, 2.5),
            (2e5, 30.5),
            (1e12, 2.5),
            (9.0, 2e3),
        ],
    ),
    "invgamma": (
        lambda x, a: gamma_density(1 / x, a) / x**2,
        lambda x, a: upper_gamma(a, 1 / x),
        lambda x, a: lower_gamma(a, 1 / x),
        [(1e-4, 2.5), (0.7, 2.5), (1e100, 4.5)],
    ),
    "beta": (
        beta_density,
        lambda x, a, b: lower_beta(a, b, x),
        lambda x, a, b: lower_beta(b, a, 1 - x) if x > 1e-9 else 1 - lower_beta(a, b, x),
        [(1e-200, 3.0, 2.5), (0.3, 0.02, 0.05), (0.4, 2e3, 3.5), (0.95, 2.5, 400.0), (1 - 1e-12, 2.5, 40.0)],
    ),
    "f": (
        lambda x, m, n: beta_density(m * x / (m * x + n), m / 2, n / 2) * m * n / (m * x + n) ** 2,
        lambda x, m, n: lower_beta(m / 2, n / 2, m * x / (m * x + n)),
        lambda x, m, n: lower_beta(n / 2, m / 2, n / (m * x + n)),
        [(1e-20, 50.0, 7.0), (1.3, 3.0, 9.0), (1e20, 5.0, 61.0)],
    ),
    "poisson": (
        lambda k, mu: gamma_density(mu, k + 1),
        lambda k, mu: upper_gamma(k + 1, mu),
        lambda k, mu: lower_gamma(k + 1, mu),
        [(3.0, 1e-100), (3.0, 2.0), (3.0, 1e4), (900.0, 2.0)],
    ),
    "binom": (
        lambda k, n, p: mp.binomial(n, k) * p**k * (1 - p) ** (n - k),
        lambda k, n, p: lower_beta(n - k, k + 1, 1 - p),
        lambda k, n, p: lower_beta(k + 1, n - k, p),
        [(3.0, 10.0, 1e-20), (3.0, 2000.0, 0.6), (1990.0, 2000.0, 0.3)],
    ),
}


def in_logs(tail, other):
    """Near 1, a probability is known from the other tail."""
    return lambda *args: mp.log(p) if (p := tail(*args)) < 0.9 else mp.log1p(-other(*args))


@pytest.mark.parametrize("method", ["density", "logcdf", "logsf"])
@pytest.mark.parametrize("name", CASES)
def test_values_and_slopes_match_mpmath(name, method):
    density, cdf, sf, points = CASES[name]
    is_discrete = name in ("poisson", "binom")
    exact = {
        "density": lambda *a: mp.log(density(*a)),
        "logcdf": in_logs(cdf, sf),
        "logsf": in_logs(sf, cdf),
    }[method]
    f = getattr(getattr(stats, name), method.replace("density", "logpmf" if is_discrete else "logpdf"))
    found = []
    for point in points:
        with mp.workdps(60):
            expected = float(exact(*map(mp.mpf, point)))
        assert f(*map(tensor, point)).item() == pytest.approx(expected, rel=1e-11, abs=1e-300), point
        places = [len(point) - 1] if is_discrete else range(len(point))
        found += misses(f, exact, [np.float64(x) for x in point], places, 1e-9)
    assert not found, "\n".join(found)
