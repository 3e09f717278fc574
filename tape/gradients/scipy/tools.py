"""What the rules of special functions have in common."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tape import ops
from tape.errors import NoGradientError
from tape.gradients.partials import cast
from tape.gradients.rules import Formula
from tape.numpy._arguments import as_array
from tape.tensors import Array, Tensor


def double(x: Any) -> Array:
    x = as_array(x)
    return cast(x, np.result_type(x.dtype, float))


def in_double(slope: Formula) -> Formula:
    """Run ``slope`` in double precision, because its terms cancel more digits than float32 has."""
    return functools.wraps(slope)(lambda *args, **options: slope(*map(double, args), **options))


def fast(ufunc: np.ufunc) -> Formula:
    """``ufunc`` as an op, which uses every core on a large ndarray too."""
    return ops.UFUNCS[ufunc]


def unless(rare: Array, exception: Callable[[], Array], usual: Array) -> Array:
    """``where(rare, exception(), usual)``. On plain arrays, the exception costs nothing unless it occurs."""
    return np.where(rare, exception(), usual) if isinstance(rare, Tensor) or rare.any() else usual


def no_gradient(function: str, argument: str) -> Formula:
    """The formula for an argument that has none. It fails only if that gradient is wanted."""

    def refuse(g: Array) -> Array:
        raise NoGradientError(
            f"scipy.special.{function} has no gradient with respect to {argument}. "
            "Pass that argument as a plain number, or through tape.stop_gradient."
        )

    return refuse


_STENCIL = (5 / 6, -5 / 21, 5 / 84, -5 / 504, 1 / 1260)


def by_differences(f: Callable[[Array], Array], at: Array, rate: Array) -> Array:
    """The derivative of an analytic ``f`` that changes no faster than ``exp(rate * at)``.

    A tenth-order central difference is then good to about twelve digits of ``rate * f``.
    """
    step = np.exp2(np.floor(np.log2(0.125 / ops.stop_gradient(rate))))  # a power of two adds exactly
    return sum(weight * (f(at + k * step) - f(at - k * step)) for k, weight in enumerate(_STENCIL, 1)) / step
