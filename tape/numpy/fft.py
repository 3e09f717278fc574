"""A drop-in for ``numpy.fft``."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tape import ops
from tape.dispatch import Op
from tape.errors import TapeTypeError, TapeValueError
from tape.numpy._arguments import along, as_array, as_inexact
from tape.numpy._mirror import Function, forwarding, overrides
from tape.numpy._protocols import store
from tape.ops import fft as _ops
from tape.ops.formulas import conjugate
from tape.tensors import Array

__all__ = list(np.fft.__all__)
__getattr__ = forwarding(np.fft)

OPPOSITE_NORM = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}
"""The ``norm`` under which the opposite transform is scaled as this one is."""


def resized(x: Array, length: int, axis: int) -> Array:
    """``x`` cropped, or padded with zeros, at the end of ``axis``."""
    missing = length - x.shape[axis]
    if missing <= 0:
        return x[along(axis, slice(length))] if missing else x
    padding = np.zeros((*x.shape[:axis], missing, *x.shape[axis + 1 :]), x.dtype)
    return ops.concatenate(x, padding, axis=axis)


def lengths_and_axes(x: Array, s: Any, axes: Any) -> tuple[Sequence[Any], tuple[int, ...]]:
    """The arguments of an n-dimensional transform, in which a length of ``None`` asks for the default."""
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    axes = normalize_axis_tuple(axes, x.ndim, allow_duplicate=True)
    if s is None:
        return [None] * len(axes), axes
    if len(s) != len(axes):
        raise TapeValueError(f"Shape and axes have different lengths: {len(s)} and {len(axes)}.")
    return [x.shape[axis] if n == -1 else n for n, axis in zip(s, axes)], axes


def transform(op: Op, x: Array, lengths: Sequence[Any], axes: tuple[int, ...], norm: Any) -> Array:
    """Crop or pad ``x``, and run one of the Fourier ops."""
    if norm not in OPPOSITE_NORM:
        raise TapeValueError(f'Invalid norm value {norm!r}; should be "backward", "ortho" or "forward".')
    if op is _ops.rfftn and x.dtype.kind == "c":
        raise TapeTypeError("A real transform got complex input. Pass its real part, or use fft.")
    if len(set(axes)) < len(axes):
        return _one_axis_at_a_time(op, x, lengths, axes, norm)
    attrs: dict[str, Any] = {"axes": axes, "norm": norm or "backward"}
    for length, axis in zip(lengths, axes):
        halved = op is _ops.irfftn and axis == axes[-1]
        default = 2 * (x.shape[axis] - 1) if halved else x.shape[axis]
        n = default if length is None else operator.index(length)
        if n < 1:
            raise TapeValueError(f"Invalid number of FFT data points ({n}) specified. It must be positive.")
        if halved:
            attrs["n"], n = n, n // 2 + 1
        x = resized(x, n, axis)
    return op(x, **attrs) if axes else x


def _one_axis_at_a_time(op: Op, x: Array, lengths: Sequence[Any], axes: tuple[int, ...], norm: Any) -> Array:
    rest = _ops.fftn if op in (_ops.fftn, _ops.rfftn) else _ops.ifftn
    steps = list(zip([*[rest] * (len(axes) - 1), op], lengths, axes))
    for step, length, axis in steps if op is _ops.irfftn else reversed(steps):
        x = transform(step, x, [length], (axis,), norm)
    return x


def _over_axes(op: Op, default_axes: Any = None) -> Function:
    def function(a: Any, s: Any = None, axes: Any = default_axes, norm: Any = None, out: Any = None) -> Array:
        a = as_inexact(a)
        result = transform(op, a, *lengths_and_axes(a, s, axes), norm)
        return result if out is None else store(out, result)

    return function


def _over_one_axis(op: Op) -> Function:
    def function(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Array:
        a = as_inexact(a)
        result = transform(op, a, [n], normalize_axis_tuple(axis, a.ndim), norm)
        return result if out is None else store(out, result)

    return function


fft = overrides(np.fft.fft)(_over_one_axis(_ops.fftn))
ifft = overrides(np.fft.ifft)(_over_one_axis(_ops.ifftn))
rfft = overrides(np.fft.rfft)(_over_one_axis(_ops.rfftn))
irfft = overrides(np.fft.irfft)(_over_one_axis(_ops.irfftn))
fft2 = overrides(np.fft.fft2)(_over_axes(_ops.fftn, (-2, -1)))
ifft2 = overrides(np.fft.ifft2)(_over_axes(_ops.ifftn, (-2, -1)))
rfft2 = overrides(np.fft.rfft2)(_over_axes(_ops.rfftn, (-2, -1)))
irfft2 = overrides(np.fft.irfft2)(_over_axes(_ops.irfftn, (-2, -1)))
fftn = overrides(np.fft.fftn)(_over_axes(_ops.fftn))
ifftn = overrides(np.fft.ifftn)(_over_axes(_ops.ifftn))
rfftn = overrides(np.fft.rfftn)(_over_axes(_ops.rfftn))
irfftn = overrides(np.fft.irfftn)(_over_axes(_ops.irfftn))


@overrides(np.fft.hfft)
def hfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Array:
    return irfft(conjugate(as_inexact(a)), n, axis, OPPOSITE_NORM.get(norm, norm), out)


@overrides(np.fft.ihfft)
def ihfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Array:
    result = conjugate(rfft(a, n, axis, OPPOSITE_NORM.get(norm, norm)))
    return result if out is None else store(out, result)


def _shifted(x: Array, axes: Any, direction: int) -> Array:
    axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim, allow_duplicate=True)
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


@overrides(np.fft.fftshift)
def fftshift(x: Any, axes: Any = None) -> Array:
    return _shifted(as_array(x), axes, 1)


@overrides(np.fft.ifftshift)
def ifftshift(x: Any, axes: Any = None) -> Array:
    return _shifted(as_array(x), axes, -1)
