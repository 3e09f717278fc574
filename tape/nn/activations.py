"""Activations. Their values and gradients are finite for every finite input."""

import importlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape import ops
from tape.errors import TapeValueError
from tape.nn._checks import array, narrowed, weak
from tape.nn._fusing import Fused, into
from tape.tensors import Array


def _special() -> Any:
    return importlib.import_module("tape.scipy.special")  # on first use, since SciPy is slow to load


def relu(input: Array) -> Array:
    """``max(input, 0)``. As in PyTorch, the gradient at 0 is 0, where ``np.maximum`` has one half.

    >>> import tape
    >>> tape.nn.relu(tape.tensor([-1.0, 2.0]))
    Tensor([0., 2.], dtype=float64)
    """
    x = array(input)
    return ops.where(x <= 0, 0, x)


def _halves(x: Array) -> tuple[Array, Array]:
    """The positive part and the rest. Selecting against zero is much faster than between two arrays."""
    positive = x > 0
    return ops.where(positive, x, 0), ops.where(positive, 0, x)


def leaky_relu(input: Array, negative_slope: float = 0.01) -> Array:
    """``input`` where it is positive, and ``negative_slope * input`` elsewhere."""
    above, below = _halves(array(input))
    return above + weak(negative_slope) * below


def elu(input: Array, alpha: float = 1.0) -> Array:
    """``input`` where it is positive, and ``alpha * (exp(input) - 1)`` elsewhere."""
    above, below = _halves(array(input))
    return above + weak(alpha) * np.expm1(below)


def tanh(input: Array) -> Array:
    """The same as ``np.tanh``."""
    return np.tanh(array(input))


def sigmoid(input: Array) -> Array:
    """``1 / (1 + exp(-input))``."""
    x = array(input)
    return narrowed(_special().expit(x), x)


def logsigmoid(input: Array) -> Array:
    """``log(sigmoid(input))``."""
    return -_SOFTPLUS(-array(input))


def silu(input: Array) -> Array:
    """``input * sigmoid(input)``."""
    x = array(input)
    return x * sigmoid(x)


def softplus(input: Array, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """``log(1 + exp(beta * input)) / beta``, or ``input`` itself where ``beta * input > threshold``."""
    x, beta = array(input), weak(beta)
    scaled = x * beta
    straight = scaled > threshold
    return ops.where(straight, x, 0) + ops.where(straight, 0, _SOFTPLUS(scaled) / beta)


def _softplus_forward(x: Array) -> tuple[Array, Array]:
    y = np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))  # logaddexp has no vector loop
    return y, y


_SOFTPLUS = Fused(
    "softplus",
    lambda x: (np.logaddexp(x, 0),),
    lambda g, _, x, y: (g * -np.expm1(-y),),
    _softplus_forward,
    elementwise=True,
)


def gelu(input: Array, approximate: str = "none") -> Array:
    """``input`` times the normal distribution function of it, or with ``"tanh"`` the usual approximation."""
    if approximate not in _GATES:
        raise TapeValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}.")
    x = array(input)
    return narrowed(_GELU(x, approximate=approximate), x)


# The gate is (1 + tanh(x * P(x**2))) / 2, with these coefficients. The first set is a minimax fit to the
# normal distribution function, within 3e-8: enough for float32, and ten times as fast as SciPy's.
_GATES = {
    "none": (0.797884941, 0.0363330846, -3.25949734e-05, -5.53061947e-05,
             3.96474462e-06, -1.32263357e-07, 1.75617126e-09),
    "tanh": (math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi)),
}  # fmt: skip


def _polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= x
    total += coefficients[0]
    return total


def _tanh_gate(x: Array, approximate: str) -> Array:
    gate = into(np.tanh, into(np.multiply, _polynomial(np.square(x), _GATES[approximate]), x))
    gate *= 0.5
    gate += 0.5
    return gate


def _gelu(x: Array, approximate: str) -> tuple[Array, Array]:
    # The gate has saturated long before the limit, which keeps the cube finite.
    gate = _special().ndtr(x) if approximate == "none" else _tanh_gate(np.clip(x, -20, 20), approximate)
    return x * gate, gate


@np.errstate(over="ignore")
def _gelu_forward(x: Array, approximate: str) -> tuple[Array, Array]:
    if approximate == "none" and x.dtype != np.float32:
        return _gelu(x, approximate)
    gate = _tanh_gate(x, approximate)
    return x * gate, gate


def _gelu_backward(g: Array, _: list[bool], x: Array, gate: Array, approximate: str) -> tuple[Array]:
    slope = np.square(x)
    if approximate == "none":
        slope *= -0.5
        slope = into(np.exp, slope)
        slope *= 1 / math.sqrt(2 * math.pi)
    else:
        linear, cubic = _GATES[approximate]
        slope = _polynomial(np.minimum(slope, 400), (2 * linear, 6 * cubic)) * gate * (1 - gate)
    slope *= x
    slope += gate
    slope *= g
    return (slope,)


_GELU = Fused("gelu", _gelu, _gelu_backward, _gelu_forward, elementwise=True)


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
