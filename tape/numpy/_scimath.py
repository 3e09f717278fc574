"""``numpy.emath``, whose functions turn complex when an argument leaves their real domain."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tape.numpy._arguments import as_array, as_dtype
from tape.numpy._protocols import implements
from tape.tensors import Array


def _negative(x: Array) -> Array:
    return x < 0


def _in_domain(x: Any, outside: Callable[[Array], Array] = _negative) -> Array:
    x = as_array(x)
    leaves = x.dtype.kind != "c" and np.any(outside(x))
    return as_dtype(x, np.complex64 if x.dtype.char in "bBhHf" else np.complex128) if leaves else x


def _extend(name: str, outside: Callable[[Array], Array]) -> None:
    implements(getattr(np.emath, name))(lambda x: getattr(np, name)(_in_domain(x, outside)))


for _name in ("sqrt", "log", "log2", "log10"):
    _extend(_name, _negative)
for _name in ("arcsin", "arccos", "arctanh"):
    _extend(_name, lambda x: abs(x) > 1)

implements(np.emath.logn)(lambda n, x: np.log(_in_domain(x)) / np.log(_in_domain(n)))


@implements(np.emath.power)
def power(x: Any, p: Any) -> Array:
    p = as_array(p)
    return np.power(_in_domain(x), p * 1.0 if p.dtype.kind == "i" and np.any(p < 0) else p)
