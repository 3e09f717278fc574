"""Rules of Fourier transforms. The matrix of a transform is symmetric, so it is its own transpose."""

from typing import Any

import numpy as np

from tape.gradients.partials import Shape
from tape.gradients.rules import define
from tape.numpy._arguments import on_axis
from tape.numpy.fft import OPPOSITE_NORM
from tape.ops import fft
from tape.tensors import Array


def _multiplicity(n: int, axis: int, like: Array) -> Any:
    """How many terms of a full spectrum of length ``n`` each term of the half spectrum stands for."""
    count = np.ones(n // 2 + 1, np.finfo(like.dtype).dtype)
    count[1 : (n + 1) // 2] = 2
    return on_axis(count, axis, like.ndim)


def _rfftn(g: Array, shape: Shape, axes: tuple[int, ...], norm: str) -> Array:
    n = shape[axes[-1]]
    halved = np.conjugate(g) * (1 / _multiplicity(n, axes[-1], g))
    return fft.irfftn(halved, axes=axes, norm=OPPOSITE_NORM[norm], n=n)


def _irfftn(g: Array, axes: tuple[int, ...], norm: str, n: int) -> Array:
    return np.conjugate(fft.rfftn(g, axes=axes, norm=OPPOSITE_NORM[norm])) * _multiplicity(n, axes[-1], g)


define(fft.fftn, lambda g, axes, norm: fft.fftn(g, axes=axes, norm=norm))
define(fft.ifftn, lambda g, axes, norm: fft.ifftn(g, axes=axes, norm=norm))
define(fft.rfftn, _rfftn)
define(fft.irfftn, _irfftn)
