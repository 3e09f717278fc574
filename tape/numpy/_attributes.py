"""The attributes and methods of ndarray that are about memory, and Python's own protocols."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tape import ops, placement, views
from tape.errors import TapeTypeError, TapeValueError, UnsupportedError
from tape.numpy._indexing import getitem
from tape.numpy._methods import install
from tape.numpy._selection import put
from tape.numpy._shapes import flat
from tape.tensors import Array, Placed, Tensor, leak
from tape.variables import Variable

_DETACH = "tape.stop_gradient(tensor)"


class Flat:
    """``x.flat``: the elements of ``x`` in C order, to read and to write."""

    def __init__(self, base: Tensor) -> None:
        self.base = base
        self._elements: Iterator[Tensor] = (base[place] for place in np.ndindex(base.shape))

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Flat:
        return self

    def __next__(self) -> Tensor:
        return next(self._elements)

    def __getitem__(self, index: Any) -> Array:
        return ops.copy(getitem(flat(self.base), index))

    def __setitem__(self, index: Any, value: Any) -> None:
        put(self.base, index if type(index) is int else getitem(np.arange(len(self)), index), value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.copy(), dtype)

    def copy(self) -> Array:
        return self[:]


@dataclass(frozen=True)
class Flags:
    """``x.flags``: how NumPy would lay ``x`` out."""

    c_contiguous: bool
    f_contiguous: bool
    owndata: bool
    writeable: bool

    def __getitem__(self, name: str) -> bool:
        return bool(getattr(self, {"C": "c_contiguous", "F": "f_contiguous"}.get(name, name.lower())))


def _flags(x: Tensor) -> Flags:
    flags = views.layout(x).flags
    return Flags(flags.c_contiguous, flags.f_contiguous, views.base_of(x) is None, views.is_writeable(x))


def _strides(x: Tensor) -> tuple[int, ...]:
    layout = views.layout(x)
    return tuple(stride * x.dtype.itemsize // layout.itemsize for stride in layout.strides)


def _as_pairs(x: Array) -> Array:
    return np.stack([ops.real(x), ops.imag(x)], -1).reshape(*x.shape[:-1], 2 * x.shape[-1])


def _from_pairs(x: Array) -> Array:
    return ops.complex(x[..., ::2], x[..., 1::2])


def view(x: Tensor, dtype: Any = None) -> Array:
    """A view of all of ``x``. In another dtype it is read-only, with a gradient only for complex pairs."""
    if dtype is None or (isinstance(dtype, type) and issubclass(dtype, np.ndarray)) or dtype == x.dtype:
        return x[...]
    dtype = np.empty(x.shape, x.dtype).view(dtype).dtype
    if x.ndim and x.dtype.char.swapcase() == dtype.char and x.dtype.kind in "fc":
        return views.view(_as_pairs if x.dtype.kind == "c" else _from_pairs, x, {}, writeable=False)
    return _exported(x, "Viewing as another dtype").view(dtype)


def _exported(x: Tensor, action: str) -> Any:
    """The value as an ndarray that cannot be written to, since a tape may have saved it."""
    array = np.asarray(leak(x, action, _DETACH)).view()
    array.flags.writeable = False
    return array


def _on_bytes(name: str) -> property:
    return property(
        lambda x: getattr(_exported(x, f"Using .{name}"), name), doc=f"``ndarray.{name}``, read-only."
    )


def _unsupported(name: str, fix: str) -> Any:
    def method(*_: Any, **__: Any) -> None:
        raise UnsupportedError(f"Tensors have no {name}, which changes how memory is laid out. Use {fix}.")

    return method


def _dlpack(x: Tensor, *, copy: bool | None = None, **options: Any) -> Any:
    if copy is False:
        raise _NeedsCopy("A tensor is exported as a copy, because a tape may have saved its memory.")
    placed = isinstance(x._data, Placed)
    source = placement.dlpack_source(x) if placed else np.array(leak(x, "Exporting through DLPack", _DETACH))
    return source.__dlpack__(**options)


class _NeedsCopy(TapeValueError, BufferError):
    """The error that DLPack prescribes."""


def _dlpack_device(x: Tensor) -> Any:
    source = placement.dlpack_source(x, check=False) if isinstance(x._data, Placed) else np.empty(0)
    return source.__dlpack_device__()


def _array_namespace(x: Tensor, /, *, api_version: str | None = None) -> Any:
    np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
    return sys.modules[__package__]


def _copy(x: Tensor, _: Any = None) -> Array:
    if isinstance(x, Variable):
        make, arguments = x.__reduce__()
        return make(*arguments)
    return x.copy("K")


def _round(x: Tensor, ndigits: int | None = None) -> Any:
    return round(x.item()) if ndigits is None else np.round(x, ndigits)


def _hash(x: Tensor) -> int:
    """Scalars cannot be written to, so they hash by value as NumPy's do."""
    if not views.is_scalar(x):
        raise TapeTypeError(
            "A tensor that can be written to is unhashable. Use tuple(x.tolist()) as the key."
        )
    return hash(leak(x, "Hashing", "tensor.item()"))


def _delete(x: Tensor, index: Any) -> None:
    raise TapeValueError("Cannot delete the elements of a tensor. Use np.delete, which gives a new one.")


for _name in ("byteswap", "ctypes", "data", "dump", "dumps", "getfield", "tobytes", "tofile"):
    install(_name, _on_bytes(_name))
for _name, _fix in (("resize", "np.resize"), ("setfield", "indexing"), ("setflags", ".copy()")):
    install(_name, _unsupported(_name, _fix))
for _name in ("floor", "ceil", "trunc"):
    install(f"__{_name}__", lambda x, _name=_name: getattr(math, _name)(x.item()))

install("flat", property(Flat, lambda x, value: Flat(x).__setitem__(slice(None), value)))
install("flags", property(_flags))
install("strides", property(_strides))
install("base", property(views.base_of))
install("view", view)
install("__dlpack__", _dlpack)
install("__dlpack_device__", _dlpack_device)
install("__array_namespace__", _array_namespace)
install("__copy__", _copy)
install("__deepcopy__", _copy)
install("__round__", _round)
install("__hash__", _hash)
install("__delitem__", _delete)
