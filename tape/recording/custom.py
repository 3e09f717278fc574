"""Giving values a rule of their own, and finding out what a function's body reads."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tape import ops
from tape.context import Recorder, local
from tape.dispatch import Op, offer_elsewhere
from tape.ops.formulas import conjugate
from tape.recording.batching import Batched, BatchLevel
from tape.recording.operations import Operation, call_rule
from tape.registry import BackwardFunction
from tape.tensors import Tensor, is_inexact, next_key, snapshot, wrap


def attach(
    op_type: str, rule: BackwardFunction, inputs: Sequence[Tensor], values: Sequence[Tensor]
) -> list[Tensor]:
    """Tensors equal to ``values`` whose derivative by ``inputs`` is ``rule``, and nothing else.

    No kernel runs: recorders that differentiate are told of an op from the inputs, and the others,
    such as the compiler's, of a plain copy of the values.
    """
    context = local.context
    levels = [x._data.level for x in (*inputs, *values) if isinstance(x._data, Batched)]
    start = 0
    if levels:
        level = max(levels, key=lambda level: level.depth)
        start = level.position() + 1
        with context.only(context.recorders[: start - 1]):
            batched = [level.holds(x) for x in inputs]
            wholes = [level.unbatch(x) if inside else x for x, inside in zip(inputs, batched)]
            outer_rule = _for_batches(rule, level, batched)
            outputs = list(
                map(level.batch, attach(op_type, outer_rule, wholes, list(map(level.unbatch, values))))
            )
    else:
        outputs = [wrap(value._data) for value in values]
    op = Op(op_type, ops.identity.kernel, built_in=False)
    op.rule = rule
    for recorder in context.recorders[start:]:
        if recorder.differentiates or recorder.follows_rules:
            recorder.record(op, inputs, {}, outputs[0] if len(outputs) == 1 else tuple(outputs))
        else:
            for value, output in zip(values, outputs):
                recorder.record(ops.stop_gradient, (value,), {}, output)
    offer_elsewhere(inputs, tuple(outputs))
    return outputs


def _for_batches(rule: BackwardFunction, level: BatchLevel, batched: Sequence[bool]) -> BackwardFunction:
    """``rule`` for whole batches. What it closes over belongs to ``level``, so that level is entered again."""

    @functools.wraps(rule)
    def batch_rule(op: Operation, *grads: Tensor) -> list[Any]:
        guarded, level.guarded = level.guarded, False
        try:
            with level.entered():
                inputs = tuple(level.batch(x) if inside else x for x, inside in zip(op.inputs, batched))
                outputs = tuple(map(level.batch, op.outputs))
                example = Operation(op.op_type, op.unneeded_gradients, op.attrs, inputs, outputs)
                parts = call_rule(rule, example, [level.batch(conjugate(g)) for g in grads])
        finally:
            level.guarded = guarded
        wholes = [part if part is None else conjugate(level.unbatch(part)) for part in parts]
        return [
            whole if whole is None or inside else ops.sum(whole, axis=(0,), keepdims=False)
            for whole, inside in zip(wholes, batched)
        ]

    return batch_rule


class Spy(Recorder):
    """Finds the tensors that a function's body takes from outside, other than through its arguments."""

    follows_rules = True

    def __init__(self) -> None:
        self.start = next_key()
        self.seen: dict[int, tuple[Tensor, Tensor]] = {}  # by key: each of them, and its value then
        self.roots: dict[int, frozenset[int]] = {}  # which of them each value has a derivative by

    def _roots(self, x: Any) -> frozenset[int]:
        if not isinstance(x, Tensor):
            return frozenset()
        if x._key < self.start and x._key not in self.seen:
            self.seen[x._key] = x, snapshot(x)
            self.roots[x._key] = frozenset([x._key] if is_inexact(x.dtype) else [])
        return self.roots.get(x._key, frozenset())

    def record(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any], output: Any) -> None:
        roots = frozenset().union(*map(self._roots, inputs))
        if roots and not op.constant:
            for y in output if isinstance(output, tuple) else (output,):
                self.roots[y._key] = roots

    def writing(self, target: Tensor, value: Any) -> None:
        self._roots(target)

    def tracks(self, tensor: Tensor) -> bool:
        # No rule stands in for the derivative by a captured value, so that one must not leak.
        outer = local.context.opaque
        return any(r.tracks(self.seen[key][0]) for key in self._roots(tensor) for r in outer)

    def captured(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Those that ``outputs`` have a derivative by, oldest first."""
        return [self.seen[key][0] for key in sorted(frozenset().union(*map(self._roots, outputs)))]

    def as_things_were(self) -> Any:
        """A context manager in which all that the body read or wrote has the value that it had then."""
        return functools.partial(_restored, list(self.seen.values()))


@contextmanager
def _restored(pairs: Sequence[tuple[Tensor, Tensor]]) -> Iterator[None]:
    present = [snapshot(tensor) for tensor, _ in pairs]

    def set_all(values: Sequence[Tensor]) -> None:
        for (tensor, _), value in zip(pairs, values):
            if tensor._key != value._key:
                tensor._data, tensor._key = value._data, value._key

    try:
        set_all([then for _, then in pairs])
        yield
    finally:
        set_all(present)


@contextmanager
def spying(spy: Spy) -> Iterator[Spy]:
    context = local.context
    context.push(spy)
    try:
        yield spy
    finally:
        context.pop(spy)
