"""The table of Tape's versions of NumPy's functions, and the ways in which a call reaches it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tape import nests, ops, views
from tape.creation import like
from tape.errors import NotNumericError, TapeTypeError, TapeValueError, UnsupportedError, translate, user_line
from tape.numpy._arguments import as_array, as_dtype, as_mask, has_tensor
from tape.numpy._refused import reason_to_refuse
from tape.tensors import Array, Tensor, is_tracked, leak, read

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""Tape's version of each NumPy function, and of each ufunc that is not a primitive."""

CONSTANT: set[Any] = set()
"""The functions whose results have no gradient."""

NOT_NUMERIC = "only arrays of numbers carry a gradient"
_NO_RULE = "it has no gradient in Tape. Compose it from other functions, or wrap it with tape.register_op"


def implements[F: Callable[..., Any]](*functions: Any) -> Callable[[F], F]:
    """Decorate the version of NumPy's ``functions`` that is used when an argument is a tensor."""

    def register(version: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, version))
        return version

    return register


def constant[F: Callable[..., Any]](*functions: Any) -> Callable[[F], F]:
    """``implements``, for functions whose results have no gradient."""
    CONSTANT.update(functions)
    return implements(*functions)


def name_of(function: Any) -> str:
    """How a program spells ``function``."""
    module = getattr(function, "__module__", None)
    return f"{module}.{function.__name__}" if module else str(function.__name__)


def on_plain_values(function: Any, name: str, args: Any, kwargs: Any, reason: str = _NO_RULE) -> Any:
    """Run NumPy's own function, which is safe when nothing is being differentiated."""

    def plain(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if is_tracked(x):
            raise UnsupportedError(
                f"{name} at {user_line()} cannot take a value that is being recorded: "
                f"{reason_to_refuse(function) or reason}. To drop the gradient, use tape.stop_gradient."
            )
        value = read(x).copy()
        if isinstance(value, np.ndarray):
            value.flags.writeable = False  # a write to this copy would be lost
        return value

    args, kwargs = nests.map_leaves(plain, (args, kwargs))
    return function(*args, **kwargs)


def recover(error: Exception, function: Any, args: Any, kwargs: Any) -> Any:
    """Deal with an error from Tape's version of ``function``. Strings, dates and objects are NumPy's job."""
    name = name_of(function)
    if not isinstance(error, NotNumericError):
        raise translate(error, name) from error.__cause__
    try:
        return on_plain_values(function, name, args, kwargs, NOT_NUMERIC)
    except Exception as second:
        raise translate(second, name) from None


def drop_in(function: Any) -> Callable[..., Any]:
    """``function`` for Tape's namespaces, which also sees tensors in lists and in every argument."""

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if (args and isinstance(args[0], Tensor)) or has_tensor(args) or has_tensor(kwargs.values()):
            try:
                return FUNCTIONS[function](*args, **kwargs)
            except Exception as error:
                return recover(error, function, args, kwargs)
        return function(*args, **kwargs)

    call.__doc__ = f"``{name_of(function)}``, for tensors as well as arrays."
    call.__module__ = f"tape.{function.__module__}"  # where pickle finds it
    return call


def _array_function(_: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    version = FUNCTIONS.get(function)
    if version is None:
        return on_plain_values(function, name_of(function), args, kwargs)
    try:
        return version(*args, **kwargs)
    except Exception as error:
        return recover(error, function, args, kwargs)


Tensor.__array_function__ = _array_function  # type: ignore[attr-defined]


def check_cast(source: Any, target: Any, casting: Any) -> None:
    """Raise unless NumPy's ``casting`` rule allows going from one dtype to the other."""
    if source != target and not np.can_cast(source, target, casting):
        raise TapeTypeError(
            f"Cannot cast {source} to {np.dtype(target)} by the rule {casting!r}. "
            "Cast the value with .astype, or use a wider dtype for the result."
        )


def _is_laid_out_like(value: Tensor, out: Tensor) -> bool:
    """Whether ``out`` can take ``value`` over. Its layout decides which later reshapes are views."""
    new, old = value._data, out._data
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray | np.generic):
        return isinstance(new, np.ndarray) and (new.shape, new.strides) == (old.shape, old.strides)
    return bool(new.shape == old.shape)


def store(out: Array, value: Array, casting: Any = "same_kind", where: Any = True) -> Array:
    """Write a result to ``out``, as the ``out=`` of a ufunc does."""
    check_cast(value.dtype, out.dtype, casting)
    if where is not True:
        value = ops.where(as_mask(where), as_dtype(value, out.dtype), out)
    if value.shape != out.shape and np.broadcast_shapes(value.shape, out.shape) != out.shape:
        raise TapeValueError(f"Cannot write a result of shape {value.shape} into shape {out.shape}.")
    if not isinstance(out, Tensor):
        fix = "`a = a + t` for `a += t`, or an array from tape.numpy to write into"
        out[...] = leak(value, "Writing into an ndarray", fix) if isinstance(value, Tensor) else value
    elif isinstance(value, Tensor) and _is_laid_out_like(value, out):
        views.replace(out, like(as_dtype(value, out.dtype), out))
    else:
        views.write(out, (...,), (), value)
    return out


def deliver(result: Array, out: Array, casting: Any = "unsafe") -> Array:
    """``result``, or ``out`` filled with it, as the ``out=`` of a function does."""
    if out is None:
        return result
    result = as_array(result)
    if result.shape != out.shape:
        raise TapeValueError(f"out has shape {out.shape}, but the result has shape {result.shape}.")
    return store(out, ops.identity(result), casting)
