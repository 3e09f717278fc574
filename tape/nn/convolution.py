"""Convolution, as a product of the filters with a matrix of patches."""

import math
from collections.abc import Sequence
from typing import Any

from tape.compositions import composite
from tape.dispatch import Family
from tape.errors import TapeValueError
from tape.gradients.rules import define_joint
from tape.nn._checks import shaped
from tape.nn._windows import Axis, Sizes, axes_of, batch_last, padded, per_axis, windows
from tape.numpy._arguments import as_array
from tape.recording.compounds import compound
from tape.tensors import Array


def _convolve(
    rank: int, input: Array, weight: Array, bias: Array, stride: Any, padding: Any, dilation: Any, groups: int
) -> Array:
    (x, back), weight = batch_last(input, rank), as_array(weight)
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
    is_reversible = all(axis.stride == 1 and max(axis.before, axis.after) <= axis.reach for axis in axes)
    y = (_slide if is_reversible else _filtered)(x, weight, axes=axes, groups=groups)
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 1))


def _patches(x: Array, axes: Sequence[Axis], groups: int) -> Array:
    """A matrix for each group, with a row for each channel and tap, and a column for each window."""
    patches = windows(padded(x, axes, 0), axes, 1)
    return patches.reshape(groups, math.prod(patches.shape[:2]) // groups, math.prod(patches.shape[2:]))


def _filtered(x: Array, weight: Array, axes: Sequence[Axis], groups: int) -> Array:
    patches = _patches(x, axes, groups)
    y = weight.reshape(groups, len(weight) // groups, patches.shape[1]) @ patches
    return y.reshape(len(weight), *(axis.count for axis in axes), x.shape[-1])


def _reverse(g: Array, x: Array, weight: Array, needed: list[bool], axes: Any, groups: int) -> list[Array]:
    """Both gradients come from the patches of ``g``, so those of ``x`` need not be saved."""
    filters, channels, taps = len(weight) // groups, weight.shape[1], math.prod(weight.shape[2:])
    if not needed[0] and channels < filters:
        by_weight = g.reshape(groups, filters, g.size // len(g)) @ _patches(x, axes, groups).mT
        return [None, by_weight.reshape(weight.shape)]
    patches, by_x, by_weight = _patches(g, [axis.reversed() for axis in axes], groups), None, None
    if needed[0]:
        flipped = weight.reshape(groups, filters, channels, taps)[..., ::-1].swapaxes(1, 2)
        by_x = (flipped.reshape(groups, channels, filters * taps) @ patches).reshape(x.shape)
    if needed[1]:
        flipped = patches @ x.reshape(groups, channels, patches.shape[2]).mT
        by_weight = flipped.reshape(groups, filters, taps, channels)[:, :, ::-1].mT.reshape(weight.shape)
    return [by_x, by_weight]


_slide = compound("nn.conv", _filtered, Family.BILINEAR, "x weight")
define_joint(_slide, _reverse)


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
