"""Functions that stand in for a library's own, and call it when no argument holds a tensor."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tape.errors import translate
from tape.numpy._arguments import has_tensor
from tape.numpy._protocols import drop_in, implements
from tape.tensors import Array, Placed, Tensor

Function = Callable[..., Any]


def mirrors(original: Function) -> Callable[[Function], Function]:
    """Decorate the version of ``original`` that is for tensors. The result takes any arguments."""

    def decorate(version: Function) -> Function:
        @functools.wraps(original, updated=())
        def function(*args: Any, **kwargs: Any) -> Any:
            if not (has_tensor(args) or has_tensor(kwargs.values())):
                return original(*args, **kwargs)
            try:
                return version(*args, **kwargs)
            except Exception as error:
                raise translate(error, original.__name__) from error.__cause__

        function.__module__, function.__qualname__ = version.__module__, original.__name__  # for pickle
        function.__doc__ = version.__doc__ or f"``{original.__name__}``, for tensors as well as arrays."
        vars(function)["mirrored"] = original
        return function

    return decorate


def overrides(original: Function) -> Callable[[Function], Function]:
    """``mirrors`` for one of NumPy's functions, which will itself hand tensors to the version."""

    def decorate(version: Function) -> Function:
        implements(original)(version)
        return drop_in(original)

    return decorate


def forwarding(module: ModuleType) -> Callable[[str], Any]:
    """The ``__getattr__`` of a module that takes the names it lacks from ``module``."""

    def look_up(name: str) -> Any:
        if name.startswith("__"):  # such as __path__, which would make the module pass for the other
            raise AttributeError(name)
        return getattr(module, name)

    return look_up


def is_batched(x: Array) -> bool:
    """Whether ``x`` has a value for each example of a ``vmap``, so that no shape can depend on it."""
    return isinstance(x, Tensor) and isinstance(x._data, Placed) and x._data.depth > 0
