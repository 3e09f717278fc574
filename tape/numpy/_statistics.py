"""Covariances and histograms."""

import math
import operator
from typing import Any

import numpy as np

from tape import ops
from tape.errors import TapeTypeError, TapeValueError
from tape.graph import Slot
from tape.numpy._arguments import as_array, as_dtype, common_dtype, on_axis, plain, reject
from tape.numpy._creation import linspace
from tape.numpy._protocols import implements
from tape.numpy._reductions import average
from tape.numpy._shapes import flat, with_ndim
from tape.numpy._sorting import searchsorted
from tape.ops.formulas import conjugate
from tape.tensors import Array


def _observation_weights(weights: Any, count: int, name: str) -> Array:
    weights = as_dtype(as_array(weights), float)
    if weights.shape != (count,):
        raise TapeValueError(
            f"{name} needs one weight for each of {count} observations, not {weights.shape}."
        )
    reject(weights < 0, f"{name} cannot be negative.")
    return weights


@implements(np.cov)
def cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None, fweights: Any = None,
    aweights: Any = None, *, dtype: Any = None,
) -> Array:  # fmt: skip
    given = [as_array(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise TapeValueError("cov takes vectors and matrices.")
    dtype = common_dtype(*given, np.float64(0)) if dtype is None else dtype
    rows = [with_ndim(as_dtype(x, dtype), 2) for x in given]
    # NumPy leaves a single row of y as it is, but not one of m.
    turned = [not rowvar and (x.ndim == 2 if x is given[0] else len(r) != 1) for x, r in zip(given, rows)]
    data = np.concatenate([r.T if turn else r for r, turn in zip(rows, turned)])
    ddof, count = int(not bias) if ddof is None else ddof, data.shape[1]
    weights = None if fweights is None else _observation_weights(fweights, count, "fweights")
    freedom = (count if weights is None else weights.sum()) - ddof
    if aweights is not None:
        importance = _observation_weights(aweights, count, "aweights")
        weights = importance if weights is None else weights * importance
        freedom = weights.sum() - ddof * (weights * importance).sum() / weights.sum()
    centred = data - as_dtype(average(data, 1, weights, keepdims=True), dtype)
    scatter = centred @ conjugate(centred if weights is None else centred * weights).T
    return as_dtype(scatter / np.maximum(freedom, 0), scatter.dtype).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    spread = np.sqrt(covariance.diagonal().real)
    result = covariance / spread[:, None] / spread
    # Only rounding can leave [-1, 1], so the clip must not touch the gradient.
    value = ops.stop_gradient(result).real
    return result + (value.clip(-1, 1) - value)


def _totals(positions: Array, weights: Array, length: int) -> Array:
    dtype = np.intp if weights is None else weights.dtype
    return ops.add_at(
        np.zeros(length, dtype), 1 if weights is None else weights, positions, index=(Slot.ARRAY,)
    )


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Array:
    x = as_array(x)
    if x.dtype.kind not in "biu":
        raise TapeTypeError(f"bincount counts integers, not {x.dtype}.")
    weights = weights if weights is None else as_dtype(as_array(weights), float)
    if x.ndim != 1 or (weights is not None and weights.shape != x.shape) or minlength < 0:
        raise TapeValueError("bincount takes a vector, weights of its length, and a minlength of 0 or more.")
    x = as_dtype(x, np.intp)
    reject(x < 0, "bincount cannot count negative integers.")
    length = int(np.maximum(x.max() + 1, minlength)) if x.size else minlength
    return _totals(x, weights, length)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    a = flat(a)
    if isinstance(bins, str):
        bounds = range and (plain(range[0]), plain(range[1]))
        bins = len(np.histogram_bin_edges(plain(a), bins, bounds, plain(weights))) - 1
    if np.ndim(bins):
        edges = as_array(bins)
        reject(edges[:-1] > edges[1:], "The edges of bins must rise.")
        return edges
    if operator.index(bins) < 1:
        raise TapeValueError(f"There must be at least one bin, not {bins}.")
    low, high = range if range is not None else (a.min(), a.max()) if a.size else (0, 1)
    reject(np.logical_not(np.isfinite(high - low) & (low <= high)), "The range must be finite, and rise.")
    dtype, margin = common_dtype(a, low, high, 1.0), 0.5 * (low == high)
    return linspace(low - margin, high + margin, bins + 1, dtype=dtype)


def _binned(columns: list[Array], edges: list[Array], weights: Any, density: Any) -> Array:
    """The total weight in each cell. Two more bins on each axis catch what lies outside."""
    cells, shape = 0, [len(each) + 1 for each in edges]
    for column, each in zip(columns, edges):
        cells = cells * (len(each) + 1) + searchsorted(each, column, "right") - (column == each[-1])
    if weights is not None and np.size(weights) != np.size(cells):
        raise TapeValueError("A histogram needs one weight for each sample.")
    totals = _totals(cells, weights if weights is None else flat(weights), math.prod(shape))
    totals = totals.reshape(shape)[(slice(1, -1),) * len(shape)]
    if not density:
        return totals
    result = totals / totals.sum()
    for axis, each in enumerate(edges):
        result = result / on_axis(as_dtype(each[1:] - each[:-1], float), axis, len(edges))
    return result


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    edges = histogram_bin_edges(a, bins, range, weights)
    return _binned([flat(a)], [edges], weights, density), edges


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    columns = [*sample.T] if getattr(sample, "ndim", 0) == 2 else [*with_ndim(as_array(sample), 2)]
    bins = bins if np.iterable(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    edges = [histogram_bin_edges(*each) for each in zip(columns, bins, ranges, strict=True)]
    return as_dtype(_binned(columns, edges, weights, density), float), edges


@implements(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    shared = np.iterable(bins) and len([*bins]) > 2
    totals, edges = histogramdd([x, y], [bins, bins] if shared else bins, range, density, weights)
    return totals, *edges
