"""The formulas of continuous distributions. Each tail is computed from its own side, in logs."""

import math
from typing import Any

import numpy as np
from scipy import special as sp

from tape.ops import tails
from tape.ops.tails import log_betainc, log_gammainc, odds_as_probabilities
from tape.scipy.stats._distribution import Family
from tape.tensors import Array

_LOG_2 = math.log(2)
_LOG_ROOT_2PI = math.log(2 * math.pi) / 2


def log_complement(log: Array) -> Array:
    """``log(1 - p)`` from ``log(p)``."""
    return np.where(log > -_LOG_2, np.log(-np.expm1(log)), np.log1p(-np.exp(log)))


def _log_failure(log_hazard: Array) -> Array:
    """``log(1 - exp(-h))`` from ``log(h)``, where ``h`` may underflow or overflow."""
    h = np.exp(log_hazard)
    return np.where(log_hazard < -20, log_hazard - h / 2, np.where(log_hazard > 7, 0, log_complement(-h)))


class Symmetric(Family):
    def logsf(self, z: Array, *shapes: Array) -> Array:
        return self.formula("logcdf")(-z, *shapes)

    def sf(self, z: Array, *shapes: Array) -> Array:
        return self.formula("cdf")(-z, *shapes)

    def isf(self, q: Array, *shapes: Array) -> Array:
        return -self.formula("ppf")(q, *shapes)


class Positive(Family):
    def support(self, *shapes: Array) -> tuple[Any, Any]:
        return 0.0, np.inf


class Normal(Symmetric):
    cdf, logcdf, ppf = sp.ndtr, sp.log_ndtr, sp.ndtri

    def logpdf(self, z: Array) -> Array:
        return -0.5 * np.square(z) - _LOG_ROOT_2PI


class Logistic(Symmetric):
    cdf, logcdf, ppf = sp.expit, sp.log_expit, sp.logit

    def logpdf(self, z: Array) -> Array:
        return np.where(abs(z) > 100, -abs(z), -2 * np.log(2 * np.cosh(z / 2)))


class Laplace(Symmetric):
    def logpdf(self, z: Array) -> Array:
        return -abs(z) - _LOG_2

    def logcdf(self, z: Array) -> Array:
        return np.where(z < 0, z - _LOG_2, np.log1p(-0.5 * np.exp(-z)))

    def ppf(self, q: Array) -> Array:
        return np.where(q < 0.5, np.log(2 * q), -np.log(2 * (1 - q)))


class Cauchy(Symmetric):
    def logpdf(self, z: Array) -> Array:
        return -2 * np.log(np.hypot(1, z)) - math.log(math.pi)

    def cdf(self, z: Array) -> Array:
        return np.arctan2(1, -z) / math.pi

    def logcdf(self, z: Array) -> Array:
        near = tails.log_of(self.cdf(z), self.cdf(-z))
        return np.where(z < -1e100, -np.log(-math.pi * z), near)  # there the density underflows

    def ppf(self, q: Array) -> Array:
        nearer = np.where(q < 0.5, q, q - 1)
        return np.where(abs(nearer) < 0.25, -1 / np.tan(math.pi * nearer), np.tan(math.pi * (q - 0.5)))


class StudentT(Symmetric):
    def logpdf(self, z: Array, df: Array) -> Array:
        return tails.t_log_density(df, z)

    def cdf(self, z: Array, df: Array) -> Array:
        return sp.stdtr(df, z)

    def logcdf(self, z: Array, df: Array) -> Array:
        df = np.minimum(df, 1e100)
        beyond = sp.stdtr(df, np.where(z < 0, z, -z))
        far = log_betainc(df / 2, 0.5, *tails.t_as_beta(df, z)) - _LOG_2
        far = np.where(z < -1e50, self.logpdf(z, df) + np.log(-z / df), far)  # the tail is a power law
        return np.where(z < 0, np.where(beyond < 1e-100, far, np.log(beyond)), np.log1p(-beyond))

    def ppf(self, q: Array, df: Array) -> Array:
        return sp.stdtrit(df, q)


class Uniform(Family):
    def support(self, *shapes: Array) -> tuple[Any, Any]:
        return 0.0, 1.0

    def logpdf(self, z: Array) -> Array:
        return np.where(np.isnan(z), np.nan, 0.0)

    def logcdf(self, z: Array) -> Array:
        return np.log(z)

    def logsf(self, z: Array) -> Array:
        return np.log1p(-z)

    def cdf(self, z: Array) -> Array:
        return z

    def sf(self, z: Array) -> Array:
        return 1 - z

    ppf, isf = cdf, sf


class ByHazard(Positive):
    """A distribution whose survival function is ``exp(-hazard)``."""

    def logsf(self, z: Array, *shapes: Array) -> Array:
        return -self.formula("hazard")(z, *shapes)

    def logcdf(self, z: Array, *shapes: Array) -> Array:
        return log_complement(self.logsf(z, *shapes))

    def ppf(self, q: Array, *shapes: Array) -> Array:
        return self.formula("at_hazard")(-np.log1p(-q), *shapes)

    def isf(self, q: Array, *shapes: Array) -> Array:
        return self.formula("at_hazard")(-np.log(q), *shapes)


class Exponential(ByHazard):
    hazard = at_hazard = np.positive
    logpdf = np.negative


class Weibull(ByHazard):
    hazard = np.power

    def logpdf(self, z: Array, c: Array) -> Array:
        return np.log(c) + sp.xlogy(c - 1, z) - z**c

    def logcdf(self, z: Array, *shapes: Array) -> Array:
        return _log_failure(shapes[0] * np.log(z))

    def at_hazard(self, h: Array, c: Array) -> Array:
        return h ** (1 / c)


class Rayleigh(ByHazard):
    def logpdf(self, z: Array) -> Array:
        return np.log(z) - self.hazard(z)

    def hazard(self, z: Array) -> Array:
        return 0.5 * np.square(z)

    def logcdf(self, z: Array, *shapes: Array) -> Array:
        return _log_failure(2 * np.log(z) - _LOG_2)

    def at_hazard(self, h: Array) -> Array:
        return np.sqrt(2 * h)


class Pareto(ByHazard):
    def support(self, *shapes: Array) -> tuple[Any, Any]:
        return 1.0, np.inf

    def logpdf(self, z: Array, b: Array) -> Array:
        return np.log(b) - (b + 1) * np.log(z)

    def hazard(self, z: Array, b: Array) -> Array:
        return b * np.log(z)

    def at_hazard(self, h: Array, b: Array) -> Array:
        return np.exp(h / b)


class LeftGumbel(ByHazard):
    hazard, at_hazard = np.exp, np.log
    support = Family.support

    def logpdf(self, z: Array) -> Array:
        return z - np.exp(z)

    def logcdf(self, z: Array, *shapes: Array) -> Array:
        return _log_failure(z)


class RightGumbel(Family):
    left = LeftGumbel()

    def logpdf(self, z: Array) -> Array:
        return self.left.logpdf(-z)

    def logcdf(self, z: Array) -> Array:
        return self.left.logsf(-z)

    def logsf(self, z: Array) -> Array:
        return self.left.logcdf(-z)

    def ppf(self, q: Array) -> Array:
        return -self.left.isf(q)

    def isf(self, q: Array) -> Array:
        return -self.left.ppf(q)


class LogNormal(Positive):
    includes_ends = False

    def logpdf(self, z: Array, s: Array) -> Array:
        log = np.log(z)
        return -0.5 * np.square(log / s) - log - (np.log(s) + _LOG_ROOT_2PI)

    def logcdf(self, z: Array, s: Array) -> Array:
        return sp.log_ndtr(np.log(z) / s)

    def logsf(self, z: Array, s: Array) -> Array:
        return sp.log_ndtr(-np.log(z) / s)

    def ppf(self, q: Array, s: Array) -> Array:
        return np.exp(s * sp.ndtri(q))

    def isf(self, q: Array, s: Array) -> Array:
        return np.exp(-s * sp.ndtri(q))


class HalfNormal(Positive):
    def logpdf(self, z: Array) -> Array:
        return _LOG_2 - _LOG_ROOT_2PI - 0.5 * np.square(z)

    def logcdf(self, z: Array) -> Array:
        return tails.log_of(sp.erf(z / math.sqrt(2)), sp.erfc(z / math.sqrt(2)))

    def logsf(self, z: Array) -> Array:
        return np.where(z < 1, np.log1p(-sp.erf(z / math.sqrt(2))), _LOG_2 + sp.log_ndtr(-z))

    def ppf(self, q: Array) -> Array:
        return math.sqrt(2) * sp.erfinv(q)

    def isf(self, q: Array) -> Array:
        return math.sqrt(2) * sp.erfcinv(q)


def _log_normal_mass(low: Array, high: Array) -> Array:
    """The log-probability of an interval, taken in the left tail, where ``log_ndtr`` is exact."""
    flipped = low > 0
    low, high = np.where(flipped, -high, low), np.where(flipped, -low, high)
    most = np.where(high == np.inf, 0, sp.log_ndtr(high))
    return most + np.where(low == -np.inf, 0, log_complement(sp.log_ndtr(low) - most))


class TruncatedNormal(Family):
    def support(self, *shapes: Array) -> tuple[Any, Any]:
        return shapes[0], shapes[1]

    def admits(self, *shapes: Array) -> Array:
        return shapes[0] < shapes[1]

    def logpdf(self, z: Array, a: Array, b: Array) -> Array:
        return -0.5 * np.square(z) - (_LOG_ROOT_2PI + _log_normal_mass(a, b))

    def logcdf(self, z: Array, a: Array, b: Array) -> Array:
        return sp.log_expit(_log_normal_mass(a, z) - _log_normal_mass(z, b))

    def logsf(self, z: Array, a: Array, b: Array) -> Array:
        return self.logcdf(-z, -b, -a)


class Gamma(Positive):
    def logpdf(self, z: Array, a: Array) -> Array:
        return tails.gamma_log_density(a, z)

    def cdf(self, z: Array, a: Array) -> Array:
        return sp.gammainc(a, z)

    def sf(self, z: Array, a: Array) -> Array:
        return sp.gammaincc(a, z)

    def logcdf(self, z: Array, a: Array) -> Array:
        return log_gammainc(a, z, upper=False)

    def logsf(self, z: Array, a: Array) -> Array:
        return log_gammainc(a, z, upper=True)

    def ppf(self, q: Array, a: Array) -> Array:
        return sp.gammaincinv(a, q)

    def isf(self, q: Array, a: Array) -> Array:
        return sp.gammainccinv(a, q)


class ChiSquared(Gamma):
    def formula(self, name: str) -> Any:
        gamma = super().formula(name)
        if name in ("ppf", "isf"):
            return lambda q, df: 2 * gamma(q, df / 2)
        if name == "logpdf":
            return lambda z, df: gamma(z / 2, df / 2) - _LOG_2
        return lambda z, df: gamma(z / 2, df / 2)


class InverseGamma(Gamma):
    includes_ends = False

    def formula(self, name: str) -> Any:
        opposite = {
            "cdf": "sf",
            "sf": "cdf",
            "logcdf": "logsf",
            "logsf": "logcdf",
            "ppf": "isf",
            "isf": "ppf",
        }
        if name == "logpdf":
            return lambda z, a: -(a + 1) * np.log(z) - 1 / z - sp.gammaln(a)
        gamma = super().formula(opposite[name])
        return (lambda q, a: 1 / gamma(q, a)) if name in ("ppf", "isf") else lambda z, a: gamma(1 / z, a)


class Beta(Family):
    support = Uniform.support

    def logpdf(self, z: Array, a: Array, b: Array) -> Array:
        return sp.xlogy(a - 1, z) + sp.xlog1py(b - 1, -z) - sp.betaln(a, b)

    def cdf(self, z: Array, a: Array, b: Array) -> Array:
        return sp.betainc(a, b, z)

    def sf(self, z: Array, a: Array, b: Array) -> Array:
        return sp.betaincc(a, b, z)

    def logcdf(self, z: Array, a: Array, b: Array) -> Array:
        return log_betainc(a, b, z, 1 - z)

    def logsf(self, z: Array, a: Array, b: Array) -> Array:
        return log_betainc(b, a, 1 - z, z)

    def ppf(self, q: Array, a: Array, b: Array) -> Array:
        return sp.betaincinv(a, b, q)

    def isf(self, q: Array, a: Array, b: Array) -> Array:
        return sp.betainccinv(a, b, q)


class F(Positive):
    def logpdf(self, z: Array, m: Array, n: Array) -> Array:
        constant = m / 2 * np.log(m / n) - sp.betaln(m / 2, n / 2)
        return constant + sp.xlogy(m / 2 - 1, z) - (m + n) / 2 * np.log1p(z * (m / n))

    def logcdf(self, z: Array, m: Array, n: Array) -> Array:
        return log_betainc(m / 2, n / 2, *odds_as_probabilities(z * (m / n)))

    def logsf(self, z: Array, m: Array, n: Array) -> Array:
        return log_betainc(n / 2, m / 2, *odds_as_probabilities(z * (m / n))[::-1])

    def ppf(self, q: Array, m: Array, n: Array) -> Array:
        return n / m * sp.betaincinv(m / 2, n / 2, q) / sp.betainccinv(n / 2, m / 2, q)

    def isf(self, q: Array, m: Array, n: Array) -> Array:
        return 1 / self.ppf(q, n, m)
