"""Differences, integrals, interpolation and convolution of sampled values."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tape import ops
from tape.dispatch import as_operand
from tape.errors import TapeValueError
from tape.numpy._arguments import as_array, as_dtype, as_inexact, axis_of, on_axis
from tape.numpy._elementwise import select
from tape.numpy._indexing import getitem
from tape.numpy._protocols import implements
from tape.numpy._shapes import flat, with_ndim
from tape.numpy._sorting import argsort, searchsorted
from tape.ops.convolution import convolve as _convolve
from tape.ops.formulas import conjugate, part
from tape.tensors import Array


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    a = as_array(a)
    if n < 0 or not a.ndim:
        raise TapeValueError("diff needs an order of 0 or more, and at least one dimension.")
    axis = axis_of(axis, a.ndim)
    if n and (prepend is not None or append is not None):
        slab = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [as_array(x) for x in (prepend, a, append) if x is not None]
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, slab) for x in parts], axis)
    for _ in range(n):
        later, earlier = part(a, axis, 1, None), part(a, axis, None, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    steps = diff(flat(ary))
    parts = [flat(x) for x in (to_begin, steps, to_end) if x is not None]
    return np.concatenate(parts, dtype=steps.dtype)


def _slopes(f: Array, spacing: Array, axis: int, edge_order: int) -> Array:
    """The derivative along one axis, from the slopes between neighbours."""
    if f.shape[axis] <= edge_order:
        raise TapeValueError(f"gradient needs {edge_order + 1} points along each axis, not {f.shape[axis]}.")
    if np.shape(spacing) not in ((), (f.shape[axis],)):
        raise TapeValueError("A spacing must be a scalar, or the coordinate of each point along its axis.")
    widths = on_axis(diff(as_inexact(spacing)), axis, f.ndim) if np.ndim(spacing) else spacing
    if np.ndim(spacing):
        # The parabola through three points turns from one slope to the next in proportion to the widths.
        slopes = diff(f, axis=axis) / widths
        share = part(widths, axis, None, -1) / (part(widths, axis, None, -1) + part(widths, axis, 1, None))
        inner = (1 - share) * part(slopes, axis, None, -1) + share * part(slopes, axis, 1, None)
        starting, ending = part(slopes, axis, None, 2), part(slopes, axis, -2, None)
        first_share, last_share = part(share, axis, None, 1), 1 - part(share, axis, -1, None)
    else:
        inner = (part(f, axis, 2, None) - part(f, axis, None, -2)) / (2.0 * spacing)
        starting, ending = (diff(part(f, axis, *end), axis=axis) / spacing for end in ((None, 3), (-3, None)))
        first_share = last_share = 0.5
    first, last = part(starting, axis, None, 1), part(ending, axis, -1, None)
    if edge_order == 2:
        first, last = (
            first - first_share * diff(starting, axis=axis),
            last + last_share * diff(ending, axis=axis),
        )
    return as_dtype(np.concatenate([first, inner, last], axis), f.dtype)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f, spacings = as_inexact(f), [*map(as_operand, varargs or [1.0])]
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order > 2:
        raise TapeValueError("gradient takes one spacing, or one for each axis, and an edge_order of 1 or 2.")
    results = tuple(_slopes(f, spacing, each, edge_order) for spacing, each in zip(spacings, axes))
    return results[0] if len(results) == 1 else results


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y = as_array(y)
    place = axis_of(axis, y.ndim)
    if x is not None:
        dx = on_axis(diff(x), place, y.ndim) if np.ndim(x) == 1 else diff(x, axis=axis)
    return np.sum(dx * (part(y, place, 1, None) + part(y, place, None, -1)) / 2.0, axis)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Array:
    x, xp, fp = as_dtype(as_array(x), float), as_dtype(as_array(xp), float), as_array(fp)
    fp = as_dtype(fp, complex if fp.dtype.kind == "c" else float)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise TapeValueError(f"xp and fp must be vectors of one length, not {xp.shape} and {fp.shape}.")
    if period is not None:
        period, left, right = abs(period), None, None
        x, order = x % period, argsort(xp % period)
        xp, fp = getitem(xp % period, order), getitem(fp, order)
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    below, above = x < xp[0], x > xp[-1]
    inside = ops.where(below | above, xp[0], x)
    start = np.clip(searchsorted(xp, inside, "right") - 1, 0, max(len(xp) - 2, 0))
    stop = np.minimum(start + 1, len(xp) - 1)
    x0, x1, f0, f1 = getitem(xp, start), getitem(xp, stop), getitem(fp, start), getitem(fp, stop)
    flat_step = x1 == x0
    result = ops.where(flat_step, f1, f0 + (f1 - f0) / ops.where(flat_step, 1, x1 - x0) * (inside - x0))
    # Beside an infinite value the slope is useless, but the knots themselves still have their values.
    at_knots = ops.where(inside == x1, f1, ops.where(inside == x0, f0, f0 + f1))
    result = ops.where(np.isfinite(f0) & np.isfinite(f1), result, at_knots)
    result = ops.where(below, fp[0] if left is None else left, result)
    return select(above, fp[-1] if right is None else right, result)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Array:
    p = as_array(p)
    axis, steps = axis_of(axis, p.ndim), diff(ops.stop_gradient(p), axis=axis)
    half = period / 2
    # A jump of exactly half a period stays as it is.
    turns = np.sign(steps) * np.ceil(abs(steps) / period - 0.5)
    turns = ops.where(abs(steps) < (half if discont is None else discont), 0, turns).cumsum(axis)
    dtype = np.result_type(p.dtype, getattr(period, "dtype", period))
    parts = part(p, axis, None, 1), part(p, axis, 1, None) - turns * period
    return np.concatenate([as_dtype(x, dtype) for x in parts], axis)


def _vectors(a: Any, v: Any, mode: Any) -> tuple[Array, Array]:
    a, v = with_ndim(as_array(a), 1), with_ndim(as_array(v), 1)
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise TapeValueError(
            f"Need two vectors that are not empty, but the shapes are {a.shape} and {v.shape}."
        )
    if mode not in ("full", "same", "valid"):
        raise TapeValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}.")
    return a, v


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    a, v = sorted(_vectors(a, v, mode), key=len, reverse=True)
    if mode != "same":
        return _convolve(a, v, mode=mode)
    return _convolve(a, v, mode="full")[(len(v) - 1) // 2 :][: len(a)]


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    a, v = _vectors(a, v, mode)
    if len(a) < len(v):  # this decides which end loses an element in mode "same"
        return convolve(conjugate(v), a[::-1], mode)[::-1]
    return convolve(a, conjugate(v)[::-1], mode)
