"""A drop-in for ``scipy.fft``. With tensors, ``overwrite_x``, ``workers`` and ``plan`` have no effect."""

import math
import operator
from typing import Any

import numpy as np
from scipy import fft as _scipy

from tape.dispatch import Op
from tape.errors import TapeValueError
from tape.numpy import fft as _numpy
from tape.numpy._arguments import as_inexact, on_axis
from tape.numpy._mirror import Function, mirrors
from tape.numpy.fft import OPPOSITE_NORM
from tape.ops.formulas import conjugate
from tape.ops.matrix_functions import INVERSE_TYPE
from tape.ops.matrix_functions import dct as _dct
from tape.ops.matrix_functions import dst as _dst
from tape.scipy._forwarding import rest_of
from tape.tensors import Array

__all__ = list(_scipy.__all__)
__getattr__ = rest_of(_scipy)


def _one_axis(name: str) -> Function:
    def function(
        x: Any, n: Any = None, axis: int = -1, norm: Any = None, overwrite_x: bool = False,
        workers: Any = None, *, plan: Any = None,
    ) -> Array:  # fmt: skip
        return getattr(_numpy, name)(x, n, axis, norm)

    return mirrors(getattr(_scipy, name))(function)


def _lengths_and_axes(x: Array, s: Any, axes: Any) -> tuple[Any, tuple[int, ...]]:
    s, axes = ((item,) if isinstance(item, int | np.integer) else item for item in (s, axes))
    lengths, axes = _numpy.lengths_and_axes(x, s, axes)
    if len(set(axes)) < len(axes):
        raise TapeValueError(f"All axes must be unique, but they are {axes}.")
    return lengths, axes


def _many_axes(name: str, transform: Function) -> Function:
    default_axes = (-2, -1) if name.endswith("2") else None

    def function(
        x: Any, s: Any = None, axes: Any = default_axes, norm: Any = None, overwrite_x: bool = False,
        workers: Any = None, *, plan: Any = None,
    ) -> Array:  # fmt: skip
        x = as_inexact(x)
        return transform(x, *_lengths_and_axes(x, s, axes), norm)

    return mirrors(getattr(_scipy, name))(function)


def _hfftn(x: Array, s: Any, axes: Any, norm: Any) -> Array:
    return _numpy.irfftn(conjugate(x), s, axes, OPPOSITE_NORM.get(norm, norm))


def _ihfftn(x: Array, s: Any, axes: Any, norm: Any) -> Array:
    return conjugate(_numpy.rfftn(x, s, axes, OPPOSITE_NORM.get(norm, norm)))


fft, ifft, rfft, irfft, hfft, ihfft = map(_one_axis, ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"))
fft2, fftn = (_many_axes(name, _numpy.fftn) for name in ("fft2", "fftn"))
ifft2, ifftn = (_many_axes(name, _numpy.ifftn) for name in ("ifft2", "ifftn"))
rfft2, rfftn = (_many_axes(name, _numpy.rfftn) for name in ("rfft2", "rfftn"))
irfft2, irfftn = (_many_axes(name, _numpy.irfftn) for name in ("irfft2", "irfftn"))
hfft2, hfftn = (_many_axes(name, _hfftn) for name in ("hfft2", "hfftn"))
ihfft2, ihfftn = (_many_axes(name, _ihfftn) for name in ("ihfft2", "ihfftn"))
fftshift = mirrors(_scipy.fftshift)(_numpy.fftshift)
ifftshift = mirrors(_scipy.ifftshift)(_numpy.ifftshift)

# The ends of the input and of the output that SciPy's `orthogonalize` rescales.
_ENDS: dict[tuple[Op, int], tuple[list[int], list[int]]] = {
    (_dct, 1): ([0, -1], [0, -1]),
    (_dct, 2): ([], [0]),
    (_dct, 3): ([0], []),
    (_dst, 2): ([], [-1]),
    (_dst, 3): ([-1], []),
}


def _scaled(x: Array, axis: int, factor: float, ends: list[int], at_ends: float) -> Array:
    if not ends:
        return x if factor == 1 else x * factor
    weights = np.full(x.shape[axis], factor, np.finfo(x.dtype).dtype)
    weights[ends] *= at_ends
    return x * on_axis(weights, axis, x.ndim)


def _trigonometric(name: str, x: Any, kind: int, s: Any, axes: Any, norm: Any, orthogonalize: Any) -> Array:
    """Any of SciPy's variants, as the orthonormal transform between two rescalings."""
    if kind not in INVERSE_TYPE or norm not in OPPOSITE_NORM:
        raise TapeValueError(
            f"Invalid type {kind!r} or norm {norm!r}. See the documentation of scipy.fft.{name}."
        )
    if name.startswith("i"):
        kind, norm = INVERSE_TYPE[kind], OPPOSITE_NORM[norm]
    op, x = _dct if "dct" in name else _dst, as_inexact(x)
    plain = not (norm == "ortho" if orthogonalize is None else orthogonalize)
    before, after = _ENDS.get((op, kind), ([], [])) if plain else ([], [])
    for length, axis in zip(*_lengths_and_axes(x, s, axes)):
        n = x.shape[axis] if length is None else operator.index(length)
        if n < 1:
            raise TapeValueError(f"Invalid number of data points ({n}) specified. It must be positive.")
        x = _scaled(_numpy.resized(x, n, axis), axis, 1, before, math.sqrt(0.5))
        x = op(x, type=kind, axis=axis)
        period = 2 * (n if kind != 1 else n - 1 if op is _dct else n + 1)
        x = _scaled(x, axis, period ** {"ortho": 0, "forward": -0.5}.get(norm, 0.5), after, math.sqrt(2))
    return x


def _trigonometric_pair(name: str) -> tuple[Function, Function]:
    def one_axis(
        x: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None, overwrite_x: bool = False,
        workers: Any = None, orthogonalize: Any = None,
    ) -> Array:  # fmt: skip
        return _trigonometric(name, x, type, n, axis, norm, orthogonalize)

    def many_axes(
        x: Any, type: int = 2, s: Any = None, axes: Any = None, norm: Any = None, overwrite_x: bool = False,
        workers: Any = None, orthogonalize: Any = None,
    ) -> Array:  # fmt: skip
        return _trigonometric(name, x, type, s, axes, norm, orthogonalize)

    return mirrors(getattr(_scipy, name))(one_axis), mirrors(getattr(_scipy, f"{name}n"))(many_axes)


dct, dctn = _trigonometric_pair("dct")
idct, idctn = _trigonometric_pair("idct")
dst, dstn = _trigonometric_pair("dst")
idst, idstn = _trigonometric_pair("idst")
