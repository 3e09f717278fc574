"""Polynomials, and what else the vector forms of transcendental functions are made of."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from tape.backends.native.emit.ir import Operand, Register

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254")
PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944592")


class _Format(NamedTuple):
    scalar: type[np.float32] | type[np.float64]
    integer: str
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int
    arctan_terms: int
    erf_terms: int
    sin_terms: int
    fitted_terms: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, and leaves that in the low bits."""
        return 1.5 * 2.0**self.fraction_bits

    def pieces(self, number: Fraction, count: int) -> list[float]:
        """Floats whose sum is ever closer to ``number``."""
        result: list[float] = []
        for _ in range(count):
            result.append(float(self.scalar(float(number - sum(map(Fraction, result))))))
        return result


FORMATS = {
    "float": _Format(np.float32, "i32", 23, 127, 5, 3, 5, 8, 6, 11),
    "double": _Format(np.float64, "i64", 52, 1023, 10, 7, 11, 14, 10, 24),
}


def fma(a: Register, b: Operand, c: Operand) -> Register:
    """a * b + c, rounded once."""
    return a.intrinsic("fma", b, c)


def polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """Horner's rule on pairs of terms, which halves the chain of dependent instructions."""
    pairs = [coefficients[i : i + 2] for i in range(0, len(coefficients), 2)]
    square = x * x
    result, *lower = [fma(x, pair[1], pair[0]) if pair[1:] else x.like(pair[0]) for pair in reversed(pairs)]
    for term in lower:
        result = fma(result, square, term)
    return result


def fit(function: Callable[[Any], Any], terms: int) -> list[float]:
    """The coefficients of Chebyshev's approximation between -1 and 1."""
    count = 1000  # Far more nodes than terms, so that the rounding errors of the samples average out.
    angles = np.pi * (np.arange(count) + 0.5) / count
    samples = function(np.cos(angles))
    weights = (
        (np.cos(np.outer(np.arange(terms), angles)) * (samples - samples.mean())).sum(axis=1) * 2 / count
    )
    weights[0] = weights[0] / 2 + samples.mean()
    return [float(weight) for weight in chebyshev.cheb2poly(weights)]


@cache
def economised(coefficient: Callable[[int], float], terms: int, radius: float, power: int = 1) -> list[float]:
    """A few coefficients that do the work of a whole series in ``t ** power``, for t within ``radius``."""
    series = [coefficient(k) for k in reversed(range(3 * terms))]
    fitted = fit(lambda u: np.polyval(series, (u * radius) ** power), terms * power)
    return [weight / radius**k for k, weight in enumerate(fitted)][::power]
