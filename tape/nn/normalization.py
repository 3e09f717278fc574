"""Layer and batch normalization."""

import math
from collections.abc import Sequence

import numpy as np

from tape import ops
from tape.compositions import composite
from tape.errors import TapeTypeError, TapeValueError
from tape.gradients.partials import cast
from tape.nn._checks import narrowed, shaped, weak
from tape.numpy._arguments import as_array
from tape.tensors import Array


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    return ops.sum(x, axis=axes, keepdims=True) * (1 / max(1, math.prod(x.shape[axis] for axis in axes)))


def _centered(x: Array, axes: tuple[int, ...]) -> Array:
    wide = cast(x, np.promote_types(x.dtype, np.float32))  # squares overflow float16 from 256 on
    return wide - _mean(wide, axes)


@composite
def _moments(x: Array, axes: tuple[int, ...]) -> Array:
    """The mean and the variance, stacked."""
    mean = _mean(cast(x, np.promote_types(x.dtype, np.float32)), axes)
    return np.stack([mean, _mean(np.square(_centered(x, axes)), axes)])


@composite
def _standardize(x: Array, weight: Array, bias: Array, axes: tuple[int, ...], eps: float) -> Array:
    centered = _centered(x, axes)
    y = centered * np.reciprocal(np.sqrt(_mean(np.square(centered), axes) + eps))
    if weight is not None:
        y = y * weight
    return narrowed(y if bias is None else y + bias, x)


def layer_norm(
    input: Array,
    normalized_shape: int | Sequence[int],
    weight: Array = None,
    bias: Array = None,
    eps: float = 1e-5,
) -> Array:
    """Give the last axes, which have ``normalized_shape``, mean 0 and variance 1; then scale and shift.

    >>> import tape
    >>> tape.nn.layer_norm(tape.tensor([1.0, 3.0]), 2, eps=0)
    Tensor([-1.,  1.], dtype=float64)
    """
    x = as_array(input)
    shape = tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
    if not shape or x.shape[-len(shape) :] != shape:
        raise TapeValueError(f"The shape of input, {x.shape}, must end with normalized_shape, {shape}.")
    weight = weight if weight is None else shaped(weight, shape, "weight")
    bias = bias if bias is None else shaped(bias, shape, "bias")
    return _standardize(x, weight, bias, axes=tuple(range(x.ndim - len(shape), x.ndim)), eps=weak(eps))


def batch_norm(
    input: Array,
    running_mean: Array,
    running_var: Array,
    weight: Array = None,
    bias: Array = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Array:
    """Normalize each channel of an input of shape (batch, channels, ...); then scale and shift.

    With ``training``, the batch's own statistics are used, and the running ones, unless they are ``None``,
    move towards them in place. Otherwise the running ones are used.
    """
    x = as_array(input)
    if x.ndim < 2:
        raise TapeValueError(f"input must have shape (batch, channels, ...), but it has shape {x.shape}.")
    given = {"running_mean": running_mean, "running_var": running_var, "weight": weight, "bias": bias}
    column = x.shape[1:2] + (1,) * (x.ndim - 2)
    mean, variance, scale, shift = (
        value if value is None else ops.reshape(shaped(value, x.shape[1:2], name), shape=column)
        for name, value in given.items()
    )
    if training:
        axes, count = (0, *range(2, x.ndim)), x.shape[0] * math.prod(x.shape[2:])
        if count < 2:
            raise TapeValueError(f"Training needs more than one value per channel, but input is {x.shape}.")
        if running_mean is not None or running_var is not None:
            _track(running_mean, running_var, ops.stop_gradient(x), axes, count, momentum)
        return _standardize(x, scale, shift, axes=axes, eps=weak(eps))
    if mean is None or variance is None:
        raise TapeValueError("batch_norm needs running_mean and running_var, or training=True.")
    factor = np.reciprocal(np.sqrt(variance + weak(eps)))
    y = (x - mean) * (factor if scale is None else factor * scale)
    return narrowed(y if shift is None else y + shift, x)


def _track(
    running_mean: Array, running_var: Array, x: Array, axes: tuple[int, ...], count: int, momentum: float
) -> None:
    if any(getattr(running, "dtype", np.dtype(int)).kind in "biu" for running in (running_mean, running_var)):
        raise TapeTypeError(
            "running_mean and running_var are updated in place, so both must be float variables."
        )
    mean, variance = _moments(x, axes=axes)
    for running, value in (running_mean, mean), (running_var, variance * (count / (count - 1))):
        running[...] = (1 - momentum) * ops.stop_gradient(running) + momentum * value.reshape(-1)
