"""Views and writes with NumPy's meaning, on top of immutable values.

A write gives the base tensor a new value. Each view remembers the steps that lead to it from its
base, and replays them when it is next read.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import ops
from tape.context import local
from tape.dispatch import Op, apply, overwrite
from tape.errors import TapeValueError
from tape.graph import Index, Slot
from tape.postponed import ghost_of
from tape.tensors import Array, Deferred, Placed, Tensor, defer, next_key, snapshot, wrap

_weak = weakref.ref

Step = tuple[Callable[..., Array], Sequence[Array], dict[str, Any]]
"""An op or a function of ops that only rearranges elements, with its other inputs and its attributes."""


class Base:
    """The ``_link`` of a tensor that has views."""

    __slots__ = ("limit", "positions", "views", "written")

    def __init__(self) -> None:
        self.views: list[weakref.ref[Tensor]] = []
        self.limit = 64
        self.written = False
        self.positions: Any = None


class View:
    """The ``_link`` of a view. While the view is stale, it is also the recipe for its value."""

    __slots__ = ("base", "dtype", "previous", "ref", "shape", "step", "writeable")

    base: Tensor
    previous: View | None
    step: Step
    writeable: bool
    # These three are set when the view goes stale.
    ref: weakref.ref[Tensor]
    shape: Any
    dtype: Any

    def steps(self) -> list[Step]:
        found, link = [self.step], self.previous
        while link is not None:
            found.append(link.step)
            link = link.previous
        return found[::-1]

    def part(self) -> Callable[..., Array] | None:
        """The op that takes the real or the imaginary part, if this is a view of one."""
        return next((op for op, _, _ in self.steps() if op is ops.real or op is ops.imag), None)

    def replay(self, x: Array, skipped: Any = None) -> Array:
        for op, inputs, attrs in self.steps():
            if op is not skipped:
                x = op(x, *inputs, **attrs)
        return x

    def __call__(self) -> Array:
        self.base._link.views.append(self.ref)
        return self.replay(self.base)


def view(op: Callable[..., Array], x: Array, attrs: dict[str, Any], writeable: bool = True) -> Array:
    """Apply ``op`` to ``x``, and make the result share later writes with it."""
    result = apply(op, (x,), attrs) if type(op) is Op else op(x, **attrs)
    return link(result, x, (op, (), attrs), writeable) if isinstance(x, Tensor) else result


def link(result: Tensor, x: Tensor, step: Step, writeable: bool = True) -> Tensor:
    """Mark ``result``, which ``step`` made from ``x``, as a view of it."""
    result._link = new = View()  # filled in here, as a call to __init__ would be a fifth of a slice's cost
    new.step = step
    base = x._link
    if type(base) is View:
        new.base, new.previous, new.writeable = base.base, base, writeable and base.writeable
        base = base.base._link
    else:
        new.base, new.previous, new.writeable = x, None, writeable
        if base is None:
            base = x._link = Base()
    base.views.append(_weak(result))
    if len(base.views) > base.limit:
        base.views = [ref for ref in base.views if ref() is not None]
        base.limit = 64 + 2 * len(base.views)
    return result


def reshape(x: Array, shape: tuple[int, ...]) -> Array:
    """Reshape ``x``: a view exactly where NumPy gives one."""
    attrs = {"shape": shape}
    result = apply(ops.reshape, (x,), attrs)
    if not isinstance(x, Tensor):
        return result
    strided = x._data
    if type(strided) is not np.ndarray:
        strided = layout(x)
        if not isinstance(strided, np.ndarray):
            return result
    if not strided.flags.c_contiguous:
        try:
            strided.reshape(shape, copy=False)
        except ValueError:
            return result
    return link(result, x, (ops.reshape, (), attrs))


def layout(x: Array) -> Any:
    """An ndarray with the shape of ``x``, and its axes in NumPy's memory order. Its values mean nothing."""
    if not isinstance(x, Tensor):
        return x
    if not isinstance(x._data, Placed):
        return ghost_of(x._data)
    if type(x._link) is not View:
        return np.empty(x.shape, bool)
    ghost = np.empty(x._link.base.shape, bool)
    for op, inputs, attrs in x._link.steps():
        ghost = op(ghost, *[0] * len(inputs), **attrs)
    return ghost


def is_slice_of_written(x: Tensor) -> bool:
    """Whether keeping the data of ``x`` would force the next write to copy a much larger base."""
    link = x._link
    return type(link) is View and link.base._link.written and 2 * x.size <= link.base.size


def replace(target: Tensor, value: Array) -> None:
    """Write all of ``target``. ``value`` has its shape, dtype and device, and is taken over."""
    if type(target._link) is View:
        write(target, (...,), (), value)
        return
    for recorder in local.context.recorders:
        recorder.writing(target, value)
    data, key = (value._data, value._key) if isinstance(value, Tensor) else (value, next_key())
    if target._link is not None:
        _invalidate(target)
    target._key  # noqa: B018 - a deferred tensor cannot be assigned until it has been computed
    target._data, target._key = data, key


def write(target: Tensor, index: Index, arrays: Sequence[Array], value: Array, op: Op = ops.setitem) -> None:
    """``target[index] = value``, or ``np.add.at`` if that is the ``op``."""
    link = target._link
    if type(link) is View:
        if not link.writeable:
            raise TapeValueError("assignment destination is read-only. Write into a .copy() of it.")
        target = link.base
        index, arrays = _in_base(link, index, arrays)
        if target.dtype.kind == "c" and (part := link.part()):
            written = op(part(target), value, *arrays, index=index)
            parts = (written, ops.imag(target)) if part is ops.real else (ops.real(target), written)
            write(target, (...,), (), ops.complex(*parts))
            return
    if target._link is not None:
        value, *arrays = (_detached(x, target) for x in (value, *arrays))
        _keep_watched_views(target)
        _invalidate(target)
    elif value is target or any(array is target for array in arrays):
        value, *arrays = map(snapshot, (value, *arrays))
    result = overwrite(op, target, value, *arrays, index=index)
    target._data, target._key = result._data, result._key


def _in_base(link: View, index: Index, arrays: Sequence[Array]) -> tuple[Index, Sequence[Array]]:
    """Translate an index into a view to the same elements of its base."""
    op, inputs, attrs = link.step
    if index == (...,) and link.previous is None and op is ops.getitem:
        return attrs["index"], inputs
    shape = link.base.shape
    if not shape:
        return (...,), ()
    return (Slot.ARRAY,) * len(shape), unravel(ops.getitem(_positions(link), *arrays, index=index), shape)


def _positions(link: View) -> Array:
    """Where each element of a view lies in its flattened base."""
    base = link.base._link
    if base.positions is None:
        base.positions = np.arange(link.base.size).reshape(link.base.shape)
    return link.replay(base.positions, skipped=ops.imag)


def read_stale(x: Tensor, attrs: dict[str, Any]) -> Array:
    """A basic subscript of a deferred tensor. A small part of a stale view is read from the base.

    Rebuilding the view after each write would give every step of a loop a gradient of the view's size.
    """
    link = x._link
    if type(link) is View and x.size >= 1024 and type(data := link.base._data) is np.ndarray:
        positions = _positions(link)
        if isinstance(positions, np.ndarray) and data.flags.c_contiguous and not link.part():
            try:
                flat = positions[attrs["index"]]
            except IndexError, ValueError:
                flat = positions  # the op below raises the error
            if 8 * flat.size <= x.size and (flat.ndim < 2 or flat.flags.c_contiguous):
                return _gathered(link.base, flat)
    return apply(ops.getitem, (x,), attrs)


def _gathered(base: Tensor, flat: Any) -> Array:
    if not flat.flags.c_contiguous:  # nor must the result be, since that decides whether ravel copies
        return ops.getitem(_gathered(base, flat[::-1].copy()), index=(slice(None, None, -1),))
    return ops.getitem(base, *unravel(flat, base.shape), index=(Slot.ARRAY,) * base.ndim)


def unravel(flat: Array, shape: tuple[int, ...]) -> list[Array]:
    """Positions in a flattened array, as positions along each of its axes."""
    coordinates = []
    for length in shape[:0:-1]:
        coordinates.append(flat % max(length, 1))
        flat = flat // max(length, 1)
    return [flat, *coordinates[::-1]]


def _detached(x: Array, base: Tensor) -> Array:
    """``x`` with memory of its own, if it shares ``base``'s."""
    shares = x is base or (isinstance(x, Tensor) and type(x._link) is View and x._link.base is base)
    if not shares:
        return x
    return snapshot(x) if isinstance(x._data, Placed) else wrap(x._data.copy(), x._key)


def _live_views(base: Tensor) -> list[Tensor]:
    return [view for ref in base._link.views if (view := ref()) is not None]


def _keep_watched_views(base: Tensor) -> None:
    """A watched view is about to be rebuilt from ``base``, so ``base`` must depend on it first."""
    recorders = local.context.recorders
    watched = [v for v in _live_views(base) if any(r.watches(v) and not r.tracks(base) for r in recorders)]
    for view in watched:
        index, arrays = _in_base(view._link, (...,), ())
        result = ops.setitem(base, view, *arrays, index=index)
        base._data, base._key = result._data, result._key


def _invalidate(base: Tensor) -> None:
    context = local.context
    for view in _live_views(base):
        if type(view) is not Deferred:
            link = view._link
            link.ref, link.shape, link.dtype = _weak(view), view.shape, view.dtype
            defer(view, link)
            if context.stale is None:
                context.stale = weakref.WeakValueDictionary()
            context.stale[id(view)] = view
    base._link.views.clear()
    base._link.written = True


def is_scalar(x: Tensor) -> bool:
    """Whether NumPy would have an immutable scalar in place of ``x``."""
    data = x._data
    return not (data.shape or isinstance(data, np.ndarray) or type(x._link) is View)


def base_of(x: Tensor) -> Tensor | None:
    """The tensor that ``x`` is a view of, if any."""
    return x._link.base if type(x._link) is View else None


def is_writeable(x: Tensor) -> bool:
    return type(x._link) is not View or x._link.writeable


def overlap(x: Tensor, y: Tensor) -> bool:
    """Whether a write to one tensor could change the other."""
    bases = [t._link.base if type(t._link) is View else t for t in (x, y)]
    if bases[0] is not bases[1]:
        return False
    whole = np.arange(bases[0].size)
    seen = [_positions(t._link) if type(t._link) is View else whole for t in (x, y)]
    return bool(np.any(np.isin(seen[0], seen[1])))
