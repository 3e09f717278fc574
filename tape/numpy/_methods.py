"""Installs ndarray's operators, attributes and methods on ``Tensor``."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tape import ops, placement, views
from tape.dispatch import entry_point
from tape.errors import TapeValueError, translate
from tape.numpy import _creation, _elementwise, _indexing, _shapes
from tape.numpy._arguments import shape_of
from tape.numpy._foreign import Labelled, labelled_operator
from tape.numpy._protocols import FUNCTIONS, recover, store
from tape.ops.formulas import conjugate
from tape.tensors import Array, Tensor
from tape.variables import Variable

_ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "matmul": np.matmul, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift,
}  # fmt: skip
_COMPARISONS: dict[str, np.ufunc] = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
}  # fmt: skip
_UNARY: dict[str, np.ufunc] = {
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
_SAME_AS_FUNCTIONS = (
    "all", "any", "argmax", "argmin", "argpartition", "argsort", "astype", "choose", "clip", "cumprod",
    "cumsum", "diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "put", "ravel", "repeat", "round",
    "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace", "var",
)  # fmt: skip

_square, _power = entry_point(ops.UFUNCS[np.square]), entry_point(ops.UFUNCS[np.power])


def install(name: str, member: Any) -> None:
    setattr(Tensor, name, member)


def _pow(x: Tensor, y: Any) -> Array:
    return _square(x) if type(y) is int and y == 2 else _power(x, y)  # as ndarray does


def _augmented(operator: Callable[..., Array]) -> Callable[..., Array]:
    def method(x: Tensor, other: Any) -> Array:
        result = operator(x, other)
        return result if views.is_scalar(x) and not isinstance(x, Variable) else store(x, result)

    return method


def _from_function(function: Any) -> Callable[..., Any]:
    version = FUNCTIONS[function]

    def method(*args: Any, **kwargs: Any) -> Any:
        try:
            return version(*args, **kwargs)
        except Exception as error:
            return recover(error, getattr(np.ndarray, function.__name__), args, kwargs)

    method.__name__, method.__doc__ = function.__name__, f"The same as ``numpy.{function.__name__}``."
    return method


def reshape(x: Tensor, *shape: Any, order: Any = "C", copy: bool | None = None) -> Array:
    """The same elements in another shape, given as one tuple or as several lengths."""
    given = shape[0] if len(shape) == 1 else shape
    try:
        if order == "C" and copy is None:
            return views.reshape(x, _shapes.completed(x._data.shape, shape_of(given)))
        return _shapes.reshape(x, given, order, copy=copy)
    except Exception as error:
        raise translate(error, "reshape") from None


def transpose(x: Tensor, *axes: Any) -> Array:
    """A view with the axes reversed, or in the order given."""
    try:
        return _shapes.transpose(x, axes[0] if len(axes) == 1 else axes or None)
    except Exception as error:
        raise translate(error, "transpose") from None


def copy(x: Tensor, order: Any = "C") -> Array:
    """A tensor with the same value that shares no writes with this one."""
    return ops.copy(x) if order == "C" else _creation.copy(x, order)


def flatten(x: Tensor, order: Any = "C") -> Array:
    """A copy with one dimension."""
    return ops.copy(_shapes.ravel(x, order))


def fill(x: Tensor, value: Any) -> None:
    """Set every element to ``value``."""
    if np.ndim(value):
        raise TapeValueError("fill takes a scalar. To write an array, use x[...] = value.")
    x[...] = value


def sort(x: Tensor, axis: int = -1, *args: Any, **options: Any) -> None:
    """Sort in place."""
    store(x, np.sort(x, axis, *args, **options))


def partition(x: Tensor, kth: Any, axis: int = -1, *args: Any, **options: Any) -> None:
    """Partition in place."""
    store(x, np.partition(x, kth, axis, *args, **options))


def compress(x: Tensor, condition: Any, axis: Any = None, out: Array = None) -> Array:
    """The slices along ``axis`` for which ``condition`` holds."""
    return np.compress(condition, x, axis, out)


for _name, _ufunc in (_ARITHMETIC | _COMPARISONS | _UNARY).items():
    install(f"__{_name}__", _pow if _name == "pow" else entry_point(ops.UFUNCS[_ufunc]))
for _name, _ufunc in _ARITHMETIC.items():
    install(f"__r{_name}__", entry_point(ops.UFUNCS[_ufunc], reflected=True))
    install(f"__i{_name}__", _augmented(getattr(Tensor, f"__{_name}__")))
for _name in _SAME_AS_FUNCTIONS:
    install(_name, _from_function(getattr(np, _name)))
for _method in (reshape, transpose, copy, flatten, fill, sort, partition, compress, conjugate):
    install(_method.__name__, _method)

for _name in [*_ARITHMETIC, *_COMPARISONS, *_UNARY, *(f"r{name}" for name in _ARITHMETIC)]:
    _operator = labelled_operator(getattr(Tensor, f"__{_name}__"), f"__{_name}__")
    setattr(Labelled, f"__{_name}__", _operator)
    if _name in _ARITHMETIC:  # Python lets a subclass on the right go first, but Labelled is not a Variable
        setattr(Variable, f"__{_name}__", _operator)

install("conj", conjugate)
install("to_device", placement.to_device)
install("__getitem__", _indexing.getitem)
install("__setitem__", _indexing.setitem)
install("__divmod__", lambda x, y: (x // y, x % y))
install("__rdivmod__", lambda x, y: (y // x, y % x))
install("__contains__", lambda x, value: bool(np.any(x == value)))
install("T", property(_shapes.reversed_axes))
install("mT", property(_shapes.matrix_transpose))
install("real", property(_elementwise.real, lambda x, value: _indexing.setitem(x.real, ..., value)))
install("imag", property(_elementwise.imag, lambda x, value: _indexing.setitem(x.imag, ..., value)))
install("itemsize", property(lambda x: x.dtype.itemsize))
install("nbytes", property(lambda x: x.dtype.itemsize * x.size))
