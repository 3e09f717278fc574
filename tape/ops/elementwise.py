"""Ops that act on each element alone."""

import operator
from typing import Any

import numpy as np

from tape.backends import cores, eager_kernels, numpy_kernels
from tape.dispatch import Family, Op

UFUNCS: dict[np.ufunc, Op] = {}
"""The op of each ufunc that is a primitive."""


def ufunc_op(ufunc: np.ufunc, inputs: str | None = None, **traits: Any) -> Op:
    """Declare the op of an elementwise ufunc. Its rules call the inputs x, y and z unless told otherwise."""
    names = inputs or " ".join("xyz"[: ufunc.nin])
    UFUNCS[ufunc] = Op(ufunc.__name__, ufunc, Family.ELEMENTWISE, names, **traits)
    return UFUNCS[ufunc]


def _declare(names: str, **traits: Any) -> None:
    for name in names.split():
        ufunc_op(getattr(np, name), **traits)


_declare("add subtract negative positive conjugate deg2rad radians rad2deg degrees", linear=True)
_declare("multiply divide reciprocal square sqrt cbrt power float_power hypot remainder fmod")
_declare("absolute fabs copysign maximum minimum fmax fmin heaviside ldexp nextafter")
_declare("exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2")
_declare("sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh")
_declare("sign floor ceil trunc rint floor_divide spacing", constant=True)  # complex signs are composed
_declare("equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit", constant=True)
_declare("logical_and logical_or logical_xor logical_not gcd lcm", constant=True)
_declare("bitwise_and bitwise_or bitwise_xor bitwise_count invert left_shift right_shift", constant=True)

# On NumPy scalars an operator takes a tenth of the time of its ufunc.
UFUNCS[np.add].eager = operator.add
UFUNCS[np.subtract].eager = operator.sub
UFUNCS[np.multiply].eager = operator.mul
UFUNCS[np.divide].eager = operator.truediv
UFUNCS[np.negative].eager = operator.neg
UFUNCS[np.sin].eager, UFUNCS[np.cos].eager = map(cores.shared_in_double, (np.sin, np.cos))
UFUNCS[np.hypot].eager = eager_kernels.hypot
UFUNCS[np.logaddexp].eager = eager_kernels.logaddexp

where = Op("where", numpy_kernels.where, Family.ELEMENTWISE, "condition x y", linear=True)
# `where` for the rare points at which a formula fails. With none, it passes y on. x has no larger shape.
patch = Op("where", where.kernel, Family.ELEMENTWISE, "condition x y", linear=True)
patch.eager = patch.plain = eager_kernels.patch
astype = Op("astype", numpy_kernels.astype, Family.ELEMENTWISE, linear=True)
real = Op("real", np.real, Family.ELEMENTWISE, linear=True)
imag = Op("imag", np.imag, Family.ELEMENTWISE, linear=True)
identity = Op("identity", lambda x: x, Family.ELEMENTWISE, linear=True)
stop_gradient = Op("stop_gradient", lambda x: x, Family.ELEMENTWISE, constant=True)
# tanh's derivative. The usual 1 - tanh(x)**2 has lost every digit by x = 19.
tanh_slope = Op("tanh_slope", numpy_kernels.tanh_slope, Family.ELEMENTWISE)
nan_to_num = Op("nan_to_num", np.nan_to_num, Family.ELEMENTWISE)
nan_to_num.formula = lambda x, **zeros: where(np.isfinite(x), x, 0)  # the replacements are always zero
frexp = Op("frexp", lambda x: np.frexp(x), Family.ELEMENTWISE, constant=True)


def _complex(x: Any, y: Any) -> Any:
    result = np.empty(np.broadcast(x, y).shape, np.result_type(x, y, 1j))
    result.real, result.imag = x, y
    return result[()]


# x + y * 1j would spoil the real part where y is not finite.
complex = Op("complex", _complex, Family.ELEMENTWISE, "x y", linear=True)
