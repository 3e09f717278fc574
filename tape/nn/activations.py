"""Activations. Their values and gradients are finite for every finite input."""

import math

import numpy as np

from tape import ops
from tape.compositions import composite
from tape.dispatch import Family
from tape.errors import TapeValueError
from tape.gradients.rules import define
from tape.nn._checks import narrowed, weak
from tape.numpy._arguments import as_array, as_inexact, axes_of
from tape.ops import softmax as _softmax
from tape.ops.formulas import NORMAL_PEAK, gaussian
from tape.recording.compounds import compound
from tape.tensors import Array
lazy from tape.scipy import special


def relu(input: Array) -> Array:
    """``max(input, 0)``. As in PyTorch, the gradient at 0 is 0, where ``np.maximum`` has one half.

    >>> import tape
    >>> tape.nn.relu(tape.tensor([-1.0, 2.0]))
    Tensor([0., 2.], dtype=float64)
    """
    return _relu(as_array(input))


@composite
def _relu(x: Array) -> Array:
    return ops.where(x <= 0, 0, x)


@composite
def _leaky(x: Array, bend: np.ufunc, slope: float) -> Array:
    positive = x > 0  # selecting against zero is much faster than between two arrays
    return ops.where(positive, x, 0) + slope * bend(ops.where(positive, 0, x))


def leaky_relu(input: Array, negative_slope: float = 0.01) -> Array:
    """``input`` where it is positive, and ``negative_slope * input`` elsewhere."""
    return _leaky(as_inexact(input), bend=np.positive, slope=weak(negative_slope))


def elu(input: Array, alpha: float = 1.0) -> Array:
    """``input`` where it is positive, and ``alpha * (exp(input) - 1)`` elsewhere."""
    return _leaky(as_inexact(input), bend=np.expm1, slope=weak(alpha))


def tanh(input: Array) -> Array:
    """The same as ``np.tanh``."""
    return np.tanh(as_inexact(input))


def sigmoid(input: Array) -> Array:
    """``1 / (1 + exp(-input))``."""
    x = as_inexact(input)
    return narrowed(special.expit(x), x)


def logsigmoid(input: Array) -> Array:
    """``log(sigmoid(input))``."""
    return _logsigmoid(as_inexact(input))


@composite
def _logsigmoid(x: Array) -> Array:
    return -np.logaddexp(-x, 0)


def silu(input: Array) -> Array:
    """``input * sigmoid(input)``."""
    return _silu(as_inexact(input))


@composite
def _silu(x: Array) -> Array:
    return x * sigmoid(x)


def softplus(input: Array, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """``log(1 + exp(beta * input)) / beta``, or ``input`` itself where ``beta * input > threshold``."""
    return _softplus(as_inexact(input), beta=weak(beta), threshold=weak(threshold))


@composite
def _softplus(x: Array, beta: float, threshold: float) -> Array:
    scaled = x * beta
    straight = scaled > threshold
    return ops.where(straight, x, 0) + ops.where(straight, 0, np.logaddexp(scaled, 0) / beta)


def gelu(input: Array, approximate: str = "none") -> Array:
    """``input`` times the normal distribution function of it, or with ``"tanh"`` the usual approximation."""
    if approximate not in ("none", "tanh"):
        raise TapeValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}.")
    x = as_inexact(input)
    return narrowed(_gelu(x, approximate=approximate), x)


def _gated_slope(g: Array, x: Array) -> Array:
    near = np.clip(x, -40, 40)  # the density is zero beyond, and the square stays finite
    return g * (special.ndtr(x) + near * gaussian(near, -0.5) * NORMAL_PEAK)


# The gate is as large as a network's widest layer, and is computed again rather than saved.
_gated = compound("nn.gelu", lambda x: x * special.ndtr(x), Family.ELEMENTWISE, "x")
define(_gated, _gated_slope)


@composite
def _gelu(x: Array, approximate: str) -> Array:
    if approximate == "none":
        return _gated(x)
    near = np.clip(x, -20, 20)  # the gate has saturated long before, and the cube stays finite
    return x * (0.5 + 0.5 * np.tanh(math.sqrt(2 / math.pi) * near * (1 + 0.044715 * np.square(near))))


def softmax(input: Array, dim: int = -1) -> Array:
    """``exp(input)``, scaled to sum to 1 along ``dim``.

    >>> import tape
    >>> tape.nn.softmax(tape.tensor([1000.0, 1000.0]))
    Tensor([0.5, 0.5], dtype=float64)
    """
    x = as_inexact(input)
    return _softmax.softmax(x, axes=axes_of(dim, x.ndim))


def log_softmax(input: Array, dim: int = -1) -> Array:
    """``log(softmax(input, dim))``, accurate also where the softmax would round to 0."""
    x = as_inexact(input)
    return _softmax.log_softmax(x, axes=axes_of(dim, x.ndim))
