"""Rules of elementwise ops."""

import cmath
import math
from typing import Any

import numpy as np

from tape import ops
from tape.gradients.partials import Masked, Negated, cast
from tape.gradients.rules import define
from tape.tensors import Array

_LN2, _LN10 = math.log(2), math.log(10)

_op: Any
for _op in (np.positive, np.nextafter, ops.identity, ops.copy, ops.astype, ops.real):
    define(_op, lambda g: g)
for _op in (np.deg2rad, np.radians):
    define(_op, lambda g: g * (math.pi / 180))
for _op in (np.rad2deg, np.degrees):
    define(_op, lambda g: g * (180 / math.pi))
define(ops.imag, lambda g: g * -1j)
define(ops.complex, lambda g: g, lambda g: g * 1j)
define(np.conjugate, lambda g: np.conjugate(g))

define(np.negative, lambda g: Negated(g))
define(np.add, lambda g: g, lambda g: g)
define(np.subtract, lambda g: g, lambda g: Negated(g))
define(np.multiply, lambda g, y: g * y, lambda g, x: g * x)
define(np.divide, lambda g, y: g / y, lambda g, y, out: Negated(g * (out / y)))
define(np.remainder, lambda g: g, lambda g, x, y: -g * (x // y))
define(np.fmod, lambda g: g, lambda g, x, y, out: g * np.rint((out - x) / y))
define(np.ldexp, lambda g, y: np.ldexp(g, y))
define(np.reciprocal, lambda g, out: Negated(g * out * out))
define(np.square, lambda g, x: (g + g) * x)
define(np.sqrt, lambda g, out: 0.5 * g / out)
define(np.cbrt, lambda g, out: g / (3 * out * out))

define(np.exp, lambda g, out: g * out)
define(np.exp2, lambda g, out: g * _LN2 * out)
define(np.expm1, lambda g, x: g * np.exp(x))
define(np.log, lambda g, x: g / x)
define(np.log2, lambda g, x: g / _LN2 / x)
define(np.log10, lambda g, x: g / _LN10 / x)
define(np.log1p, lambda g, x: g / (1 + x))


def _sech_squared(x: Array) -> Array:
    if x.dtype.kind != "c":
        return ops.tanh_slope(x)
    decay = np.exp(-2 * ops.where(ops.real(x) < 0, -x, x))  # the reciprocal of a cosh that overflows is NaN
    return 4 * decay / np.square(1 + decay)


def _one_minus_square(x: Array) -> Array:
    """The factors keep the digits near 1, but their own derivative cancels near 0."""
    return ops.where(abs(x) < 0.5, 1 - np.square(x), (1 - x) * (1 + x))


def _arcsin(g: Array, x: Array) -> Array:
    return g / (np.sqrt(1 - x) * np.sqrt(1 + x) if x.dtype.kind == "c" else np.sqrt(_one_minus_square(x)))


def _arcsinh(g: Array, x: Array) -> Array:
    if x.dtype.kind == "c":
        return _arcsin(g, x * 1j)
    size = abs(x)  # long before the square overflows, the 1 is lost to rounding
    return g / ops.where(size > (1e9 if x.dtype.itemsize > 2 else 200), size, np.sqrt(1 + np.square(x)))


def _arctanh(g: Array, x: Array) -> Array:
    return g / (1 - x) / (1 + x) if x.dtype.kind == "c" else g / _one_minus_square(x)


# For complex values, three rules are those of a relative, turned a quarter: the real formulas cancel there.
define(np.sin, lambda g, x: g * np.cos(x))
define(np.cos, lambda g, x: Negated(g * np.sin(x)))
define(np.tan, lambda g, x, out: g * (_sech_squared(x * 1j) if x.dtype.kind == "c" else 1 + np.square(out)))
define(np.arcsin, _arcsin)
define(np.arccos, lambda g, x: Negated(_arcsin(g, x)))
define(np.arctan, lambda g, x: _arctanh(g, x * 1j) if x.dtype.kind == "c" else g / (1 + np.square(x)))
define(np.sinh, lambda g, x: g * np.cosh(x))
define(np.cosh, lambda g, x: g * np.sinh(x))
define(np.tanh, lambda g, x: g * _sech_squared(x))
define(ops.tanh_slope, lambda g, x, out: -2 * g * out * np.tanh(x))
define(np.arcsinh, _arcsinh)
define(np.arccosh, lambda g, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)))
define(np.arctanh, _arctanh)


def _off_origin(radius: Array) -> Array:
    return ops.patch(radius == 0, np.inf, radius)


def _cosine(side: Array, radius: Array) -> Array:
    """``side / radius``, which is a sign where the side is infinite."""
    return ops.patch(np.isinf(side), np.sign(side), side / radius)


def _absolute(g: Array, x: Array) -> Array:
    if x.dtype.kind != "c":
        return g * np.sign(x)
    radius = _off_origin(abs(x))
    return g * ops.complex(_cosine(ops.real(x), radius), -_cosine(ops.imag(x), radius))


def _turn(side: Array, other: Array) -> Array:
    """``side / (side**2 + other**2)``, scaled so that the squares neither overflow nor underflow."""
    scale = _off_origin(ops.stop_gradient(np.maximum(abs(side), abs(other))))
    own = _cosine(side, scale)
    return own / _off_origin(np.square(own) + np.square(_cosine(other, scale))) / scale


define(
    np.hypot,
    lambda g, x, out: g * _cosine(x, _off_origin(out)),
    lambda g, y, out: g * _cosine(y, _off_origin(out)),
)
define(np.arctan2, lambda g, x, y: g * _turn(y, x), lambda g, x, y: -g * _turn(x, y))
define(np.absolute, _absolute)
define(np.fabs, lambda g, x: g * np.sign(x))
define(np.copysign, lambda g, x, out: g * (np.sign(x) * np.sign(out)))
define(ops.nan_to_num, lambda g, x: g * np.isfinite(x))  # a product, which keeps a NaN: nothing is discarded
define(np.heaviside, None, lambda g, x: Masked(g, np.equal(x, 0)))


def _power_by_base(g: Array, x: Array, y: Array) -> Array:
    if type(y) in (int, float, complex, bool):
        if cmath.isfinite(y):
            return None if y == 0 else g * y * (x if y == 2 else np.square(x) if y == 3 else x ** (y - 1))
        y = x.dtype.type(y)
    y = cast(y, np.promote_types(x.dtype, y.dtype))
    # At 0**0 the factor y makes the result 0, so long as the power is finite.
    power = x ** ops.patch((y == 0) & (x == 0), 1, y - 1)
    return g * ops.patch(np.isinf(y) & (power == 0), 0, y) * power


def _power_by_exponent(g: Array, x: Array, out: Array) -> Array:
    x = cast(x, out.dtype) if hasattr(x, "dtype") else out.dtype.type(x)
    # As x goes to 0 or to infinity, a power that vanishes does so faster than the logarithm grows.
    return g * out * np.log(ops.patch((x == 0) | (np.isinf(x) & (out == 0)), 1, x))


def _share(x: Array, y: Array, exp: np.ufunc) -> Array:
    """``exp(x) / (exp(x) + exp(y))``. It avoids the output, which rounds away the gap of large inputs."""
    gap = ops.patch(np.isinf(x) & (x == y), 0, x - y)
    own = exp(np.minimum(gap, 0))
    return own / (own + exp(np.minimum(-gap, 0)))


define(np.power, _power_by_base, _power_by_exponent)
define(np.float_power, lambda g, x, y, out: _power_by_base(g, cast(x, out.dtype), y), _power_by_exponent)
define(np.logaddexp, lambda g, x, y: g * _share(x, y, np.exp), lambda g, x, y: g * _share(y, x, np.exp))
define(np.logaddexp2, lambda g, x, y: g * _share(x, y, np.exp2), lambda g, x, y: g * _share(y, x, np.exp2))


def _chosen(g: Array, wins: Array, tie: Array) -> Masked:
    return Masked(ops.patch(tie, 0.5 * g, g), wins)


def _unless_below(g: Array, x: Array, y: Array) -> Masked:
    return _chosen(g, np.logical_not(x < y), x == y)


define(np.maximum, lambda g, x, y: _unless_below(g, x, y), lambda g, x, y: _unless_below(g, y, x))
define(np.minimum, lambda g, x, y: _unless_below(g, y, x), lambda g, x, y: _unless_below(g, x, y))
for _op in (np.fmax, np.fmin):
    define(
        _op,
        lambda g, x, y, out: _chosen(g, x == out, x == y),
        lambda g, x, y, out: _chosen(g, y == out, x == y),
    )
define(
    ops.where,
    None,
    lambda g, condition: Masked(g, condition),
    lambda g, condition: Masked(g, np.logical_not(condition)),
)
