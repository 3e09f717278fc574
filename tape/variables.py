"""``Variable``: state that tapes watch by themselves."""

from typing import Any, Self

import numpy as np

from tape import ops, views
from tape.creation import like, tensor
from tape.dispatch import as_operand
from tape.errors import TapeTypeError, TapeValueError
from tape.tensors import Array, Tensor, is_inexact, read


class Variable(Tensor):
    """A tensor that is meant to be updated. A tape watches each trainable one that it sees used.

    Its shape and dtype are fixed, and it hashes by identity. Integer variables are never trainable.

    >>> import tape
    >>> w = tape.Variable([1.0, 2.0], name="w")
    >>> w.assign_sub(0.5)
    Variable([0.5, 1.5], dtype=float64, name='w')
    """

    __slots__ = ("name", "trainable")
    __hash__ = object.__hash__

    def __init__(
        self,
        x: Any,
        dtype: Any = None,
        trainable: bool = True,
        name: str | None = None,
        device: str | None = None,
    ) -> None:
        value = ops.stop_gradient(tensor(x, dtype, device))
        self._data, self._key, self._link = value._data, value._key, None
        self.trainable = trainable and is_inexact(value.dtype)
        self.name = name

    def assign(self, value: Any) -> Self:
        """Replace the value with one of the same shape."""
        value = as_operand(value)
        self._check(value, "assign")
        if not isinstance(value, Tensor):
            value = np.array(value, self.dtype)
        elif value.dtype != self.dtype:
            value = ops.astype(value, dtype=self.dtype)
        elif value is not self:
            value = ops.identity(value)  # a key of its own, so that a tape can tell the two apart
        views.replace(self, like(value, self))
        return self

    def assign_add(self, delta: Any) -> Self:
        """Add ``delta``, which broadcasts to the variable's shape."""
        return self._update(self + delta, "assign_add")

    def assign_sub(self, delta: Any) -> Self:
        """Subtract ``delta``, which broadcasts to the variable's shape."""
        return self._update(self - delta, "assign_sub")

    def _update(self, value: Tensor, action: str) -> Self:
        self._check(value, action)
        views.replace(
            self, like(value if value.dtype == self.dtype else ops.astype(value, dtype=self.dtype), self)
        )
        return self

    def _check(self, value: Array, action: str) -> None:
        shape = getattr(value, "shape", ())
        if shape != self.shape:
            raise TapeValueError(
                f"{action} would change the shape of {self._label} from {self.shape} to {shape}. "
                "Reshape the value, or make a new Variable."
            )
        dtype = value.dtype if hasattr(value, "dtype") else np.result_type(value, self.dtype)
        narrows = is_inexact(dtype) and not is_inexact(self.dtype)
        if narrows or (dtype.kind == "c" and self.dtype.kind != "c") or self.dtype.kind == "b" != dtype.kind:
            raise TapeTypeError(
                f"{action} cannot store {dtype} in {self._label}, whose dtype is {self.dtype}. "
                "Cast the value with .astype, or create the variable with a wider dtype."
            )

    @property
    def _label(self) -> str:
        return "the variable" if self.name is None else f"the variable {self.name!r}"

    def __repr__(self) -> str:
        text = super().__repr__()
        return text if self.name is None else f"{text[:-1]}, name={self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (read(self), None, self.trainable, self.name, self.device)
