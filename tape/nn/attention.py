"""Attention."""

from typing import Any

import numpy as np

from tape import ops
from tape.compositions import composite
from tape.creation import like
from tape.errors import TapeTypeError, TapeValueError
from tape.gradients.partials import cast
from tape.nn._checks import probability, weak
from tape.nn.layers import dropout
from tape.numpy._arguments import as_array
from tape.tensors import Array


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
    q, k, v = as_array(query), as_array(key), as_array(value)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise TapeValueError(
            "Attention needs query (..., queries, width), key (..., keys, width) and value (..., keys, any), "
            f"but got {q.shape}, {k.shape} and {v.shape}."
        )
    dtype = np.result_type(q.dtype, k.dtype, 1.0)
    shape = (*np.broadcast_shapes(q.shape[:-2], k.shape[:-2]), q.shape[-2], k.shape[-2])
    bias = _as_bias(np.tri(*shape[-2:], dtype=bool), dtype) if is_causal else None
    if attn_mask is not None:
        mask = _as_bias(as_array(attn_mask), dtype)
        if mask.ndim > len(shape) or any(m not in (1, n) for m, n in zip(mask.shape[::-1], shape[::-1])):
            raise TapeValueError(f"attn_mask has shape {mask.shape}, which does not broadcast to {shape}.")
        bias = mask if bias is None else bias + mask
    kept = None
    if probability(dropout_p, "dropout_p"):
        kept = dropout(like(np.ones(shape, dtype), q), dropout_p, generator=generator)
    return _attend(q, k, v, bias, kept, scale=q.shape[-1] ** -0.5 if scale is None else weak(scale))


@composite
def _attend(q: Array, k: Array, v: Array, bias: Array, kept: Array, scale: float) -> Array:
    scores = (q * scale) @ k.mT
    if bias is not None:
        scores = scores + bias
    peak = ops.max(ops.stop_gradient(scores), axis=(scores.ndim - 1,), keepdims=True)
    blind = peak == -np.inf
    weights = np.exp(scores - ops.where(blind, 0, peak))
    # Dividing last touches (queries, width) elements, not (queries, keys).
    return (weights if kept is None else weights * kept) @ v * np.reciprocal(_row_sums(weights) + blind)


def _row_sums(x: Array) -> Array:
    return ops.sum(x, axis=(x.ndim - 1,), keepdims=True)


def _as_bias(mask: Array, dtype: np.dtype[Any]) -> Array:
    if mask.dtype.kind in "iu":
        raise TapeTypeError("attn_mask must hold booleans or floats. For 0s and 1s, use .astype(bool).")
    return ops.where(mask, dtype.type(0), dtype.type(-np.inf)) if mask.dtype == bool else cast(mask, dtype)
