"""What is active on each thread: the stack of recorders, gradient overrides and the default device."""

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import Any


class Exit(Enum):
    """The ways in which a tensor's value leaves the recorders' sight."""

    TEXT = "text"  # print, repr, f-strings
    VALUE = "value"  # bool, int, .item(), .numpy(), and conversions of what nothing differentiates
    RESULT = "result"  # the target of a derivative, or the derivative


class Recorder:
    """Something that is offered each op while it is on its thread's stack.

    Tapes, forward accumulators, ``vmap``, ``function`` and ``detect_anomaly`` are all recorders.
    A tensor is a mutable handle, so recorders know a value by ``tensor._key``, which a write renews.
    """

    differentiates = False
    follows_rules = False  # it is offered a custom function's op, as those that differentiate are
    shortcut: Any = None  # a tape's trace, to which ops add themselves when it is the only recorder
    passive = False  # it only looks on, so transforms return what they would without it

    def record(self, op: Any, inputs: Sequence[Any], attrs: dict[str, Any], output: Any) -> None:
        """``op`` ran on tensors, ndarrays and scalars, and gave a tensor or a tuple of tensors."""

    def record_elsewhere(self, inputs: Sequence[Any], output: Any) -> None:
        """Another thread ran an op. Only recorders that differentiate are told."""

    def tracks(self, tensor: Any) -> bool:
        """Whether a derivative would be lost if ``tensor`` became a plain array."""
        return False

    def watches(self, tensor: Any) -> bool:
        """Whether the user named ``tensor`` as something to differentiate by."""
        return False

    def writing(self, target: Any, value: Any) -> None:
        """``value`` is about to be written into all or part of ``target``."""

    def exiting(self, tensor: Any, how: Exit) -> None:
        """The value of ``tensor`` is about to be read."""

    def reversing(self, op_type: str, key: int) -> None:
        """To a passive recorder: the ops that follow reverse the op whose output has ``key``."""

    def returning(self, results: Sequence[Any], arguments: Sequence[Any]) -> None:
        """With no recorder active, ``results`` would be ndarrays if none of ``arguments`` were a tensor."""


class Context:
    """The state of one thread."""

    __slots__ = ("device", "opaque", "open", "overrides", "postponer", "recorders", "stale")

    def __init__(self) -> None:
        self.recorders: tuple[Recorder, ...] = ()  # outermost first
        self.open: tuple[Recorder, ...] = ()  # those that differentiate, even while paused
        self.overrides: Mapping[str, Callable[..., Any]] = {}
        self.device: Any = None  # the backend that new tensors go to; None is NumPy
        self.opaque: tuple[Recorder, ...] = ()  # those outside the custom function that is running
        self.postponer: Any = None  # while `function` records, what may put an op off
        self.stale: weakref.WeakValueDictionary[int, Any] | None = None  # views whose base was written

    def push(self, recorder: Recorder, position: int | None = None) -> None:
        """Start offering ops to ``recorder``, by default as the innermost one."""
        if self.stale is not None:
            self.refresh_views()
        if position is None:
            self.recorders += (recorder,)
        else:
            self.recorders = (*self.recorders[:position], recorder, *self.recorders[position:])
        if recorder.differentiates:
            self.open += (recorder,)
            differentiating.add(self)

    def pop(self, recorder: Recorder) -> None:
        """Stop offering ops to ``recorder``, wherever it is on the stack."""
        try:
            if self.stale is not None:
                self.refresh_views()
        finally:
            if self.recorders == self.open == (recorder,):
                self.recorders = self.open = ()
            else:
                self.recorders = tuple(other for other in self.recorders if other is not recorder)
                self.open = tuple(other for other in self.open if other is not recorder)
            if not self.open:
                differentiating.discard(self)

    def refresh_views(self) -> None:
        """Recompute stale views now, so that they are seen by the recorders that saw the write."""
        stale, self.stale = self.stale, None
        for view in list(stale.values()) if stale else ():
            view._data  # noqa: B018 - reading it recomputes it

    @contextmanager
    def only(self, recorders: tuple[Recorder, ...]) -> Iterator[None]:
        """Offer ops to ``recorders`` alone for a while."""
        self.refresh_views()
        previous, self.recorders = self.recorders, recorders
        try:
            yield
            self.refresh_views()
        finally:
            self.recorders = previous

    def elsewhere(self) -> list[Recorder]:
        """The recorders that are differentiating on other threads."""
        return [r for other in tuple(differentiating) if other is not self for r in other.open]

    def is_observed(self) -> bool:
        """Whether any recorder may need to see an op. If not, work can be done on raw arrays."""
        return bool(self.recorders) or len(differentiating) > (1 if self.open else 0)


class _Local(threading.local):
    def __init__(self) -> None:
        self.context = Context()


local = _Local()
differentiating: set[Context] = set()
"""The threads that have a tape or an accumulator open."""


def no_gradients() -> Any:
    """A context manager that hides ops from tapes and accumulators, but not from ``function``."""
    context = local.context
    return context.only(tuple(r for r in context.recorders if not r.differentiates))
