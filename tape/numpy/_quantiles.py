"""Medians and quantiles. Elements that tie for a rank share its gradient evenly."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from tape import ops
from tape.backends.numpy_kernels import reduced_shape
from tape.dispatch import as_operand
from tape.errors import TapeTypeError, TapeValueError
from tape.numpy._arguments import as_array, as_dtype, as_inexact, axes_of, common_dtype, reject
from tape.numpy._products import arranged
from tape.numpy._protocols import deliver, implements
from tape.numpy._reductions import weights_for
from tape.numpy._sorting import argsort, gathered, shared_among_ties
from tape.tensors import Array

# Hyndman and Fan's two parameters.
_INTERPOLATED = {
    "interpolated_inverted_cdf": (0, 1), "hazen": (0.5, 0.5), "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3), "normal_unbiased": (3 / 8, 3 / 8),
}  # fmt: skip


def _closest_observation(n: Array, q: Array) -> Array:
    place = n * q - 1.5
    return np.floor(place) + np.logical_not(place % 2 == 1)


_DISCRETE: dict[str, Callable[[Array, Array], Array]] = {
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": _closest_observation,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
}


def _place(method: str, n: Array, q: Array) -> Array:
    """Where each quantile lies among ``n`` sorted values. A fraction lies between two of them."""
    if method == "linear":
        return (n - 1) * q
    if method in _DISCRETE:
        return _DISCRETE[method](n, q)
    if method == "midpoint":
        return (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2
    if method == "averaged_inverted_cdf":
        return (np.ceil(n * q - 1) + np.floor(n * q)) / 2
    if method not in _INTERPOLATED:
        raise TapeValueError(f"{method!r} is not one of NumPy's methods for quantiles.")
    alpha, beta = _INTERPOLATED[method]
    return n * q + (alpha + q * (1 - alpha - beta)) - 1


def _as_rows(a: Array, axes: tuple[int, ...]) -> Array:
    """A matrix with one row for each result."""
    kept = [i for i in range(a.ndim) if i not in axes]
    shape = math.prod(a.shape[i] for i in kept), math.prod(a.shape[i] for i in axes)
    return arranged(a, (*kept, *axes), shape)


def _at_ranks(rows: Array, ranks: Array) -> Array:
    """The values that sorting would put at ``ranks``, which has one row in all or one for each row."""
    return gathered(shared_among_ties(gathered(rows, argsort(rows), 1)), ranks, 1)


def _at_known_ranks(a: Array, axes: tuple[int, ...], keepdims: bool, ranks: range) -> list[Array]:
    """The quick way for floats: the value at a rank is the largest of those that do not exceed it.

    There is one rank, or two neighbours.
    """
    parted, shape = (
        ops.partition(_as_rows(a, axes), kth=ranks[-1], axis=1),
        reduced_shape(a.shape, axes, True),
    )
    found = [ops.getitem(parted, index=(slice(None), ranks[-1]))]
    if len(ranks) > 1:
        found.insert(
            0, ops.max(ops.getitem(parted, index=(slice(None), slice(ranks[-1]))), axis=(1,), keepdims=False)
        )
    limits = [arranged(value, (), shape) for value in found]
    return [ops.max(ops.where(a > limit, -np.inf, a), axis=axes, keepdims=bool(keepdims)) for limit in limits]


@lru_cache(maxsize=256)
def _known_place(method: str, count: int, level: float) -> tuple[int, float]:
    """The rank below one quantile, and the fraction of the way to the next."""
    rank, fraction = divmod(min(max(float(_place(method, count, level)), 0), count - 1), 1)
    return int(rank), fraction


def _one_quantile(a: Array, level: float, axis: Any, method: str, keepdims: bool) -> Array:
    axes = axes_of(axis, a.ndim)
    rank, fraction = _known_place(method, math.prod(a.shape[i] for i in axes), level)
    low, *high = _at_known_ranks(a, axes, keepdims, range(rank, rank + 1 + (fraction > 0)))
    if not high:
        return low
    # Equal neighbours must give exactly their value, and halves do even if the gap overflows.
    return low * 0.5 + high[0] * 0.5 if fraction == 0.5 else low + (high[0] - low) * fraction


def _weighted_ranks(rows: Array, weights: Array, q: Array, skip_nan: bool) -> Array:
    reject(weights < 0, "The weights of a quantile cannot be negative.")
    weights = ops.where(np.isnan(rows), 0, weights) if skip_nan else weights
    cdf = gathered(weights, argsort(rows), 1).cumsum(1, float)
    cdf = (cdf / cdf[:, -1:])[:, None]
    return np.sum((cdf < q[..., None]) | (cdf == 0), -1)


def _between(rows: Array, place: Array, last: Array, dtype: np.dtype[Any]) -> Array:
    """Interpolate between the ranks on either side of ``place``."""
    below = np.floor(place)
    ranks = np.concatenate([below, np.minimum(below + 1, last)], 1).astype(np.intp)
    low, high = np.split(as_dtype(_at_ranks(rows, ranks), dtype), 2, axis=1)
    fraction, gap = as_dtype(place - below, dtype), high - low
    return ops.where(fraction < 0.5, low + gap * fraction, high - gap * (1 - fraction))


def _reduced(a: Any, axis: Any, keepdims: bool, skip_nan: bool, lead: Any, compute: Any) -> Array:
    """Apply ``compute(rows, counts)``, whose columns become the leading axes, of shape ``lead``."""
    axes = axes_of(axis, a.ndim)
    rows = _as_rows(a, axes)
    if not rows.shape[1]:
        rows = np.concatenate([as_inexact(rows), np.full((len(rows), 1), np.nan, as_inexact(rows).dtype)], 1)
    missing = np.isnan(rows)
    counts = np.maximum(np.sum(~missing, 1, keepdims=True), 1) if skip_nan else np.full((1, 1), rows.shape[1])
    result = compute(rows, counts)
    if rows.dtype.kind in "fc" and not skip_nan:
        result = result + ops.where(missing.any(1, keepdims=True), result.dtype.type(np.nan), 0)
    shape = [1 if i in axes else n for i, n in enumerate(a.shape) if keepdims or i not in axes]
    return result.T.reshape(*lead, *shape)[()] if lead or shape else result[0, 0]


def _quantile_function(scale: int, skip_nan: bool) -> Callable[..., Array]:
    def quantile(
        a: Any, q: Any, axis: Any = None, out: Array = None, overwrite_input: bool = False,
        method: str = "linear", keepdims: bool = False, *, weights: Any = None,
    ) -> Array:  # fmt: skip
        a, q = as_array(a), as_operand(q)
        if a.dtype.kind == "c":
            raise TapeTypeError("Quantiles are of real values.")
        if weights is not None and method != "inverted_cdf":
            raise TapeValueError("Only the method 'inverted_cdf' takes weights.")
        plain = a.dtype.kind == "f" and a.size and weights is None and not skip_nan
        if plain and type(q) in (int, float) and 0 <= q <= scale:
            return deliver(_one_quantile(a, q / scale, axis, method, keepdims), out)
        levels = as_dtype(as_array(q), float).reshape(1, -1) / scale
        reject(~((levels >= 0) & (levels <= 1)), f"q must be from 0 to {scale}.")

        def compute(rows: Array, counts: Array) -> Array:
            place = np.clip(_place(method, counts, levels), 0, counts - 1)
            if weights is not None:
                spread = np.broadcast_to(weights_for(a, as_array(weights), axis), a.shape)
                place = _weighted_ranks(rows, _as_rows(spread, axes_of(axis, a.ndim)), levels, skip_nan)
            if method in _DISCRETE:
                return _at_ranks(rows, place.astype(np.intp))
            whole = method == "linear" and scale == 1 and common_dtype(q).kind in "iu"
            return _between(rows, place, counts - 1, a.dtype if whole else common_dtype(a, q / scale, 1.0))

        return deliver(_reduced(a, axis, keepdims, skip_nan, np.shape(q), compute), out)

    return quantile


def _median_function(skip_nan: bool) -> Callable[..., Array]:
    def middle(rows: Array, counts: Array) -> Array:
        return np.mean(_at_ranks(rows, np.concatenate([(counts - 1) // 2, counts // 2], 1)), 1, keepdims=True)

    def median(
        a: Any, axis: Any = None, out: Array = None, overwrite_input: bool = False, keepdims: bool = False
    ) -> Array:
        a = as_inexact(a)
        if a.dtype.kind == "f" and a.size and not skip_nan:
            return deliver(_one_quantile(a, 0.5, axis, "linear", keepdims), out)
        return deliver(_reduced(a, axis, keepdims, skip_nan, (), middle), out)

    return median


implements(np.median)(_median_function(skip_nan=False))
implements(np.nanmedian)(_median_function(skip_nan=True))
implements(np.quantile)(_quantile_function(1, skip_nan=False))
implements(np.nanquantile)(_quantile_function(1, skip_nan=True))
implements(np.percentile)(_quantile_function(100, skip_nan=False))
implements(np.nanpercentile)(_quantile_function(100, skip_nan=True))
