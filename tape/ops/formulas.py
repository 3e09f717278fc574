"""Small compositions of ops that functions and rules share."""

import math
from collections.abc import Sequence

import numpy as np

from tape.ops.indexing import getitem
from tape.tensors import Array

NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)


def conjugate(x: Array) -> Array:
    """The complex conjugate. A real array, or ``None``, is returned as it is."""
    return np.conjugate(x) if x is not None and x.dtype.kind == "c" else x


def squared_magnitude(x: Array) -> Array:
    """``abs(x) ** 2``, smooth at zero."""
    return np.square(x.real) + np.square(x.imag) if x.dtype.kind == "c" else np.square(x)


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """The polynomial whose coefficients start with the constant one."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def gaussian(x: Array, rate: float) -> Array:
    return np.exp(rate * np.square(x))


def part(x: Array, axis: int, *bounds: int | None) -> Array:
    """A slice along one axis, for reading: no write reaches ``x`` through it."""
    return getitem(x, index=(*[slice(None)] * axis, slice(*bounds)))
