"""Every rule of a special function against mpmath, at zeros, in the tails, and near overflow."""

from itertools import product

import mpmath as mp
import numpy as np
import pytest

from tape.scipy import special
from tests.scipy.precision import misses


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def upper_gamma(a, x):
    return mp.gammainc(a, x, mp.inf, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def shifted_tail(lower, upper, is_lower):
    """``lower`` up to a constant, in the form that keeps its digits."""
    return lambda *args: lower(*args) if is_lower(*map(np.float32, args)) else -upper(*args)


def student(df, t):
    return -mp.sign(t) * lower_beta(df / 2, 0.5, df / (df + t * t)) / 2


def erfcx(x):
    return mp.erfc(x) * mp.exp(x * x)


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def inverse(f, name):
    def solve(*args):
        start = getattr(special, name)(*map(float, args))
        return mp.findroot(lambda x: f(*args[:-1], x) / args[-1] - 1, (start, start * (1 + 1e-12)))

    return solve


def boxcox(log):
    return lambda x, p: mp.expm1(p * log(x)) / p


def scaled(f, sign):
    return lambda *args: f(*args) * mp.exp(sign * abs(args[-1]))


def of_order(f, v):
    return lambda x: f(v, x)


def grid(*axes):
    return list(product(*axes))


SIZES = [1e-20, 1e-8, 0.02, 0.4, 3.0, 25.0]
BOTH = [*SIZES, *(-x for x in SIZES)]
WIDE = [*SIZES, 700.0, 5e3, 1e6, 1e12]
UNIT = [1e-30, 1e-5, 0.3, 0.9, 1 - 2**-20]
PAIRS = grid([1e-9, 0.7, 30.0, 1e9], [1e-9, 2.5, 1e9])
ORDERS = grid([0.25, 1.0, 2.5, 20.0], [1e-4, 0.7, 9.0, 80.0])
GAMMA = [*grid([1e-8, 0.5, 4.0], [1e-20, 0.1, 1.2, 6.0, 60.0]), (300.0, 200.0), (300.0, 301.5), (1e4, 1.01e4)]
BETA = [*grid([1e-4, 3.0, 40.0], [1e-3, 7.0], [1e-6, 0.4, 1 - 2**-20]), (500.0, 300.0, 0.6)]
COMPLEX = [0.3 + 0.2j, -2.5 + 1e-3j, 20 - 3j, -7 + 50j]

# Each entry: the exact function, the points, and optionally which arguments have a gradient.
CASES = {
    "gamma": (mp.gamma, [*SIZES, -0.3, -20.5, 170.0, *COMPLEX]),
    "gammaln": (lambda x: mp.log(abs(mp.gamma(x))), [*WIDE, -1e-9, -1000.25]),
    "loggamma": (mp.loggamma, COMPLEX),
    "rgamma": (mp.rgamma, [*SIZES, 0.0, -1.0, -6.0, -2.5, 150.0, *COMPLEX]),
    "psi": (mp.digamma, [*WIDE, -0.3, -1000.25, -1e-9, *COMPLEX]),
    "polygamma": (lambda n, x: mp.psi(int(n), x), grid([0.0, 1.0, 4.0], [1e-3, 2.0, 1e5]), [1]),
    "betaln": (lambda a, b: mp.log(mp.beta(a, b)), PAIRS),
    "beta": (mp.beta, grid([1e-9, 0.7, 30.0], [1e-9, 2.5, 100.0])),
    "poch": (mp.rf, [(1e9, 0.5), (2.0, 1e-9), (0.3, 20.0), (-2.0, 3.0 + 2**-10)]),
    "binom": (mp.binomial, [(1e6, 2.0), (10.0, 4.5), (2.0, 4.0), (3.5, -1.0)]),
    "zeta": (mp.zeta, [*grid([1.001, 2.0, 40.0], [0.5, 1.0, 300.0]), (0.0,), (-3.5,), (1.5,), (50.0,)]),
    "erf": (shifted_tail(lambda x: mp.erfc(-x), mp.erfc, lambda x: x < 0), BOTH),
    "erfc": (lambda x: mp.erfc(x) if x > 0 else -mp.erfc(-x), BOTH),
    "erfi": (mp.erfi, [*BOTH, *COMPLEX[:2]]),
    "erfcx": (erfcx, [*WIDE, -5.0, 14.9, 15.1, *COMPLEX, 1e-3 + 16j]),
    "wofz": (lambda z: erfcx(-1j * z), [*COMPLEX, 1e4 + 1j]),
    "dawsn": (lambda x: mp.sqrt(mp.pi) / 2 * mp.erfi(x) * mp.exp(-x * x), [*WIDE, -15.1, -1e5, *COMPLEX[:3]]),
    "erfinv": (mp.erfinv, UNIT),
    "erfcinv": (inverse(mp.erfc, "erfcinv"), UNIT),
    "ndtr": (shifted_tail(mp.ncdf, lambda x: mp.ncdf(-x), lambda x: x < 0), [*BOTH, -37.0]),
    "log_ndtr": (log_ndtr, [*BOTH, 12.0, 37.0, 50.0, -7.9, -8.1, -39.9, -40.1, -1e3, -1e6, -1e12]),
    "ndtri": (inverse(mp.ncdf, "ndtri"), [*UNIT, 1e-300]),
    "ndtri_exp": (inverse(log_ndtr, "ndtri_exp"), [-1e-20, -0.5, -1e3, -1e10]),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)) if x < 0 else -1 / (1 + mp.exp(x)), [*BOTH, 700.0, -700.0, 1e4]),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), [*BOTH, 700.0, -1e4]),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), [*BOTH, -700.0, 1e4]),
    "logit": (lambda p: mp.log(p / (1 - p)), UNIT),
    "exp1": (mp.e1, [*WIDE[:7], *COMPLEX]),
    "expi": (mp.ei, [*BOTH, 712.0, 90.0]),
    "expn": (mp.expint, grid([0.0, 1.0, 5.0], [1e-8, 2.0, 60.0]), [1]),
    "exprel": (lambda x: mp.expm1(x) / x if x else 1, [*BOTH, 0.0, 0.099, 0.11, 700.0, -1e9]),
    "spence": (lambda x: mp.polylog(2, 1 - x), [*SIZES[1:], 1.0, 1 + 2**-20, 1.011, 1e12]),
    "entr": (lambda x: -x * mp.log(x), WIDE),
    "xlogy": (lambda x, y: x * mp.log(y), PAIRS),
    "xlog1py": (lambda x, y: x * mp.log1p(y), PAIRS),
    "rel_entr": (lambda x, y: x * mp.log(x / y), [*PAIRS, (1e-200, 1e200), (1e25, 1e-25)]),
    "kl_div": (lambda x, y: x * mp.log(x / y) - x + y, [(1e6, 1e6 + 1), (1e-9, 2.5), (30.0, 1e-9)]),
    "pseudo_huber": (lambda d, r: d * (mp.hypot(d, r) - d), [(1.0, 1e-6), (0.5, -3.0), (1e-3, 1e25)]),
    "boxcox": (boxcox(mp.log), grid([1e-6, 1 + 2**-20, 40.0], [-2.0, 1e-12, 0.01, 3.0])),
    "boxcox1p": (boxcox(mp.log1p), grid([1e-12, -0.5, 40.0], [-2.0, 1e-12, 3.0])),
    "inv_boxcox": (lambda y, p: mp.exp(mp.log1p(p * y) / p), grid([1e-9, -30.0, 5.0], [1e-12, -0.01, 0.03])),
    "inv_boxcox1p": (lambda y, p: mp.expm1(mp.log1p(p * y) / p), grid([1e-9, 5.0], [1e-12, 2.0])),
    "lambertw": (mp.lambertw, [0.0, -0.36, *WIDE, *COMPLEX]),
    "ellipk": (mp.ellipk, [*UNIT[1:], 0.0, -50.0]),
    "ellipe": (mp.ellipe, [*UNIT[1:], 0.0, -50.0]),
    "hyp1f1": (mp.hyp1f1, grid([0.5], [2.5], [-60.0, 1e-9, 60.0]), [2]),
    "j0": (mp.j0, [*SIZES[1:], 700.0]),
    "j1": (mp.j1, [*BOTH, 0.0, 0.029, 700.0]),
    "y0": (of_order(mp.bessely, 0), [*SIZES, 700.0]),
    "y1": (of_order(mp.bessely, 1), [*SIZES, 700.0]),
    "i0": (of_order(mp.besseli, 0), [*SIZES[1:], -3.0, 700.0]),
    "i1": (of_order(mp.besseli, 1), [*BOTH, 0.0, 700.0]),
    "k0": (of_order(mp.besselk, 0), [1e-20, 0.4, 700.0]),
    "k1": (of_order(mp.besselk, 1), [1e-8, 0.4, 700.0]),
    "i0e": (scaled(of_order(mp.besseli, 0), -1), [*WIDE, -3.0, -5e3]),
    "i1e": (scaled(of_order(mp.besseli, 1), -1), [*WIDE, -3.0, -7e3]),
    "k0e": (scaled(of_order(mp.besselk, 0), 1), [1e-8, 0.4, *WIDE[6:]]),
    "k1e": (scaled(of_order(mp.besselk, 1), 1), [1e-8, 0.4, *WIDE[6:]]),
    "jv": (mp.besselj, [*ORDERS, (0.0, 2.0), (-1.5, 2.0), (300.0, 350.0)]),
    "yv": (mp.bessely, [*ORDERS[:4], *ORDERS[8:12], (1.0, 0.7), (-1.5, 2.0)]),
    "iv": (mp.besseli, [*ORDERS, (0.0, 2.0), (-1.5, 2.0)]),
    "kv": (mp.besselk, [*ORDERS[:3], *ORDERS[8:11], (1.0, 0.7), (20.5, 0.01), (2.5, 600.0)]),
    "ive": (scaled(mp.besseli, -1), grid([0.5, 30.0], [0.01, 50.0, 1e4, 1e6]), [1]),
    "kve": (scaled(mp.besselk, 1), grid([1.5, 30.5], [0.5, 1e4, 1e6]), [1]),
    "gammainc": (shifted_tail(lower_gamma, upper_gamma, lambda a, x: x < a), GAMMA),
    "gammaincinv": (inverse(lower_gamma, "gammaincinv"), grid([0.5, 30.0], [1e-10, 0.7])),
    "betainc": (
        shifted_tail(lower_beta, lambda a, b, x: lower_beta(b, a, 1 - x), lambda a, b, x: x < a / (a + b)),
        BETA,
    ),
    "betaincinv": (inverse(lower_beta, "betaincinv"), [(2.0, 5.0, 1e-10), (0.5, 3.0, 0.6)]),
    "stdtr": (student, grid([0.3, 4.0, 200.0], [-1e6, -7.0, 1e-9, 1e-4, 0.8, 20.0])),
}


def fits(point, dtype):
    limits = np.finfo(dtype)
    return all(x == 0 or float(limits.tiny) < abs(x) < float(limits.max) for x in point)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 2e-10), (np.float32, 5e-5)])
@pytest.mark.parametrize("name", CASES)
def test_slopes_match_mpmath(name, dtype, tolerance):
    exact, points, *places = CASES[name]
    found = []
    for point in points:
        point = point if isinstance(point, tuple) else (point,)
        if fits(point, dtype):
            point = [np.result_type(dtype, x).type(x) for x in point]
            chosen = places[0] if places else range(len(point))
            found += misses(getattr(special, name), exact, point, chosen, tolerance, digits=75)
    assert not found, "\n".join(found)
