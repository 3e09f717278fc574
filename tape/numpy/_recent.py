"""Functions that only newer releases of NumPy have."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.errors import TapeValueError
from tape.numpy import _reductions
from tape.numpy._arguments import along
from tape.numpy._polynomials import polyvalnd
from tape.numpy._protocols import implements
from tape.numpy._shapes import flat_or_axis
from tape.numpy._sorting import argsort, gathered
from tape.tensors import Array


def minmax(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> tuple[Array, ...]:
    initials = initial if isinstance(initial, tuple) else (initial, initial)
    each = zip((_reductions.min, _reductions.max), out or (None, None), initials, strict=True)
    return tuple(extreme(a, axis, target, keepdims, start, where) for extreme, target, start in each)


def top_k(a: Any, k: int, /, *, axis: Any = -1, mode: str = "largest", sorted: bool = True) -> Any:
    a, axis = flat_or_axis(a, axis)
    if mode not in ("largest", "smallest") or not 0 <= operator.index(k) <= a.shape[axis]:
        raise TapeValueError(f"top_k takes a k from 0 to {a.shape[axis]}, and 'largest' or 'smallest'.")
    positions = argsort(a, axis, stable=True, descending=mode == "largest")[along(axis, slice(k))]
    return gathered(a, positions, axis), positions


RECENT: dict[str, tuple[Any, Callable[..., Any]]] = {
    "minmax": (np, minmax),
    "top_k": (np, top_k),
    "polyvalnd": (np.polynomial.polynomial, polyvalnd),
    "minimummaximum": (np._core.umath, lambda x, y: (np.minimum(x, y), np.maximum(x, y))),  # type: ignore[attr-defined]
}

for _name, (_module, _version) in RECENT.items():
    if hasattr(_module, _name):
        implements(getattr(_module, _name))(_version)
