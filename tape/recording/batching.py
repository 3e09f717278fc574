"""``vmap``'s recorder: tensors that look like one example and hold a whole batch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tape import ops
from tape.backends.numpy_backend import CPU
from tape.context import Recorder, local
from tape.dispatch import Op, offer
from tape.errors import TapeRuntimeError, TapeTypeError, user_line
from tape.recording.batching_rules import rule_for
from tape.tensors import Array, Placed, Tensor, next_key, snapshot, wrap
from tape.variables import Variable


class BatchLevel(Recorder):
    """One ``vmap``. Recorders outside it see ops on whole batches; those inside see ops on an example.

    With ``guarded`` it refuses writes that a loop over the examples would have made once for each.
    """

    def __init__(self, size: int, guarded: bool = False) -> None:
        self.size = size
        self.guarded = guarded
        self.depth = 0

    @contextmanager
    def entered(self) -> Iterator[BatchLevel]:
        """Make this the innermost level. A custom rule enters the level of its function again."""
        context = local.context
        previous, self.depth = self.depth, next_key()
        try:
            with context.only((*(r for r in context.recorders if r is not self), self)):
                yield self
        finally:
            self.depth = previous

    def batch(self, whole: Array) -> Tensor:
        """A tensor that stands for each row of ``whole``."""
        return wrap(Batched(self, snapshot(whole) if isinstance(whole, Tensor) else wrap(whole)))

    def holds(self, x: Array) -> bool:
        return isinstance(x, Tensor) and isinstance(x._data, Batched) and x._data.level is self

    def unbatch(self, x: Array) -> Array:
        """All the examples of ``x``, stacked."""
        if self.holds(x):
            return snapshot(x._data.whole)
        return ops.broadcast_to(x, shape=(self.size, *x.shape))

    def position(self) -> int:
        recorders = local.context.recorders
        if self not in recorders:
            raise TapeRuntimeError(
                f"A tensor at {user_line()} belongs to a vmap that has ended, or that runs on another thread. "
                "Return it from the mapped function, and do not store it outside."
            )
        return recorders.index(self)

    def writing(self, target: Tensor, value: Any) -> None:
        outer = isinstance(target, Variable) or (target._key < self.depth and not self.holds(target))
        if outer and self.guarded:
            raise TapeRuntimeError(
                f"vmap runs its function once for all examples, so {user_line()} cannot write to a tensor from "
                "outside it, or draw from a generator. Return the values, or pass the draws in as an argument."
            )


class Batched(Placed):
    """The data of a tensor inside ``vmap``. ``whole`` has the examples along its first axis."""

    __slots__ = ("level", "whole")

    def __init__(self, level: BatchLevel, whole: Tensor) -> None:
        data = whole._data
        self.level = level
        self.whole = whole
        self.shape = data.shape[1:]
        self.dtype = data.dtype
        self.backend = data.backend if isinstance(data, Placed) else CPU

    @property
    def depth(self) -> int:  # type: ignore[override]
        return self.level.depth or 1

    def to_numpy(self) -> Any:
        raise TapeTypeError(
            f"Inside vmap a tensor has one value per example, so {user_line()} cannot branch on it or convert "
            "it. Use np.where for a choice, and a tensor (tape.tensor(table)[i]) for a table to index."
        )

    def describe(self) -> str:
        return f"shape={self.shape}, one of {self.level.size} examples"

    def apply(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
        level, context = self.level, local.context
        recorders = context.recorders
        position = recorders.index(level) if level in recorders else level.position()
        wholes, batched = [], []
        for x in inputs:
            inside = isinstance(x, Tensor) and type(data := x._data) is Batched and data.level is level
            wholes.append(data.whole if inside else x)
            batched.append(inside)
        context.recorders = recorders[:position]
        try:
            result = rule_for(op, attrs)(op, wholes, batched, attrs, level.size)
        finally:
            context.recorders = recorders
        output: Any
        if isinstance(result, Tensor):  # it is new, and needs no handle of its own
            output = wrap(Batched(level, result))
        else:
            output = tuple(map(level.batch, result)) if isinstance(result, tuple) else level.batch(result)
        if position + 1 < len(recorders):
            offer(op, inputs, attrs, output, position + 1)
        return output


def whole_of(x: Tensor) -> Tensor:
    """``x`` with every level of batching made explicit."""
    while isinstance(x._data, Batched):
        x = x._data.whole
    return x
