"""Activations. Their values and gradients are finite for every finite input."""

import math

import numpy as np

import tape
from tape import ops
from tape.errors import TapeValueError
from tape.nn._checks import array
from tape.tensors import Array


def relu(input: Array) -> Array:
    """``max(input, 0)``. As in PyTorch, the gradient at 0 is 0, where ``np.maximum`` has one half.

    >>> import tape
    >>> tape.nn.relu(tape.tensor([-1.0, 2.0]))
    Tensor([0., 2.], dtype=float64)
    """
    x = array(input)
    return ops.where(x <= 0, 0, x)


def leaky_relu(input: Array, negative_slope: float = 0.01) -> Array:
    """``input`` where it is positive, and ``negative_slope * input`` elsewhere."""
    x = array(input)
    return ops.where(x > 0, x, x * negative_slope)


def elu(input: Array, alpha: float = 1.0) -> Array:
    """``input`` where it is positive, and ``alpha * (exp(input) - 1)`` elsewhere."""
    x = array(input)
    positive = x > 0
    return ops.where(positive, x, alpha * np.expm1(ops.where(positive, 0, x)))


def tanh(input: Array) -> Array:
    """The same as ``np.tanh``."""
    return np.tanh(array(input))


def sigmoid(input: Array) -> Array:
    """``1 / (1 + exp(-input))``."""
    return tape.scipy.special.expit(array(input))


def logsigmoid(input: Array) -> Array:
    """``log(sigmoid(input))``."""
    return -np.logaddexp(-array(input), 0)


def silu(input: Array) -> Array:
    """``input * sigmoid(input)``."""
    x = array(input)
    return x * sigmoid(x)


def softplus(input: Array, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """``log(1 + exp(beta * input)) / beta``, or ``input`` itself where ``beta * input > threshold``."""
    x = array(input)
    scaled = x * beta
    return ops.where(scaled > threshold, x, np.logaddexp(scaled, 0) / beta)


def gelu(input: Array, approximate: str = "none") -> Array:
    """``input`` times the normal distribution function of it, or with ``"tanh"`` the usual approximation."""
    x = array(input)
    if approximate == "none":
        return x * tape.scipy.special.ndtr(x)
    if approximate != "tanh":
        raise TapeValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}.")
    root = math.sqrt(2 / math.pi)
    return x * (0.5 + 0.5 * np.tanh(x * (root + 0.044715 * root * np.square(x))))


def below_peak(x: Array, dim: int) -> Array:
    """``x`` less its maximum, so that ``exp`` cannot overflow. The shift cancels, so it needs no gradient."""
    return x - np.max(ops.stop_gradient(x), axis=dim, keepdims=True)


def softmax(input: Array, dim: int = -1) -> Array:
    """``exp(input)``, scaled to sum to 1 along ``dim``.

    >>> import tape
    >>> tape.nn.softmax(tape.tensor([1000.0, 1000.0]))
    Tensor([0.5, 0.5], dtype=float64)
    """
    weights = np.exp(below_peak(array(input), dim))
    return weights * np.reciprocal(weights.sum(dim, keepdims=True))


def log_softmax(input: Array, dim: int = -1) -> Array:
    """``log(softmax(input, dim))``, accurate also where the softmax would round to 0."""
    shifted = below_peak(array(input), dim)
    return shifted - np.log(np.exp(shifted).sum(dim, keepdims=True))
