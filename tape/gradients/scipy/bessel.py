"""Rules of Bessel functions. By the order there is no closed form, so those are finite differences."""

from typing import Any

import numpy as np
from scipy import special as sp

from tape.errors import NoGradientError
from tape.gradients.rules import Formula, define
from tape.gradients.scipy.tools import by_differences, double, fast, in_double, no_gradient, unless
from tape.ops.formulas import polynomial
from tape.ops.special import SPHERICAL, spherical_slope
from tape.tensors import Array


def _first_over_x(x: Array, value: Array, sign: int, scale: Any = 1) -> Array:
    """``j1(x) / x`` or ``i1(x) / x``, smooth through zero, given the function's ``value``."""
    series = polynomial(x * x, (1 / 2, sign / 16, 1 / 384, sign / 18432))
    return np.where(abs(x) < 0.03, scale * series, value / x)


def _unless_far(slope: Array, value: Array, v: Any, x: Array, sign: Any) -> Array:
    """The ``slope`` of a scaled I (``sign`` is that of x) or K (-1), or a series where that cancels."""
    m = 4 * v * v - 1
    series = lambda: value * polynomial(1 / x, (0, -0.5, sign * m / 8, m / 8, -sign * m * (m - 24) / 128))
    return unless(abs(np.real(x)) > 3000 * (1 + abs(v)), series, slope)


def _i0e_slope(x: Array, out: Array) -> Array:
    x = double(x)
    value, sign = out if out.dtype == x.dtype else fast(sp.i0e)(x), np.sign(x)
    return _unless_far(fast(sp.i1e)(x) - sign * value, value, 0, x, sign)


@in_double
def _i1e_slope(x: Array) -> Array:
    value, sign = sp.i1e(x), np.sign(x)
    return _unless_far(
        sp.i0e(x) - _first_over_x(x, value, 1, np.exp(-abs(x))) - sign * value, value, 1, x, sign
    )


@in_double
def _scaled_k_slope(x: Array, v: Array) -> Array:
    k0, k1 = sp.k0e(x), sp.k1e(x)
    return _unless_far(np.where(v == 0, k0 - k1, k1 - k0 - k1 / x), np.where(v == 0, k0, k1), v, x, -1)


define(sp.j0, lambda g, x: -g * sp.j1(x))
define(sp.y0, lambda g, x: -g * sp.y1(x))
define(sp.i0, lambda g, x: g * sp.i1(x))
define(sp.k0, lambda g, x: -g * sp.k1(x))
define(sp.j1, lambda g, x, out: g * (sp.j0(x) - _first_over_x(x, out, -1)))
define(sp.y1, lambda g, x, out: g * (sp.y0(x) - out / x))
define(sp.i1, lambda g, x, out: g * (sp.i0(x) - _first_over_x(x, out, 1)))
define(sp.k1, lambda g, x, out: -g * (sp.k0(x) + out / x))
define(sp.i0e, lambda g, x, out: g * _i0e_slope(x, out))
define(sp.i1e, lambda g, x: g * _i1e_slope(x))
define(sp.k0e, lambda g, x: g * _scaled_k_slope(x, 0))
define(sp.k1e, lambda g, x: g * _scaled_k_slope(x, 1))


def _by_order(f: np.ufunc) -> Formula:
    @in_double
    def slope(v: Array, x: Array) -> Array:
        rate = 3 + np.log1p(2 * (1 + abs(v)) / (abs(x) + (x == 0)))
        return by_differences(lambda v: fast(f)(v, x), v, rate)

    return lambda g, v, x: g * slope(v, x)


def _from_neighbours(f: np.ufunc, below: float, above: float, own: complex = 0) -> Formula:
    """The slope of ``f`` as a sum of the orders next to it, and of itself if it is scaled."""

    @in_double
    def slope(v: Array, x: Array) -> Array:
        total = below * fast(f)(v - 1, x) + above * fast(f)(v + 1, x)
        return total + f(v, x) * own if own else total

    return slope


def _real(x: Array, name: str) -> Array:
    if x.dtype.kind == "c":
        raise NoGradientError(
            f"scipy.special.{name} is not analytic in a complex argument. Scale {name[:-1]} yourself instead."
        )
    return double(x)


def _ive_slope(v: Array, x: Array) -> Array:
    v, x = double(v), _real(x, "ive")
    value, sign = sp.ive(v, x), np.sign(x)
    return _unless_far(0.5 * (sp.ive(v - 1, x) + sp.ive(v + 1, x)) - sign * value, value, v, x, sign)


@in_double
def _kve_slope(v: Array, x: Array) -> Array:
    value = sp.kve(v, x)
    return _unless_far(value - 0.5 * (sp.kve(v - 1, x) + sp.kve(v + 1, x)), value, v, x, -1)


def _define(f: np.ufunc, slope: Formula) -> None:
    define(f, _by_order(f), lambda g, v, x: g * slope(v, x))


_jv_slope, _yv_slope = _from_neighbours(sp.jv, 0.5, -0.5), _from_neighbours(sp.yv, 0.5, -0.5)
_kv_slope = _from_neighbours(sp.kv, -0.5, -0.5)
_define(sp.jv, _jv_slope)
_define(sp.yv, _yv_slope)
_define(sp.iv, _from_neighbours(sp.iv, 0.5, 0.5))
_define(sp.kv, _kv_slope)
_define(sp.jve, lambda v, x: _jv_slope(v, _real(x, "jve")))
_define(sp.yve, lambda v, x: _yv_slope(v, _real(x, "yve")))
_define(sp.ive, _ive_slope)
_define(sp.kve, _kve_slope)
for _hankel, _turn in ((sp.hankel1, 0), (sp.hankel2, 0), (sp.hankel1e, -1j), (sp.hankel2e, 1j)):
    _define(_hankel, _from_neighbours(_hankel, 0.5, -0.5, _turn))
define(sp.yn, no_gradient("yn", "its integer order (yv has one)"), lambda g, v, x: g * _yv_slope(v // 1, x))
define(sp.kn, no_gradient("kn", "its integer order (kv has one)"), lambda g, v, x: g * _kv_slope(v // 1, x))


def _by_x(kind: str) -> Formula:
    return lambda g, v, x: g * spherical_slope(kind, v, x)


for _kind, _op in SPHERICAL.items():
    define(_op, no_gradient(_op.op_type, "its integer order"), _by_x(_kind))
