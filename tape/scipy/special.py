"""A drop-in for ``scipy.special``."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import special as _special

from tape import ops
from tape.numpy._mirror import inexact, mirrors
from tape.tensors import Array

__all__ = list(_special.__all__)


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(_special, name)


def _axes(x: Array, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


def _peak(x: Array, axes: tuple[int, ...]) -> Array:
    return ops.max(ops.stop_gradient(x), axis=axes, keepdims=True)


@mirrors(_special.logsumexp)
def logsumexp(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    a = inexact(a)
    axes = _axes(a, axis)
    peak = _peak(a, axes)
    total = ops.sum(np.exp(a - ops.where(np.isfinite(peak), peak, 0)), axis=axes, keepdims=keepdims)
    return np.log(total + (total == 0)) + (peak if keepdims else ops.reshape(peak, shape=total.shape))


@mirrors(_special.softmax)
def softmax(x: Any, axis: Any = None) -> Array:
    x = inexact(x)
    axes = _axes(x, axis)
    terms = np.exp(x - _peak(x, axes))
    return terms / ops.sum(terms, axis=axes, keepdims=True)


@mirrors(_special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Array:
    x = inexact(x)
    axes = _axes(x, axis)
    shifted = x - _peak(x, axes)
    return shifted - np.log(ops.sum(np.exp(shifted), axis=axes, keepdims=True))
