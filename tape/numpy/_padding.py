"""``pad``, in all its modes."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from tape import ops
from tape.creation import tensor
from tape.errors import TapeTypeError, TapeValueError
from tape.numpy._arguments import along, as_array, as_dtype, on_axis
from tape.numpy._indexing import getitem
from tape.numpy._protocols import implements
from tape.tensors import Array

Widths = tuple[int, int]
_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}
_OPTIONS = {
    "constant": "constant_values", "linear_ramp": "end_values", "reflect": "reflect_type",
    "symmetric": "reflect_type", "edge": None, "wrap": None, "empty": None,
    **dict.fromkeys(_STATISTICS, "stat_length"),
}  # fmt: skip


def _pairs(x: Any, ndim: int) -> Any:
    """One value for each end of each axis."""
    x = as_array(x)
    return np.broadcast_to(x, (ndim, 2)) if x.ndim else [(x, x)] * ndim


def _widths(pad_width: Any, ndim: int) -> list[Widths]:
    if type(pad_width) is int and pad_width >= 0:
        return [(pad_width, pad_width)] * ndim
    if isinstance(pad_width, dict):
        given: list[Any] = [(0, 0)] * ndim
        for axis, width in pad_width.items():
            given[axis] = np.broadcast_to(width, 2)
        pad_width = given
    widths = np.asarray(pad_width)
    if widths.dtype.kind not in "iu":
        raise TapeTypeError(f"pad_width must hold integers, not {widths.dtype}.")
    if widths.min(initial=0) < 0:
        raise TapeValueError("pad_width cannot be negative.")
    return [(before, after) for before, after in np.broadcast_to(widths, (ndim, 2)).tolist()]


def _slab(x: Array, axis: int, value: Array, width: int) -> Array:
    return ops.broadcast_to(as_dtype(value, x.dtype), shape=(*x.shape[:axis], width, *x.shape[axis + 1 :]))


def _ramps(x: Array, axis: int, widths: Widths, ends: Any) -> list[Array]:
    before, after = (
        np.linspace(end, x[along(axis, edge)], width, endpoint=False, dtype=x.dtype, axis=axis)
        for end, edge, width in zip(ends, (0, -1), widths)
    )
    return [before, np.flip(after, axis)]


def _statistics(x: Array, axis: int, widths: Widths, lengths: Any, function: Any) -> list[Array]:
    first, last = (min(round(float(length)), x.shape[axis]) for length in lengths)
    parts = (slice(first), slice(x.shape[axis] - last, None))
    values = [function(x[along(axis, part)], axis, keepdims=True) for part in parts]
    return [_slab(x, axis, np.round(v) if x.dtype.kind in "iu" else v, w) for v, w in zip(values, widths)]


@lru_cache(maxsize=256)
def _sources(length: int, widths: Widths, mode: Any) -> list[Any]:
    """The positions that each side copies: a slice where possible, as its gradient is much cheaper."""
    positions = np.pad(np.arange(length), widths, mode)
    sources: list[Any] = []
    for side in positions[: widths[0]], positions[len(positions) - widths[1] :]:
        step = -1 if len(side) > 1 and side[1] < side[0] else 1
        stop = int(side[-1]) + step if len(side) else 0
        run = slice(stop - step * len(side), stop if stop >= 0 else None, step)
        sources.append(run if np.all(np.diff(side) == step) else side)
    return sources


def _copies(x: Array, axis: int, widths: Widths, mode: Any) -> list[Array]:
    return [getitem(x, along(axis, source)) for source in _sources(x.shape[axis], widths, mode)]


def _odd_reflections(x: Array, axis: int, widths: Widths, mode: Any) -> list[Array]:
    """Each mirror image is turned about its edge value, so every full period adds the same drift."""
    length = x.shape[axis]
    period = max(2 * length - 2 * (mode == "reflect"), 1)
    first, last = x[along(axis, slice(1))], x[along(axis, slice(-1, None))]
    distances = np.arange(widths[0])[::-1], np.arange(widths[1])
    sides = []
    for distance, copies, near, far in zip(
        distances, _copies(x, axis, widths, mode), (first, last), (last, first)
    ):
        periods, offset = np.divmod(on_axis(length + distance, axis, x.ndim), period)
        side = ops.where(offset < length, copies, 2 * near - copies)
        sides.append(ops.where(periods == 0, side, side + 2 * periods.astype(x.dtype) * (near - far)))
    return sides


def _sides(x: Array, axis: int, widths: Widths, mode: str, option: Any) -> list[Array]:
    if mode in ("constant", "empty"):
        values = _pairs(0 if option is None else option, x.ndim)[axis]
        return [_slab(x, axis, value, width) for value, width in zip(values, widths)]
    if not x.shape[axis]:
        raise TapeValueError(f"An empty axis can only be padded with constants, not in mode {mode!r}.")
    if mode == "linear_ramp":
        return _ramps(x, axis, widths, _pairs(0 if option is None else option, x.ndim)[axis])
    if mode in _STATISTICS:
        lengths = _pairs(x.shape[axis] if option is None else option, x.ndim)[axis]
        return _statistics(x, axis, widths, lengths, _STATISTICS[mode])
    return (_odd_reflections if option == "odd" else _copies)(x, axis, widths, mode)


def _by_function(x: Array, widths: list[Widths], function: Callable[..., Any], options: Any) -> Array:
    padded: Array = tensor(pad(x, widths))
    for axis, pair in enumerate(widths):
        lines = np.moveaxis(padded, axis, -1)
        for place in np.ndindex(lines.shape[:-1]):
            function(lines[(*place, ...)], pair, axis, options)
    return padded


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Array:
    x = given = as_array(array)
    widths = _widths(pad_width, x.ndim)
    if callable(mode):
        return _by_function(x, widths, mode, options)
    if mode not in _OPTIONS or options.keys() - {_OPTIONS[mode]}:
        raise TapeValueError(f"pad has no mode {mode!r} with the options {sorted(options)}.")
    for axis, pair in enumerate(widths):
        if any(pair):
            before, after = _sides(x, axis, pair, mode, next(iter(options.values()), None))
            x = ops.concatenate(before, x, after, axis=axis)
    return ops.copy(x) if x is given else x
