"""``ForwardAccumulator``: carries a tangent along with each value."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from tape import nests
from tape.context import Recorder, local
from tape.creation import like
from tape.dispatch import Op
from tape.errors import TapeRuntimeError, TapeTypeError, TapeValueError
from tape.gradients.partials import Masked, Shape, dense, zeros
from tape.recording.checks import (
    check_source,
    check_unconnected,
    computed_too_late,
    from_another_thread,
    kind_of,
    matching,
)
from tape.recording.forward_rules import push_forward
from tape.recording.plans import plan_for
from tape.recording.results import announce
from tape.tensors import Array, Tensor, is_inexact, next_key, snapshot


class ForwardAccumulator(Recorder):
    """Computes, beside each op in its block, the derivative along ``tangents``.

    It keeps nothing for values that are gone, so its memory does not grow with the computation.

    >>> import tape
    >>> x = tape.tensor([1.0, 2.0])
    >>> with tape.ForwardAccumulator(x, [1.0, 0.0]) as accumulator:
    ...     y = x * x
    >>> accumulator.jvp(y)
    Tensor([2., 0.], dtype=float64)
    """

    differentiates = True

    def __init__(self, primals: Any, tangents: Any) -> None:
        leaves, structure = nests.flatten(primals)
        self._primals = leaves
        self._tangents: dict[int, Any] = {}
        self._sweep_at = 8
        self._context: Any = None
        self._closed_at: float = np.inf
        for position, given in enumerate(nests.flatten_like(structure, tangents, "tangents")):
            primal = leaves[position]
            check_source(primal, "primals", structure, position)
            if primal._key in self._tangents:
                name = nests.leaf_name("primals", structure, position)
                raise TapeValueError(f"{name} is given twice. Give it once, with the sum of its tangents.")
            self._tangents[primal._key] = matching(given, primal, "tangents", structure, position)

    def __enter__(self) -> Self:
        if self._context is not None:
            raise TapeRuntimeError("This accumulator is already active. To nest them, make a second one.")
        self._context, self._closed_at = local.context, np.inf
        self._context.push(self)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._context.pop(self)
        finally:
            self._context, self._closed_at = None, next_key()

    def tracks(self, tensor: Tensor) -> bool:
        return tensor._key in self._tangents

    def watches(self, tensor: Tensor) -> bool:
        return any(tensor is primal for primal in self._primals)

    def record(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any], output: Any) -> None:
        context, known = self._context, self._tangents
        if op.constant and op.op_type not in context.overrides:
            return
        tangents = [known.get(x._key) if isinstance(x, Tensor) else None for x in inputs]
        needed = [tangent is not None for tangent in tangents]
        outputs = output if isinstance(output, tuple) else (output,)
        if not any(needed) or not any(is_inexact(y.dtype) for y in outputs):
            return
        results = [tangent for tangent in tangents if isinstance(tangent, Exception)][:1] * len(outputs)
        if not results:
            recorders = context.recorders
            context.recorders = recorders[: recorders.index(self)]
            try:
                with np.errstate(all="ignore"):
                    results = push_forward(
                        plan_for(op, needed, context.overrides), inputs, attrs, output, tangents
                    )
                if any(recorder.differentiates for recorder in context.recorders):
                    results = [_complete(tangent, y) for tangent, y in zip(results, outputs)]
            finally:
                context.recorders = recorders
        for y, tangent in zip(outputs, results):
            if tangent is not None and is_inexact(y.dtype):
                known[y._key] = _held(tangent, y)
        if len(known) > self._sweep_at:
            self._sweep()

    def record_elsewhere(self, inputs: Sequence[Any], output: Any) -> None:
        if any(isinstance(x, Tensor) and self.tracks(x) for x in inputs):
            for y in output if isinstance(output, tuple) else (output,):
                self._tangents[y._key] = from_another_thread()

    def _sweep(self) -> None:
        """Drop the tangent of each value that is gone: no tensor or tape still holds its key."""
        keys = list(self._tangents)
        for key, references in zip(keys, list(map(sys.getrefcount, keys))):
            if references <= 3:  # the dict's, the list's and the call's
                del self._tangents[key]
        self._sweep_at = 8 + 2 * len(self._tangents)

    def jvp(self, outputs: Any, unconnected_gradients: str = "zero") -> Any:
        """The tangent of each tensor in the nest ``outputs``."""
        check_unconnected(unconnected_gradients)
        leaves, structure = nests.flatten(outputs)
        results: list[Any] = []
        for position, y in enumerate(leaves):
            name = partial(nests.leaf_name, "outputs", structure, position)
            if not isinstance(y, Tensor):
                raise TapeTypeError(f"{name()} must be a tensor computed in the block, not {kind_of(y)}.")
            tangent = self._tangents.get(y._key)
            if isinstance(tangent, Exception):
                raise tangent
            if tangent is None and y._key > self._closed_at:
                raise computed_too_late("accumulator")
            if tangent is None and unconnected_gradients == "raise":
                raise TapeValueError(f"{name()} does not depend on the primals.")
            if tangent is None and unconnected_gradients == "none":
                results.append(None)
            else:
                tangent = zeros(y.shape, y.dtype) if tangent is None else dense(tangent, y.shape)
                results.append(snapshot(like(tangent, y)))
        announce([*leaves, *results])
        return structure.unflatten(results)


class _Applied(Masked):
    """A masked tangent whose value is already whole, and zero outside the mask."""

    __slots__ = ()

    def dense(self, shape: Shape) -> Array:
        return self.value


def _complete(tangent: Any, of: Tensor) -> Any:
    """Leave ``jvp`` no op to run, since the recorders outside may have closed by the time it is called."""
    if tangent is None or isinstance(tangent, Exception):
        return tangent
    whole = dense(tangent, of.shape)
    return _Applied(whole, tangent.mask) if isinstance(tangent, Masked) else whole


def _held(tangent: Any, of: Tensor) -> Any:
    """A handle of its own for each holder, so that a write can tell whether the memory is shared."""
    if isinstance(tangent, Masked):
        return type(tangent)(_held(tangent.value, of), _held(tangent.mask, of))
    return like(tangent.copy(), of) if isinstance(tangent, np.ndarray) else snapshot(tangent)
