"""Installs ndarray's operators, attributes and methods on ``Tensor``."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tape import ops, placement
from tape.dispatch import Op, apply
from tape.numpy import _functions, _indexing
from tape.numpy._protocols import FUNCTIONS, NO_ATTRS, store
from tape.tensors import Array, Tensor

_ARITHMETIC = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "matmul": np.matmul, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift,
}  # fmt: skip
_COMPARISONS = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
}  # fmt: skip
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}


def _install(name: str, member: Any) -> None:
    setattr(Tensor, name, member)


def _forward(op: Op) -> Callable[..., Array]:
    return lambda *operands: apply(op, operands, NO_ATTRS)


def _reflected(op: Op) -> Callable[..., Array]:
    return lambda x, other: apply(op, (other, x), NO_ATTRS)


def _augmented(op: Op) -> Callable[..., Array]:
    def method(x: Tensor, other: Any) -> Array:
        result = apply(op, (x, other), NO_ATTRS)
        is_scalar = type(x) is Tensor and not x.shape and not isinstance(x._data, np.ndarray)
        return result if is_scalar else store(x, result)

    return method


for _name, _ufunc in (_ARITHMETIC | _COMPARISONS | _UNARY).items():
    _install(f"__{_name}__", _forward(ops.UFUNCS[_ufunc]))
for _name, _ufunc in _ARITHMETIC.items():
    _install(f"__r{_name}__", _reflected(ops.UFUNCS[_ufunc]))
    _install(f"__i{_name}__", _augmented(ops.UFUNCS[_ufunc]))
for _name in "sum prod mean max min any all argmax argmin cumsum ravel swapaxes astype copy".split():  # noqa: SIM905
    _install(_name, FUNCTIONS[getattr(np, _name)])

_install("__getitem__", _indexing.getitem)
_install("__setitem__", _indexing.setitem)
_install("to_device", placement.to_device)
_install("reshape", lambda x, *shape: _functions.reshape(x, shape[0] if len(shape) == 1 else shape))
_install("transpose", lambda x, *axes: _functions.transpose(x, axes[0] if len(axes) == 1 else axes or None))
_install("T", property(_functions.transpose))
_install("mT", property(lambda x: _functions.swapaxes(x, -1, -2)))
_install("real", property(ops.real))
_install("imag", property(ops.imag))
