"""Convolution, as a product of the filters with a matrix of patches."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tape.errors import TapeValueError
from tape.nn._checks import array, shaped
from tape.nn._fusing import Fused
from tape.nn._windows import Axis, Sizes, axes_of, batch_last, padded, per_axis, taps, windows
from tape.tensors import Array

_BAND_BYTES = 2**22  # an eager convolution never holds all of its patches, which are many times its input


def _convolve(
    rank: int, input: Array, weight: Array, bias: Array, stride: Any, padding: Any, dilation: Any, groups: int
) -> Array:
    (x, back), weight = batch_last(input, rank), array(weight)
    (groups,) = per_axis(groups, 1, "groups")
    if weight.ndim != rank + 2 or weight.shape[1] * groups != len(x) or len(weight) % groups:
        raise TapeValueError(
            f"For {len(x)} input channels and groups={groups}, weight must have shape (out_channels, "
            f"in_channels / groups, *kernel_size), with {rank + 2} axes and groups dividing out_channels, "
            f"but it has shape {weight.shape}."
        )
    axes = axes_of(x, rank, weight.shape[2:], stride, padding, dilation)
    bias = bias if bias is None else shaped(bias, weight.shape[:1], "bias")
    return back(_CONVOLVE(padded(x, axes, 0), weight, bias, axes=axes, groups=groups))


def _product(x: Array, weight: Array, bias: Array, axes: Sequence[Axis], groups: int) -> tuple[Array]:
    patches = windows(x, axes, 1)
    places, depth = patches.shape[2:], math.prod(weight.shape[1:])
    y = weight.reshape(groups, -1, depth) @ patches.reshape(groups, depth, math.prod(places))
    y = y.reshape(len(weight), *places)
    return (y if bias is None else y + bias.reshape(-1, *[1] * len(places)),)


def _bands(x: Array, axes: Sequence[Axis]) -> Iterator[tuple[slice, slice, list[Axis]]]:
    """Bands whose patches fit the cache: their output rows, the input rows that they read, their axes."""
    first, *others = axes
    row_bytes = x.itemsize * len(x) * x.shape[-1] * first.size * math.prod(a.size * a.count for a in others)
    height = max(1, _BAND_BYTES // row_bytes)
    for top in range(0, first.count, height):
        count = min(height, first.count - top)
        length = (count - 1) * first.stride + first.padded - first.slack
        band = Axis(length, first.size, first.stride, first.dilation, 0, 0)
        yield slice(top, top + count), slice(top * first.stride, top * first.stride + length), [band, *others]


def _patches(x: Array, axes: Sequence[Axis], groups: int) -> Array:
    """As ``windows(x, axes, 1)`` in a matrix for each group, with one copy."""
    steps = x.strides[1:-1]
    shape = (len(x), *(a.size for a in axes), *(a.count for a in axes), x.shape[-1])
    strides = [a.dilation * n for a, n in zip(axes, steps)] + [a.stride * n for a, n in zip(axes, steps)]
    view = np.lib.stride_tricks.as_strided(x, shape, (x.strides[0], *strides, x.strides[-1]))
    return view.reshape(groups, -1, math.prod(shape[1 + len(axes) :]))


def _forward(x: Array, weight: Array, bias: Array, axes: Sequence[Axis], groups: int) -> tuple[Array]:
    y = np.empty((len(weight), *(axis.count for axis in axes), x.shape[-1]), x.dtype)
    filters = weight.reshape(groups, len(weight) // groups, -1)
    for rows, read, band in _bands(x, axes):
        np.matmul(filters, _patches(x[:, read], band, groups), out=y[:, rows].reshape(*filters.shape[:2], -1))
    if bias is not None:
        y += bias.reshape(-1, *[1] * (y.ndim - 1))
    return (y,)


def _backward(
    g: Array, needed: list[bool], x: Array, weight: Array, _: Array, axes: Sequence[Axis], groups: int
) -> tuple[Array, ...]:
    g = np.ascontiguousarray(g)
    filters = weight.reshape(groups, len(weight) // groups, -1)
    by_x, by_filters = np.zeros(x.shape, x.dtype) if needed[0] else None, np.zeros_like(filters)
    product = np.multiply if groups == len(weight) else np.matmul  # BLAS is not used for outer products
    for rows, read, band in _bands(x, axes):
        part = g[:, rows].reshape(*filters.shape[:2], -1)
        if needed[1]:
            by_filters += (_patches(x[:, read], band, groups) @ part.mT).mT  # BLAS prefers it tall
        if by_x is not None:
            by_patches, target = (
                product(filters.mT, part).reshape(len(x), -1, *g[:, rows].shape[1:]),
                by_x[:, read],
            )
            for place, index in enumerate(taps(band)):
                target[index] += by_patches[:, place]
    by_bias = np.einsum("ij->i", g.reshape(len(g), -1)) if needed[2] else None
    return by_x, by_filters.reshape(weight.shape), by_bias


_CONVOLVE = Fused("convolution", _product, _backward, _forward)


def conv1d(
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """As ``conv2d``, for an input of shape (batch, in_channels, length).

    >>> import tape
    >>> tape.nn.conv1d(tape.tensor([[[1.0, 4.0, 9.0]]]), [[[-1.0, 1.0]]])
    Tensor([[[3., 5.]]], dtype=float64)
    """
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Slide filters over images. As is usual in neural networks, the filters are not flipped.

    Args:
        input: Of shape (batch, in_channels, height, width). The batch axis is optional.
        weight: Of shape (out_channels, in_channels / groups, kernel height, kernel width).
        bias: Of shape (out_channels,).
        padding: The zeros on each side, or ``"valid"`` for none, or ``"same"`` to keep the size.
        dilation: The spacing of a filter's elements.
        groups: Split the channels into this many independent convolutions.
    """
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)
