"""A drop-in for ``numpy.polynomial``, in which each family's ``val``, ``vander``, ``der`` and ``fit`` take tensors.

>>> import tape, tape.numpy as np
>>> print(tape.grad(np.polynomial.chebyshev.chebval)(0.25, [0, 0, 1]))
1.0
"""

import functools
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from tape.errors import TapeValueError
from tape.numpy._arguments import as_array, as_inexact
from tape.numpy._mirror import forwarding, mirrors
from tape.numpy._polynomials import scaled_fit
from tape.numpy._protocols import on_plain_values
from tape.numpy._shapes import with_ndim
from tape.tensors import Array

__path__: list[str] = []  # so that the families can be imported as submodules
__getattr__ = forwarding(np.polynomial)

Step = Callable[[int, Array, Array, Array], Array]
"""From a degree ``n``, ``x`` and the polynomials of degrees ``n`` and ``n - 1``, to the next polynomial."""

_FAMILIES: dict[str, tuple[str, Step]] = {
    "polynomial": ("poly", lambda n, x, p, q: x * p),
    "chebyshev": ("cheb", lambda n, x, p, q: (2 if n else 1) * x * p - q),
    "legendre": ("leg", lambda n, x, p, q: ((2 * n + 1) * x * p - n * q) / (n + 1)),
    "laguerre": ("lag", lambda n, x, p, q: ((2 * n + 1 - x) * p - n * q) / (n + 1)),
    "hermite": ("herm", lambda n, x, p, q: 2 * (x * p - n * q)),
    "hermite_e": ("herme", lambda n, x, p, q: x * p - n * q),
}


def _basis(step: Step, x: Array, count: int) -> Iterator[Array]:
    previous: Array = 0
    current = np.ones(x.shape, x.dtype)
    for degree in range(count):
        if degree:
            previous, current = current, step(degree - 1, x, current, previous)
        yield current


def _family(name: str, prefix: str, step: Step) -> ModuleType:
    original, module = getattr(np.polynomial, name), ModuleType(f"{__name__}.{name}")

    def val(x: Any, c: Any, tensor: bool = True) -> Array:
        c = with_ndim(as_inexact(c), 1)
        x = np.asarray(x, c.real.dtype) if type(x) in (int, float) else as_inexact(x)
        c = c.reshape(c.shape + (1,) * x.ndim) if tensor else c
        return functools.reduce(np.add, (weight * p for weight, p in zip(c, _basis(step, x, len(c)))))

    def vander(x: Any, deg: int) -> Array:
        if deg < 0:
            raise TapeValueError("deg must be non-negative")
        return np.stack([*_basis(step, with_ndim(as_array(x) + 0.0, 1), deg + 1)], axis=-1)

    def der(c: Any, m: int = 1, scl: Any = 1, axis: int = 0) -> Array:
        c = with_ndim(as_inexact(c), 1)
        matrix = getattr(original, f"{prefix}der")(np.eye(c.shape[axis], dtype=c.real.dtype), m)
        return np.moveaxis(np.tensordot(matrix, c, (1, axis)), 0, axis) * scl**m

    def fit(x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None) -> Any:
        if full or np.ndim(deg):
            label, arguments = f"{prefix}fit with full= or a list of degrees", (x, y, deg, rcond, full, w)
            return on_plain_values(getattr(original, f"{prefix}fit"), label, arguments, {})
        return scaled_fit(vander(x, deg), as_inexact(y), rcond, w)[0][0]

    version: Any
    for version in (val, vander, der, fit):
        version.__module__, key = module.__name__, prefix + version.__name__
        setattr(module, key, mirrors(getattr(original, key))(version))
    vars(module).update(__getattr__=forwarding(original), __all__=original.__all__)
    sys.modules[module.__name__] = module
    return module


globals().update({name: _family(name, *parts) for name, parts in _FAMILIES.items()})
