"""``Tensor``: a handle to an immutable array, and the checked ways of getting that array out."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tape.backends.base import Backend
from tape.context import Exit, local
from tape.errors import LeakError, TapeError, TapeTypeError, translate, user_line
from tape.postponed import value_of

Array = Any
"""A tensor, an ndarray or a scalar. Ops and rules take any of them."""

next_key = itertools.count(1).__next__
"""Keys name values and only grow, so they also tell which of two values is older."""


class Placed:
    """The data of a tensor that is not a NumPy array: it is on a device, or batched by ``vmap``."""

    __slots__ = ("backend", "buffer", "dtype", "shape")
    depth = 0  # an op is handled by the deepest of its inputs

    def __init__(self, backend: Backend, buffer: Any) -> None:
        self.backend = backend
        self.buffer = buffer
        self.shape: tuple[int, ...] = buffer.shape
        self.dtype: np.dtype[Any] = buffer.dtype

    def to_numpy(self) -> np.ndarray[Any, Any]:
        return self.backend.to_numpy(self.buffer)

    def describe(self) -> str:
        try:
            text = np.array2string(self.to_numpy(), separator=", ")
        except TapeError:  # it is sharded, or JAX is tracing it
            text = f"shape={self.shape}"
        return f"{text}, device={self.backend.name!r}"

    def apply(self, op: Any, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
        """Run ``op`` and offer it to the recorders. Only data with a ``depth`` is asked to."""
        raise NotImplementedError


class Tensor:
    """An array whose operations can be recorded. Make one with ``tape.tensor``.

    It has ndarray's operators, attributes and methods, and NumPy's functions accept it.
    """

    # _data is an ndarray, a NumPy scalar or a Placed; a write swaps it unless nothing else holds it.
    # _link ties a view to its base, or a base to its views.
    __slots__ = ("__weakref__", "_data", "_key", "_link")
    _data: Any
    _key: int
    _link: Any

    is_stand_in: ClassVar[bool] = False  # for an ndarray or a number, while `function` records
    __array_priority__ = 1000
    __pandas_priority__ = 5000
    __hash__: ClassVar[Any] = None

    def __init__(self, *_: Any, **__: Any) -> None:
        raise TapeTypeError("Make a tensor with tape.tensor(x), not by calling Tensor.")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._data.dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        size = 1
        for length in self.shape:
            size *= length
        return size

    @property
    def device(self) -> str:
        """The name of the device that holds the tensor."""
        return self._data.backend.name if isinstance(self._data, Placed) else "cpu"

    def __len__(self) -> int:
        if not self.shape:
            raise TapeTypeError("len() of a 0-d tensor")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape:
            raise TapeTypeError("iteration over a 0-d tensor")
        return map(self.__getitem__, range(len(self)))

    def numpy(self) -> np.ndarray[Any, Any]:
        """A writable copy of the value. No gradient flows through it."""
        return np.array(read(self))

    def item(self, *index: Any) -> Any:
        """One element as a Python scalar. No gradient flows through it."""
        return _convert(lambda value: value.item(*index), read(self))

    def tolist(self) -> Any:
        return leak(self, "tensor.tolist()", "list(tensor)").tolist()

    def __bool__(self) -> bool:
        return bool(_convert(bool, read(self)))

    def __int__(self) -> int:
        return int(_convert(int, read(self)))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TapeTypeError("Only a 0-d integer tensor can be used as an integer.")
        return operator.index(read(self))

    def __float__(self) -> float:
        return float(_convert(float, leak(self, "Converting to float", _FLOAT_FIX)))

    def __complex__(self) -> complex:
        return complex(_convert(complex, leak(self, "Converting to complex", _FLOAT_FIX)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        value = leak(self, "Converting to an ndarray", _ARRAY_FIX)
        array = np.array(value, dtype, copy=copy if isinstance(value, np.ndarray) else None)
        if array is value:  # a tape may have saved it
            array = array.view()
            array.flags.writeable = False
        return array

    def __repr__(self) -> str:
        _announce(self, Exit.TEXT)
        data, name = self._data, type(self).__name__
        if isinstance(data, Placed):
            return f"{name}({data.describe()}, dtype={data.dtype})"
        text = np.array2string(np.asarray(data), separator=", ", prefix=f"{name}(")
        return f"{name}({text}, dtype={data.dtype})"

    def __str__(self) -> str:
        return format(self, "")

    def __format__(self, spec: str) -> str:
        try:
            return format(read(self, Exit.TEXT), spec)
        except TapeError:  # it is batched or sharded, and has no one value to show
            return repr(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return wrap, (leak(self, "Pickling", "tape.stop_gradient(tensor)"),)

    if TYPE_CHECKING:
        # tape.numpy installs NumPy's two protocols, the operators and ndarray's methods.
        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> Tensor: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __neg__(self) -> Tensor: ...
        def __add__(self, other: Any) -> Tensor: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __add__
        __matmul__ = __rmatmul__ = __lt__ = __le__ = __gt__ = __ge__ = __add__
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __lshift__ = __rshift__ = __add__
        __abs__ = __pos__ = __invert__ = __neg__


_FLOAT_FIX = (
    "NumPy's functions in place of math's (np.exp(t), not math.exp(t)), "
    "and an array from tape.numpy (tape.numpy.zeros) to write into"
)
_ARRAY_FIX = (
    "`import tape.numpy as np` (for np.array, np.asarray, and arrays that you write into), "
    "tape.scipy for SciPy's functions, `a @ t` for `a.dot(t)`, and `df.to_numpy() @ t` for a DataFrame"
)

_new = object.__new__


def wrap(data: Any, key: int = 0) -> Tensor:
    """A tensor that takes ``data`` over without a copy. With ``key``, another handle to a known value."""
    tensor = _new(Tensor)
    tensor._data = data
    tensor._key = key or next_key()
    tensor._link = None
    return tensor


def snapshot(x: Array) -> Array:
    """The present value of ``x``, which later writes to the tensor ``x`` leave alone.

    No recorder is told, so for a tensor that comes from the user, and may be a variable, use ``creation.used``.
    """
    return wrap(x._data, x._key) if isinstance(x, Tensor) else x


def is_inexact(dtype: np.dtype[Any]) -> bool:
    """Whether values of ``dtype`` can have a gradient. This admits bfloat16, whose kind is not "f"."""
    return dtype.kind not in "biu"


def read(tensor: Tensor, how: Exit = Exit.VALUE) -> Any:
    """The value on the host, which the caller must not modify."""
    _announce(tensor, how)
    data = tensor._data
    return data.to_numpy() if isinstance(data, Placed) else value_of(data)


def is_tracked(tensor: Tensor) -> bool:
    """Whether turning ``tensor`` into a plain array now would lose a derivative."""
    context = local.context
    trackers = [recorder for recorder in context.recorders if recorder.tracks(tensor)]
    # A custom rule stands in for its body's first derivative, but not for a second one.
    if len(trackers) > 1 or (trackers and trackers[0] not in context.opaque):
        return True
    # Other threads may read a variable freely, for logging or evaluation.
    return type(tensor) is Tensor and any(r.tracks(tensor) for r in context.elsewhere())


def leak(tensor: Tensor, action: str, fix: str) -> Any:
    """``read``, for conversions that can happen by accident: it refuses a value that is being recorded."""
    if is_tracked(tensor):
        raise LeakError(
            f"{action} at {user_line()} would lose the gradient of a value that is being recorded. "
            f"Use {fix}. To drop the gradient on purpose, use .item(), .numpy() or tape.stop_gradient."
        )
    return read(tensor)


def _announce(tensor: Tensor, how: Exit) -> None:
    for recorder in local.context.recorders:
        recorder.exiting(tensor, how)


def _convert(convert: Callable[[Any], Any], value: Any) -> Any:
    try:
        return convert(value)
    except Exception as error:
        raise translate(error, f"A tensor of shape {value.shape} is not one Python scalar") from None


_DATA: Any = Tensor.__dict__["_data"]


class Deferred(Tensor):
    """A tensor whose value is computed when first used, whereupon it turns into a plain ``Tensor``.

    Swapping the class keeps the check for this case out of every other tensor's path.
    """

    __slots__ = ()

    @property
    def recipe(self) -> Any:
        """The callable that makes the value. It has ``shape`` and ``dtype`` attributes."""
        return _DATA.__get__(self)

    def _compute(self) -> Tensor:
        value = self.recipe()
        self.__class__ = Tensor  # type: ignore[assignment]
        self._data, self._key = (
            (value._data, value._key) if isinstance(value, Tensor) else (value, next_key())
        )
        return self

    _data = property(lambda self: self._compute()._data)
    _key = property(lambda self: self._compute()._key)
    shape = property(lambda self: self.recipe.shape)
    dtype = property(lambda self: self.recipe.dtype)

    def __repr__(self) -> str:
        return repr(self._compute())


def defer(tensor: Tensor, recipe: Any) -> Tensor:
    """Drop the value of ``tensor``; ``recipe()`` will supply the next one."""
    _DATA.__set__(tensor, recipe)
    tensor.__class__ = Deferred
    return tensor
