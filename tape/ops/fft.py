"""Discrete Fourier transforms over distinct ``axes``. They neither pad nor crop."""

from typing import Any

import numpy as np

from tape.dispatch import Family, Op


def _irfftn(x: Any, axes: tuple[int, ...], norm: Any, n: int) -> Any:
    return np.fft.irfftn(x, [*(x.shape[axis] for axis in axes[:-1]), n], axes, norm)


fftn = Op("fftn", np.fft.fftn, Family.LINEAR)
ifftn = Op("ifftn", np.fft.ifftn, Family.LINEAR)
rfftn = Op("rfftn", np.fft.rfftn, Family.LINEAR)
irfftn = Op("irfftn", _irfftn, Family.LINEAR)  # n is the length of the result along the last of the axes
