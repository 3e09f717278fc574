"""Dense layers, embeddings and dropout."""

import math
from typing import Any

import numpy as np

from tape import ops
from tape.compositions import composite
from tape.creation import like
from tape.errors import TapeTypeError, TapeValueError
from tape.nn._checks import integers, pick, probability, shaped
from tape.numpy._arguments import as_array
from tape.tensors import Array


def linear(input: Array, weight: Array, bias: Array = None) -> Array:
    """``input @ weight.T + bias``, for a ``weight`` of shape (out_features, in_features)."""
    x, weight = as_array(input), as_array(weight)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise TapeValueError(
            f"linear needs input (..., in_features) and weight (out_features, in_features), but got "
            f"{x.shape} and {weight.shape}."
        )
    return _linear(x, weight, bias if bias is None else shaped(bias, weight.shape[:1], "bias"))


@composite
def _linear(x: Array, weight: Array, bias: Array) -> Array:
    leading, (outputs, inputs) = x.shape[:-1], weight.shape
    if len(leading) > 1:  # NumPy would multiply a stack one small matrix at a time
        x = x.reshape(math.prod(leading), inputs)
    y = x @ weight.T
    if bias is not None:
        y = y + bias
    return y.reshape(*leading, outputs) if len(leading) > 1 else y


def embedding(input: Array, weight: Array, padding_idx: int | None = None) -> Array:
    """The rows of ``weight`` that ``input`` numbers. The row ``padding_idx`` gets no gradient.

    The gradient of a large table stays sparse until something other than plain SGD uses it.
    """
    indices, weight = integers(input, "input"), as_array(weight)
    if weight.ndim != 2:
        raise TapeValueError(f"weight must have shape (rows, width), but it has shape {weight.shape}.")
    rows = pick(weight, indices, name="input")
    if padding_idx is None:
        return rows
    if not -len(weight) <= padding_idx < len(weight):
        raise TapeValueError(f"padding_idx is {padding_idx}, but weight has {len(weight)} rows.")
    return ops.where((indices == padding_idx % len(weight))[..., None], ops.stop_gradient(rows), rows)


def dropout(input: Array, p: float = 0.5, training: bool = True, *, generator: Any = None) -> Array:
    """Zero each element with probability ``p``, and scale the rest by ``1 / (1 - p)``.

    Args:
        generator: A ``tape.random.Generator``. There is no global one, so a checkpoint misses no state.
    """
    x, p = as_array(input), probability(p, "p")
    if not training or not p:
        return x
    if generator is None:
        raise TapeTypeError("Dropout draws random numbers. Pass generator=tape.random.Generator(seed).")
    kept = like(generator.random(x.shape, dtype=np.float32) >= p, x)
    return ops.where(kept, x * (1 / (1 - p) if p < 1 else 0.0), 0)
