"""The data of a tensor whose op ``function`` has recorded but not yet run."""

import itertools
import operator
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

_METADATA = frozenset({"shape", "dtype", "ndim", "size", "strides", "flags", "nbytes", "itemsize"})
_count = itertools.count().__next__
_computing = threading.RLock()


class Postponed:
    """Passes for an ndarray or a NumPy scalar. Asking for more than its layout computes it.

    Args:
        ghost: Zeros with the type, shape, dtype and strides that the value will have.
        recipe: A kernel, any twin of it that overwrites its first operand, the operands, and the attributes.
        on_demand: Called before the value is computed for someone who is waiting for it.
    """

    __slots__ = ("ghost", "highest", "number", "on_demand", "recipe", "value")

    def __init__(self, ghost: Any, recipe: tuple[Any, ...], on_demand: Callable[[], None]) -> None:
        self.ghost, self.on_demand, self.number = ghost, on_demand, _count()
        self.recipe: Any = recipe
        self.value: Any = None
        self.highest: int | None = None  # if it holds positions along an axis, the last of those

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.ghost)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.ghost, name)
        if name.startswith("__"):  # NumPy would take the ghost's memory for the value's
            raise AttributeError(name)
        return found if name in _METADATA else getattr(value_of(self), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(value_of(self), dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        if index is ... or (type(index) is tuple and not index):  # between a scalar and a 0-d array
            return Postponed(
                self.ghost[index], (operator.itemgetter(index), None, [self], {}), self.on_demand
            )
        return value_of(self)[index]

    def _run(self) -> None:
        kernel, in_place, operands, attrs = self.recipe
        operands[:] = [x.value if type(x) is Postponed else x for x in operands]
        # The two references are the list's and the argument's.
        is_spare = in_place and sys.getrefcount(operands[0]) == 2 and operands[0].base is None
        self.resolve((in_place if is_spare else kernel)(*operands, **attrs))

    def resolve(self, value: Any) -> None:
        self.value, self.recipe = value, None


def value_of(data: Any) -> Any:
    """``data``, computed now if it was postponed."""
    if type(data) is not Postponed:
        return data
    if data.recipe is not None:
        data.on_demand()
        compute([data])
    return data.value


def compute(wanted: Iterable[Postponed]) -> None:
    """Run the ops behind ``wanted`` in the order of their recording, and free each value after its last use."""
    with _computing, np.errstate(all="ignore"):
        waiting = sorted(_unknown(list(wanted)), key=lambda data: -data.number)
        while waiting:
            waiting.pop()._run()


def _unknown(pending: list[Any]) -> list[Postponed]:
    found = {}
    while pending:
        data = pending.pop()
        if type(data) is Postponed and data.recipe is not None and data.number not in found:
            found[data.number] = data
            pending += data.recipe[2]
    return list(found.values())


def ghost_of(data: Any) -> Any:
    """An array or a scalar that is laid out as ``data`` is, or will be."""
    return data.ghost if type(data) is Postponed else data
