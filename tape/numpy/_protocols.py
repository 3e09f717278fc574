"""NumPy's two protocols, through which plain ``np.*`` calls on tensors reach Tape."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tape import nests, ops, views
from tape.creation import like
from tape.dispatch import apply, as_operand
from tape.errors import TapeTypeError, TapeValueError, UnsupportedError, translate, user_line
from tape.tensors import Array, Tensor, is_tracked, leak, read

_F = TypeVar("_F", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""Tape's version of each NumPy function, and of each ufunc that is not a primitive."""

NO_ATTRS: dict[str, Any] = {}


def implements(*functions: Any) -> Callable[[_F], _F]:
    """Decorate the version of NumPy's ``functions`` that is used when an argument is a tensor."""

    def register(version: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(functions, version))
        return version

    return register


def on_plain_values(function: Any, name: str, args: Any, kwargs: Any) -> Any:
    """Run NumPy's own function, which is safe when nothing is being differentiated."""

    def plain(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if is_tracked(x):
            raise UnsupportedError(
                f"{name} at {user_line()} has no gradient in Tape. Compose it from other functions, wrap it "
                "with tape.register_op, or pass tape.stop_gradient(x) if no gradient should flow."
            )
        return np.array(read(x))

    args, kwargs = nests.map_leaves(plain, (args, kwargs))
    return function(*args, **kwargs)


def store(out: Array, value: Array, casting: Any = "same_kind") -> Array:
    """Write a result to ``out``, as NumPy's ``out=`` does."""
    if not np.can_cast(value.dtype, out.dtype, casting):
        raise TapeTypeError(f"Cannot write a {value.dtype} result into an array of {out.dtype}.")
    if value.shape != out.shape and np.broadcast_shapes(value.shape, out.shape) != out.shape:
        raise TapeValueError(f"Cannot write a result of shape {value.shape} into shape {out.shape}.")
    if not isinstance(out, Tensor):
        fix = "`a = a + t` for `a += t`, or an array from tape.numpy to write into"
        out[...] = leak(value, "Writing into an ndarray", fix) if isinstance(value, Tensor) else value
    elif value.shape == out.shape and isinstance(value, Tensor):
        views.replace(out, like(value if value.dtype == out.dtype else value.astype(out.dtype), out))
    else:
        views.write(out, (...,), (), value)
    return out


def _array_ufunc(_: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    op = ops.UFUNCS.get(ufunc)
    if op is not None and method == "__call__":
        if not kwargs:
            return apply(op, inputs, NO_ATTRS)
        if kwargs.keys() == {"out"}:
            return store(kwargs["out"][0], as_operand(op(*inputs)))
    name = f"numpy.{ufunc.__name__}" + ("" if method == "__call__" else f".{method}")
    return on_plain_values(getattr(ufunc, method), name, inputs, kwargs)


def _array_function(_: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    version = FUNCTIONS.get(function)
    if version is None:
        return on_plain_values(function, f"{function.__module__}.{function.__name__}", args, kwargs)
    try:
        return version(*args, **kwargs)
    except Exception as error:
        raise translate(error, f"numpy.{function.__name__}") from error.__cause__


Tensor.__array_ufunc__ = _array_ufunc  # type: ignore[attr-defined]
Tensor.__array_function__ = _array_function  # type: ignore[attr-defined]
