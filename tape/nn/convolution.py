"""Convolution, as a product of the filters with a matrix of patches."""

import math
from collections.abc import Sequence
from typing import Any

from tape.compositions import composite
from tape.errors import TapeValueError
from tape.nn._checks import array, shaped
from tape.nn._windows import Axis, Sizes, axes_of, batch_last, padded, per_axis, windows
from tape.tensors import Array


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
    return back(_product(x, weight, bias, axes=tuple(axes), groups=groups))


@composite
def _product(x: Array, weight: Array, bias: Array, axes: Sequence[Axis], groups: int) -> Array:
    patches = windows(padded(x, axes, 0), axes, 1)
    places, depth = patches.shape[2:], math.prod(weight.shape[1:])
    y = weight.reshape(groups, -1, depth) @ patches.reshape(groups, depth, math.prod(places))
    y = y.reshape(len(weight), *places)
    return y if bias is None else y + bias.reshape(-1, *[1] * len(places))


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
