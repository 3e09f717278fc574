"""Functions of each element that NumPy does not make ufuncs."""

import math
import operator
from typing import Any

import numpy as np

from tape import ops, views
from tape.creation import as_tensor
from tape.dispatch import as_operand
from tape.errors import TapeTypeError, TapeValueError
from tape.numpy._arguments import as_array, as_dtype, as_inexact, as_mask, common_dtype
from tape.numpy._protocols import constant, deliver, implements, store
from tape.ops.formulas import polynomial
from tape.tensors import Array, Tensor


def select(condition: Array, x: Array, y: Array) -> Array:
    """``where`` that gives a scalar for scalars, as a ufunc does."""
    result = ops.where(condition, x, y)
    return result if result.shape else result[()]


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return np.nonzero(as_array(condition))
    if x is None or y is None:
        raise TapeValueError("where takes both of x and y, or neither.")
    return ops.where(as_mask(condition), x, y)


def _bound(limit: Any, dtype: np.dtype[Any]) -> Any:
    """A Python integer outside the range of an integer dtype clips nothing there."""
    if type(limit) is int and dtype.kind in "iu":
        return min(max(limit, np.iinfo(dtype).min), np.iinfo(dtype).max)
    return limit


@implements(np.clip, np._core.umath.clip)  # type: ignore[attr-defined]
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Array = None, *, min: Any = None, max: Any = None,
    **options: Any,
) -> Array:  # fmt: skip
    a = as_array(a)
    low, high = (
        _bound(min if a_min is None else a_min, a.dtype),
        _bound(max if a_max is None else a_max, a.dtype),
    )
    if out is not None:
        options["out"] = out
    if high is None:
        return np.positive(a, **options) if low is None else np.maximum(a, low, **options)
    return np.minimum(a if low is None else np.maximum(a, low), high, **options)


@implements(np.real)
def real(val: Any) -> Array:
    val = as_array(val)
    if val.dtype.kind != "c":
        return val
    return views.view(ops.real, val, {}) if val.shape else ops.real(val)


@implements(np.imag)
def imag(val: Any) -> Array:
    val = as_array(val)
    if not val.shape:
        return ops.imag(val)
    # As in NumPy, the zeros of a real array are read-only.
    return (
        views.view(ops.imag, val, {}) if val.dtype.kind == "c" else np.broadcast_to(ops.imag(val), val.shape)
    )


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Array:
    z = as_array(z)
    result = np.arctan2(ops.imag(z), ops.real(z)) if z.dtype.kind == "c" else np.arctan2(0, z)
    return result * (180 / math.pi) if deg else result


@implements(np.real_if_close)
def real_if_close(a: Any, tol: float = 100) -> Array:
    a = as_array(a)
    if a.dtype.kind != "c":
        return a
    return a.real if np.all(abs(a.imag) < (np.finfo(a.dtype).eps * tol if tol > 1 else tol)) else a


@constant(np.round, np.around)
def round(a: Any, decimals: int = 0, out: Array = None) -> Array:
    a, decimals = as_array(a), operator.index(decimals)
    scale = 10.0 ** abs(decimals)
    if a.dtype.kind in "iu":
        result = ops.copy(a) if decimals >= 0 else as_dtype(np.rint(a / scale) * scale, a.dtype)
    elif decimals == 0:
        result = np.rint(a)
    else:
        result = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return deliver(result, out, "same_kind")


constant(np.fix)(lambda x, out=None: deliver(np.trunc(as_array(x)), out, "same_kind"))
constant(np.isposinf)(lambda x, out=None: deliver(np.isinf(as_array(x)) & ~np.signbit(as_array(x)), out))
constant(np.isneginf)(lambda x, out=None: deliver(np.isinf(as_array(x)) & np.signbit(as_array(x)), out))
constant(np.isreal)(lambda x: imag(x) == 0)
constant(np.iscomplex)(lambda x: imag(x) != 0)


@constant(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    a, b = (ops.stop_gradient(x) if isinstance(x, Tensor) else x for x in map(as_operand, (a, b)))
    b = as_inexact(b) if hasattr(b, "dtype") else b + 0.0
    with np.errstate(invalid="ignore"):
        close = ((abs(a - b) <= as_operand(atol) + as_operand(rtol) * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


constant(np.allclose)(lambda *args, **options: np.all(isclose(*args, **options)))


@constant(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = as_array(a1), as_array(a2)
    return a.shape == b.shape and np.all((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b)


@constant(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Any:
    a, b = as_array(a1), as_array(a2)
    fits = all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1]))
    return fits and np.all(a == b)


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    x = as_array(x)
    if x.dtype.kind == "c":
        result = ops.complex(*(nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag)))
    elif x.dtype.kind in "biu":
        result = ops.copy(x)
    else:
        limits, result = np.finfo(x.dtype), ops.nan_to_num(x, nan=0.0, posinf=0.0, neginf=0.0)
        for found, value, default in (
            (np.isnan(x), nan, 0), (x == np.inf, posinf, limits.max), (x == -np.inf, neginf, limits.min),
        ):  # fmt: skip
            result = result + ops.where(
                found, as_dtype(as_array(default if value is None else value), x.dtype), 0
            )
    return result if copy else store(x, result)


_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(10)]


@implements(np.sinc)
def sinc(x: Any) -> Array:
    x = as_inexact(x)
    # Near zero the derivatives of the quotient cancel, so a series takes over.
    near = abs(x) < 0.25
    square, far = np.square(math.pi * ops.where(near, x, 0)), ops.where(near, 1, x)
    series = polynomial(square, _SINC_SERIES)
    turns = np.rint(real(far))  # taken off before the product with pi, which rounds
    return select(near, series, np.sin(math.pi * (far - turns)) * ((1 - 2 * (turns % 2)) / math.pi) / far)


_I0_NODES = np.cos((np.arange(64) + 0.5) * (math.pi / 128))


@implements(np.i0)
def i0(x: Any) -> Array:
    x = as_inexact(x)
    if x.dtype.kind == "c":
        raise TapeTypeError("i0 takes real values. For complex ones use tape.scipy.special.iv(0, x).")
    # The midpoint rule on this periodic integral is exact to rounding until i0 overflows.
    return as_dtype(np.sum(np.cosh(x[..., None] * _I0_NODES) / len(_I0_NODES), -1), x.dtype)


@implements(np.select)
def select_first(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    conditions, choices = [*map(as_array, condlist)], [*map(as_operand, [*choicelist, default])]
    if not conditions or len(conditions) != len(choices) - 1:
        raise TapeValueError("select needs as many conditions as choices, and at least one.")
    if any(condition.dtype != bool for condition in conditions):
        raise TapeTypeError("The conditions of select must be boolean arrays.")
    result = as_dtype(as_array(choices[-1]), common_dtype(*choices))
    for condition, choice in zip(conditions[::-1], choices[-2::-1]):
        result = ops.where(condition, choice, result)
    return result


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    x = as_tensor(x)
    single = not np.iterable(condlist) or (x.ndim and not np.ndim(next(iter(condlist))))
    conditions = [*map(as_mask, [condlist] if single else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(np.stack(conditions), 0))
    if len(funclist) != len(conditions):
        raise TapeValueError(f"piecewise needs {len(conditions)} functions or one more, not {len(funclist)}.")
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist):
        if not callable(piece):
            result[condition] = piece
        elif (chosen := x[condition]).size:
            result[condition] = piece(chosen, *args, **kw)
    return result
