"""Softmax and its relatives, for ``tape.nn`` and ``tape.scipy.special``."""

import numpy as np

from tape import ops
from tape.compositions import composite
from tape.tensors import Array

Axes = tuple[int, ...]


def peak_of(x: Array, axes: Axes) -> Array:
    """The shift that keeps ``exp`` in range. It cancels from the result, so it needs no gradient."""
    x = ops.stop_gradient(x)
    if not x.size:
        return ops.sum(x, axis=axes, keepdims=True) - np.inf
    return ops.max(np.real(x) if x.dtype.kind == "c" else x, axis=axes, keepdims=True)


def finite(x: Array) -> Array:
    return ops.where(np.isfinite(x), x, 0)


@composite
def softmax(x: Array, axes: Axes) -> Array:
    terms = np.exp(x - peak_of(x, axes))
    return terms * np.reciprocal(ops.sum(terms, axis=axes, keepdims=True))


@composite
def log_softmax(x: Array, axes: Axes) -> Array:
    shifted = x - finite(peak_of(x, axes))
    return shifted - np.log(ops.sum(np.exp(shifted), axis=axes, keepdims=True))


@composite
def logsumexp(x: Array, axes: Axes, keepdims: bool) -> Array:
    peak = peak_of(x, axes)
    total = ops.sum(np.exp(x - finite(peak)), axis=axes, keepdims=keepdims)
    peak = peak if keepdims else ops.reshape(peak, shape=total.shape)
    return np.log(total + (peak == -np.inf)) + peak
