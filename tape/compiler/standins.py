"""What a function is given, while it is recorded, in place of ndarrays and Python numbers.

A stand-in is a tensor to the engine, so that its ops are recorded, and an ndarray or a number to
everyone else. Whatever cannot be recorded is done on the real value, under a guard.
"""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import nests, ops, views
from tape.backends.numpy_backend import CPU
from tape.compiler.builder import weak_dtype
from tape.compiler.reads import is_engine
from tape.context import local
from tape.dispatch import Op, apply
from tape.graph import Slot
from tape.tensors import Placed, Tensor, next_key, read

set_class: Callable[[Any, type], None] = object.__dict__["__class__"].__set__


_RETURN_BOOL = (np.allclose, np.array_equal, np.array_equiv)


class StandIn(Tensor):
    """A tensor where the plain function has an ndarray or a NumPy scalar."""

    __slots__ = ()
    is_stand_in = True

    def _plain_type(self) -> type:
        return self._data.__class__  # type: ignore[no-any-return]

    @property
    def __class__(self) -> type:
        """``isinstance`` asks this after the real type, so a user's test sees the plain value's type."""
        return type(self) if is_engine(sys._getframe(1).f_globals.get("__name__")) else self._plain_type()

    @__class__.setter
    def __class__(self, kind: type) -> None:
        set_class(self, kind)

    def _real_value(self) -> Any:
        """What the plain function would hold. The recording is then good only for this value."""
        recording = next((r for r in local.context.recorders if hasattr(r, "expose")), None)
        if not isinstance(self._data, np.ndarray):
            return read(self)
        return self._data.copy("K") if recording is None else recording.expose(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._plain_type(), name):
            raise AttributeError(f"{self._plain_type().__name__!r} object has no attribute {name!r}")
        return getattr(self._real_value(), name)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not all(map(is_plain, nests.flatten((args, kwargs))[0])):
            return super().__array_function__(function, types, args, kwargs)  # type: ignore[misc]
        try:
            result = super().__array_function__(function, types, args, kwargs)  # type: ignore[misc]
        except np.linalg.LinAlgError:
            raise
        except TypeError, ValueError:  # NumPy may accept what Tape does not, or raise something else
            return _on_real_values(function, args, kwargs)
        for leaf in nests.flatten(result)[0]:
            if type(leaf) is Tensor:
                set_class(leaf, StandIn)
        return bool(result) if function in _RETURN_BOOL else result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._real_value(), dtype, copy=copy if isinstance(self._data, np.ndarray) else None)

    def __setitem__(self, index: Any, value: Any) -> None:
        if not isinstance(self._data, np.ndarray):
            raise TypeError(f"{self._plain_type().__name__!r} object does not support item assignment")
        super().__setitem__(index, value)

    def __matmul__(self, other: Any) -> Any:
        if all(is_plain(x) and isinstance(getattr(x, "_data", x), np.generic) for x in (self, other)):
            return self._real_value() @ 0  # NumPy's scalars have no such operator
        return super().__matmul__(other)

    def __deepcopy__(self, memo: Any) -> Any:
        return ops.copy(self)

    def __hash__(self) -> int:
        return hash(self._real_value())

    def __repr__(self) -> str:
        super().__repr__()  # tells the recorders
        return repr(self._data)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self._real_value()], 0)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.__reduce__()


def _on_real_values(function: Callable[..., Any], args: Any, kwargs: Any, kind: type = StandIn) -> Any:
    real = lambda x: x._real_value() if isinstance(x, kind) else x  # type: ignore[attr-defined]
    args, kwargs = nests.map_leaves(real, (args, kwargs))
    return function(*args, **kwargs)


def is_plain(x: Any) -> bool:
    """Whether ``x`` would be no tensor in the plain function. A view forgets its class at each write."""
    if not isinstance(x, Tensor):
        return True
    return isinstance(x._link.base if type(x._link) is views.View else x, StandIn)


def stand_in(data: Any) -> StandIn:
    tensor = object.__new__(StandIn)
    tensor._data, tensor._key, tensor._link = data, next_key(), None
    return tensor


class Weak(Placed):
    """The data of a ``Number``. It takes over any op that it enters, to give itself a dtype first."""

    __slots__ = ("name", "recording", "value")
    depth = sys.maxsize

    def __init__(self, value: Any, name: str, recording: Any) -> None:
        super().__init__(CPU, np.array(value if abs(value) < 2**63 else math.inf))
        self.value, self.name, self.recording = value, name, recording

    @property
    def is_live(self) -> bool:
        return self.recording in local.context.recorders

    def to_numpy(self) -> Any:
        return np.array(self.pinned())

    def pinned(self) -> Any:
        if self.recording.is_open:
            self.recording.pin(self.name, self.value)
        return self.value

    def apply(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
        real = [x._data.value if _is_weak(x) else x for x in inputs]
        typed = [x._data.typed(op, real, place) if _is_weak(x) else x for place, x in enumerate(inputs)]
        return apply(op, typed, attrs)

    def typed(self, op: Op, inputs: Sequence[Any], position: int) -> Any:
        """A 0-d input of the dtype that NumPy would give this operand, or failing that, the number."""
        try:
            dtype = weak_dtype(op, inputs, position) if self.is_live else None
            if dtype is not None:
                return self.recording.number_input(self.name, self.value, dtype)
        except OverflowError, TypeError, ValueError:
            pass  # the op itself raises the error that the plain function would
        return self.pinned()


def _is_weak(x: Any) -> bool:
    return isinstance(x, Tensor) and type(x._data) is Weak


class Number(StandIn):
    """Stands for a Python int or float. Its arithmetic is replayed in Python, so it is exactly Python's."""

    __slots__ = ()

    def _plain_type(self) -> type:
        return type(self._data.value)

    def _real_value(self) -> Any:
        return self._data.pinned()

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return self._plain_type()
        if name[0] != "_" and not is_engine(sys._getframe(1).f_globals.get("__name__")):
            return self.__getattr__(name)
        return super().__getattribute__(name)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.where, np.clip):  # elsewhere, a version of Tape's might ask for the dtype
            return super().__array_function__(function, types, args, kwargs)
        return _on_real_values(function, args, kwargs, Number)

    def _window(self, x: Tensor, index: tuple[Any, ...]) -> Any:
        """``x[index]``, where this is the start of the first slice. Only the slice's length is guarded."""
        recording, start, stop, step = self._data.recording, self, index[0].stop, index[0].step
        if not (self._data.is_live and x.shape and step is None and type(stop) in (Number, int)):
            return x[(slice(self._real_value(), stop, step), *index[1:])]
        count = recording.compute(_slice_length, (len(x), start, stop))._real_value()
        rows = recording.compute(_slice_start, (len(x), start)) + np.arange(count)
        step = (ops.getitem, [rows], {"index": (Slot.ARRAY,)})
        window = views.link(ops.getitem(x, rows, **step[2]), x, step)
        return window[(slice(None), *index[1:])] if index[1:] else window

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self

    __copy__ = __deepcopy__

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))

    def __index__(self) -> int:
        return operator.index(self._real_value())

    def __int__(self) -> int:
        return int(self._real_value())

    def __float__(self) -> float:
        return float(self._real_value())

    def __format__(self, spec: str) -> str:
        is_output = self._data.is_live and self._data.recording.is_printing()
        return format(self._data.value if is_output else self._real_value(), spec)

    def __repr__(self) -> str:
        return format(self)


def _slice_length(length: int, start: int, stop: int) -> int:
    return len(range(length)[start:stop])


def _slice_start(length: int, start: int) -> int:
    return range(length)[start:].start


def number(value: Any, name: str, recording: Any) -> Number:
    """A stand-in for ``value``, which generated code has in the local ``name``."""
    result = object.__new__(Number)
    result._data, result._key, result._link = Weak(value, name, recording), next_key(), None
    return result


def _python_operator(name: str, function: Callable[..., Any], reflected: bool = False) -> None:
    on_arrays = getattr(Tensor, name, None)

    def method(self: Number, *others: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        if all(type(x) in (Number, int, float, bool) for x in others) and self._data.is_live:
            return self._data.recording.compute(function, operands)
        if on_arrays and others and isinstance(others[0], Tensor | np.ndarray | np.generic):
            return on_arrays(self, *others)
        return function(*(x._real_value() if type(x) is Number else x for x in operands))

    setattr(Number, name, method)


def _rebinding(name: str) -> None:
    in_place = getattr(Tensor, f"__i{name}__")

    def method(self: StandIn, other: Any) -> Any:
        is_array = isinstance(self._data, np.ndarray)
        return in_place(self, other) if is_array else getattr(self, f"__{name}__")(other)

    setattr(StandIn, f"__i{name}__", method)


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
):
    _python_operator(f"__{_name}__", getattr(operator, f"__{_name}__"))
    _python_operator(f"__r{_name}__", getattr(operator, f"__{_name}__"), reflected=True)
    _rebinding(_name)
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"):
    _python_operator(f"__{_name}__", getattr(operator, _name))
for _function in (round, math.floor, math.ceil, math.trunc, divmod):
    _python_operator(f"__{_function.__name__}__", _function)
_python_operator("__rdivmod__", divmod, reflected=True)
