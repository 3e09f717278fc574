"""``detect_anomaly``: tracing a NaN or an infinity back to the op that made it."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tape import ops
from tape.context import Exit, Recorder, local
from tape.dispatch import Family, Op
from tape.errors import AnomalyError, Line, user_line
from tape.recording.batching import BatchLevel, whole_of
from tape.tensors import Tensor, is_inexact, read


class Detector(Recorder):
    """Notes where each non-finite value came from, and raises only if one gets to matter."""

    passive = True

    def __init__(self) -> None:
        self.forward: dict[int, tuple[Line, str]] = {}  # the line and input shapes behind each value
        self.origins: dict[int, str] = {}
        self.unused: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self.rule: str | None = None  # the backward rule that is running

    def reversing(self, op_type: str, key: int) -> None:
        line, shapes = self.forward.get(key, ("a line outside the block", "not seen"))
        self.rule = f"the backward pass of {op_type} (input shapes {shapes}), which ran forward at {line}"

    def record(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any], output: Any) -> None:
        shapes = ", ".join(str(getattr(x, "shape", ())) for x in inputs)
        for x in inputs:
            if isinstance(x, Tensor):
                self.unused.pop(x._key, None)
        line = user_line()
        for y in output if isinstance(output, tuple) else (output,):
            if not is_inexact(y.dtype):
                continue
            self.forward[y._key] = line, shapes
            if (values := self._if_bad(y)) is None:
                continue
            first = np.unravel_index(np.argmin(np.isfinite(values)), values.shape)
            causes = inputs
            if op is ops.where:
                condition = read(inputs[0]) if isinstance(inputs[0], Tensor) else inputs[0]
                causes = [inputs[1] if np.broadcast_to(condition, y.shape)[first] else inputs[2]]
            sources = [x for x in causes if isinstance(x, Tensor) and x._key in self.origins]
            if op.family is Family.ELEMENTWISE:  # an input that is bad elsewhere is not the cause
                sources = [
                    x for x in sources if not np.isfinite(np.broadcast_to(self._if_bad(x), y.shape)[first])
                ]
            where = self.rule or f"{op.op_type} (input shapes {shapes}) at {line}"
            kind = "NaN" if np.isnan(values[first]) else "inf"
            new = f"{kind} first appeared in {where}, at index {tuple(map(int, first))}"
            self.origins[y._key] = self.origins[sources[0]._key] if sources else new
            if self.rule is None:
                self.unused[y._key] = y

    def _if_bad(self, x: Tensor) -> Any:
        """The values of ``x`` unless all are finite. A ``function`` around the block guards on the test."""
        context = local.context
        with context.only(context.recorders[: context.recorders.index(self)]):
            finite = ops.all(np.isfinite(x), axis=tuple(range(x.ndim)), keepdims=False)
            return None if finite else np.asarray(read(x))

    def exiting(self, tensor: Tensor, how: Exit) -> None:
        if how is Exit.RESULT:
            self.rule = None
        if how is not Exit.TEXT and (origin := self.origins.get(whole_of(tensor)._key)):
            self.unused.clear()
            raise AnomalyError(f"A result is not finite: {origin}.")


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raise ``AnomalyError`` when a NaN or an infinity reaches a result, naming the op and line behind it.

    A result is the target of a derivative, the derivative, a value converted to Python, or a tensor
    that is left unused when the block ends. What ``where`` or an index discards does not count.

    >>> import numpy as np, tape
    >>> with tape.detect_anomaly():
    ...     tape.grad(lambda x: np.sqrt(x * x))(0.0)
    Traceback (most recent call last):
    tape.errors.AnomalyError: A result is not finite: inf first appeared in the backward pass of sqrt ...
    """
    context, detector = local.context, Detector()
    inner = [i for i, r in enumerate(context.recorders) if r.differentiates or isinstance(r, BatchLevel)]
    context.push(detector, inner[0] if inner else None)
    try:
        yield
    finally:
        context.pop(detector)
    for tensor in list(detector.unused.values()):
        detector.exiting(tensor, Exit.RESULT)
