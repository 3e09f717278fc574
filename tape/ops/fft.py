"""Discrete Fourier transforms over distinct ``axes``. They neither pad nor crop."""

from typing import Any

import numpy as np
lazy import scipy.fft

from tape.backends.cores import SHARE, thread_count
from tape.dispatch import Family, Op


def _fourier_op(name: str) -> Op:
    one_axis, many_axes = getattr(np.fft, name), getattr(np.fft, f"{name}n")

    def kernel(x: Any, axes: tuple[int, ...], norm: str, n: int | None = None) -> Any:
        lengths = n and [*(x.shape[axis] for axis in axes[:-1]), n]
        if x.size >= 2 * SHARE and x.dtype.char in "fdFD":  # SciPy has the same algorithm, with threads
            threaded = getattr(scipy.fft, f"{name}n")
            return threaded(x, lengths, axes, norm, workers=thread_count())
        return one_axis(x, n, axes[0], norm) if len(axes) == 1 else many_axes(x, lengths, axes, norm)

    return Op(f"{name}n", kernel, Family.LINEAR)


fftn, ifftn, rfftn = map(_fourier_op, ("fft", "ifft", "rfft"))
irfftn = _fourier_op("irfft")  # its attribute n is the length of the result along the last of the axes
