"""Functions that stand in for a library's own, and call it when no argument holds a tensor."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from tape import ops
from tape.dispatch import as_operand
from tape.errors import translate
from tape.numpy._protocols import implements
from tape.tensors import Array, Placed, Tensor

Function = Callable[..., Any]


def holds_tensor(x: Any) -> bool:
    """Whether ``x`` is a tensor, or nested lists with one inside."""
    return isinstance(x, Tensor) or (isinstance(x, list | tuple) and any(map(holds_tensor, x)))


def mirrors(original: Function) -> Callable[[Function], Function]:
    """Decorate the version of ``original`` that is for tensors. The result takes any arguments."""

    def decorate(version: Function) -> Function:
        @functools.wraps(version)
        def function(*args: Any, **kwargs: Any) -> Any:
            if not (holds_tensor(args) or holds_tensor(tuple(kwargs.values()))):
                return original(*args, **kwargs)
            try:
                return version(*args, **kwargs)
            except Exception as error:
                raise translate(error, original.__name__) from error.__cause__

        function.__name__ = function.__qualname__ = original.__name__
        function.__doc__ = version.__doc__ or f"``{original.__name__}``, for tensors as well as arrays."
        return function

    return decorate


def overrides(original: Function) -> Callable[[Function], Function]:
    """``mirrors`` for one of NumPy's functions, which will itself hand tensors to the version."""
    return lambda version: mirrors(original)(implements(original)(version))


def forwarding(module: ModuleType) -> Callable[[str], Any]:
    """The ``__getattr__`` of a module that takes the names it lacks from ``module``."""

    def look_up(name: str) -> Any:
        if name.startswith("__"):  # such as __path__, which would make the module pass for the other
            raise AttributeError(name)
        return getattr(module, name)

    return look_up


def shaped(x: Any) -> Array:
    """``x`` as something with a shape and a dtype."""
    x = as_operand(x)
    return x if hasattr(x, "dtype") else np.asarray(x)


def inexact(x: Any) -> Array:
    """``x`` as an array of floating-point or complex numbers."""
    x = shaped(x)
    return ops.astype(x, dtype=np.dtype(float)) if x.dtype.kind in "biu" else x


def is_batched(x: Array) -> bool:
    """Whether ``x`` has a value for each example of a ``vmap``, so that no shape or dtype can depend on it."""
    return isinstance(x, Tensor) and isinstance(x._data, Placed) and x._data.depth > 0
