"""Dense layers, normalization, dropout, embeddings and attention."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape import ops
from tape.creation import like
from tape.errors import TapeTypeError, TapeValueError
from tape.gradients.partials import cast
from tape.nn._checks import array, integers, pick, probability, shaped
from tape.tensors import Array


def linear(input: Array, weight: Array, bias: Array = None) -> Array:
    """``input @ weight.T + bias``, for a ``weight`` of shape (out_features, in_features)."""
    x, weight = array(input), array(weight)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise TapeValueError(
            f"linear needs input (..., in_features) and weight (out_features, in_features), but got "
            f"{x.shape} and {weight.shape}."
        )
    leading, (outputs, inputs) = x.shape[:-1], weight.shape
    if len(leading) > 1:  # NumPy would multiply a stack one small matrix at a time
        x = ops.reshape(x, shape=(math.prod(leading), inputs))
    y = x @ ops.transpose(weight, axes=(1, 0))
    if bias is not None:
        y = y + shaped(bias, (outputs,), "bias")
    return ops.reshape(y, shape=(*leading, outputs)) if len(leading) > 1 else y


def embedding(input: Array, weight: Array, padding_idx: int | None = None) -> Array:
    """The rows of ``weight`` that ``input`` numbers. The row ``padding_idx`` gets no gradient.

    The gradient of a large table stays sparse until something other than plain SGD uses it.
    """
    indices, weight = integers(input, "input"), array(weight)
    if weight.ndim != 2:
        raise TapeValueError(f"weight must have shape (rows, width), but it has shape {weight.shape}.")
    rows = pick(weight, indices, name="input")
    if padding_idx is None:
        return rows
    if not -len(weight) <= padding_idx < len(weight):
        raise TapeValueError(f"padding_idx is {padding_idx}, but weight has {len(weight)} rows.")
    return ops.where((indices == padding_idx % len(weight))[..., None], ops.stop_gradient(rows), rows)


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """The mean, the deviations from it, and the variance."""
    x = cast(x, np.promote_types(x.dtype, np.float32))  # squares overflow float16 from 256 on
    share = 1 / max(1, math.prod(x.shape[axis] for axis in axes))
    mean = ops.sum(x, axis=axes, keepdims=True) * share
    centered = x + -mean  # the sign is then flipped on the small array in the backward pass too
    return mean, centered, ops.sum(np.square(centered), axis=axes, keepdims=True) * share


def _narrowed(y: Array, x: Array) -> Array:
    """``y`` in the half precision of ``x``, if it has that."""
    return cast(y, x.dtype) if x.dtype.itemsize == 2 and x.dtype.kind not in "iu" else y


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
    x = array(input)
    shape = tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
    if not shape or x.shape[-len(shape) :] != shape:
        raise TapeValueError(f"The shape of input, {x.shape}, must end with normalized_shape, {shape}.")
    _, centered, variance = _moments(x, tuple(range(x.ndim - len(shape), x.ndim)))
    y = centered * np.reciprocal(np.sqrt(variance + eps))
    if weight is not None:
        y = y * shaped(weight, shape, "weight")
    return _narrowed(y if bias is None else y + shaped(bias, shape, "bias"), x)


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
    x = array(input)
    if x.ndim < 2:
        raise TapeValueError(f"input must have shape (batch, channels, ...), but it has shape {x.shape}.")
    given = {"running_mean": running_mean, "running_var": running_var, "weight": weight, "bias": bias}
    column = x.shape[1:2] + (1,) * (x.ndim - 2)
    mean, variance, scale, shift = (
        value if value is None else ops.reshape(shaped(value, x.shape[1:2], name), shape=column)
        for name, value in given.items()
    )
    if training:
        count = x.shape[0] * math.prod(x.shape[2:])
        if count < 2:
            raise TapeValueError(f"Training needs more than one value per channel, but input is {x.shape}.")
        mean, centered, variance = _moments(x, (0, *range(2, x.ndim)))
        _move_towards([(running_mean, mean), (running_var, variance * (count / (count - 1)))], momentum)
    elif mean is None or variance is None:
        raise TapeValueError("batch_norm needs running_mean and running_var, or training=True.")
    else:
        centered = x - mean
    factor = np.reciprocal(np.sqrt(variance + eps))
    y = centered * (factor if scale is None else factor * scale)
    return _narrowed(y if shift is None else y + shift, x)


def _move_towards(pairs: list[tuple[Array, Array]], momentum: float) -> None:
    pairs = [(running, value) for running, value in pairs if running is not None]
    if any(getattr(running, "dtype", np.dtype(int)).kind in "biu" for running, _ in pairs):
        raise TapeTypeError("Running statistics are updated in place. Pass floating-point variables.")
    for running, value in pairs:
        running[...] = ops.stop_gradient((1 - momentum) * running + momentum * value.reshape(-1))


def dropout(input: Array, p: float = 0.5, training: bool = True, *, generator: Any = None) -> Array:
    """Zero each element with probability ``p``, and scale the rest by ``1 / (1 - p)``.

    Args:
        generator: A ``tape.random.Generator``. There is no global one, so a checkpoint misses no state.
    """
    x, p = array(input), probability(p, "p")
    if not training or not p:
        return x
    if generator is None:
        raise TapeTypeError("Dropout draws random numbers. Pass generator=tape.random.Generator(seed).")
    kept = like(generator.random(x.shape, dtype=np.float32) >= p, x)
    return ops.where(kept, x * (1 / (1 - p) if p < 1 else 0.0), 0)


def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    generator: Any = None,
) -> Array:
    """``softmax(query @ key.mT * scale + mask) @ value``. A query that may see no key gives zeros.

    Args:
        query: Of shape (..., queries, width). ``key`` is (..., keys, width), and ``value`` (..., keys, any).
        attn_mask: Booleans that are true where a query may see a key, or floats to add to the scores.
        is_causal: Let query ``i`` see only the keys up to ``i``.
        scale: By default ``width ** -0.5``.
        generator: For ``dropout_p``, as in ``dropout``.
    """
    q, k, v = array(query), array(key), array(value)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise TapeValueError(
            "Attention needs query (..., queries, width), key (..., keys, width) and value (..., keys, any), "
            f"but got {q.shape}, {k.shape} and {v.shape}."
        )
    scores = (q * (q.shape[-1] ** -0.5 if scale is None else scale)) @ k.mT
    if is_causal:
        scores = scores + _as_bias(np.tri(*scores.shape[-2:], dtype=bool), scores.dtype)
    if attn_mask is not None:
        scores = scores + _as_bias(array(attn_mask), scores.dtype)
    peak = np.max(ops.stop_gradient(scores), axis=-1, keepdims=True)
    blind = peak == -np.inf
    weights = np.exp(scores - ops.where(blind, 0, peak))
    total = weights.sum(-1, keepdims=True) + blind
    # Dividing last touches (queries, width) elements, not (queries, keys).
    return (dropout(weights, dropout_p, generator=generator) @ v) * np.reciprocal(total)


def _as_bias(mask: Array, dtype: np.dtype[Any]) -> Array:
    if mask.dtype.kind in "iu":
        raise TapeTypeError("attn_mask must hold booleans or floats. For 0s and 1s, use .astype(bool).")
    return ops.where(mask, dtype.type(0), dtype.type(-np.inf)) if mask.dtype == bool else cast(mask, dtype)
