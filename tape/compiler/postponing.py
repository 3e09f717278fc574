"""Recording large ops without running them, so that a function's first results come from native code too.

From the first large op on, results are ``Postponed``. If the call ends without having looked at one, its
compiled graph supplies them all. Otherwise NumPy catches up, and the rest of the call runs as usual.
"""

import gc
import math
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tape import ops
from tape.compiler import forecasts
from tape.compiler.contents import floating_point_errors_raise
from tape.context import Recorder, local
from tape.dispatch import Op
from tape.graph import Graph, Value
from tape.postponed import Postponed, compute, ghost_of, value_of
from tape.recording.trace import Trace
from tape.tensors import Deferred, Tensor

LARGE = 1 << 16
"""The elements of an op that is worth postponing."""
WORTH_COMPILING = 1 << 23
"""The elements, in all the postponed ops, that NumPy takes about as long over as compiling does."""
_ELEMENTS_PER_NODE = 1 << 13  # what planning one node costs
_PRODUCTS_PER_ELEMENT = 64


class Postponer:
    """Decides, for one recording, which ops wait; and in the end gives every tensor its value."""

    def __init__(self) -> None:
        self.recording: Recorder | None = None
        self.is_active = True
        self.has_begun = False
        self.work = 0
        self._written: list[Tensor] = []
        self._copies = Trace()
        self._zeros = b""  # the memory of all the ghosts

    @property
    def is_waiting(self) -> bool:
        return self.is_active and self.has_begun

    def __call__(self, op: Op, kernel: Any, inputs: Sequence[Any], data: Sequence[Any], attrs: Any) -> Any:
        """What stands for the result of an op, or ``None`` if it must run now."""
        if not self.is_active:
            return None
        follows, largest = False, 0
        for x in data:
            follows = follows or type(x) is Postponed
            largest = max(largest, getattr(x, "size", 1))
        if not follows and largest * largest < LARGE:  # two operands can broadcast to their product
            return None
        try:
            ghost = self._ghost(op, data, attrs, follows, largest)
        except Exception:  # the op itself raises the error that the plain function would
            self.stop()
            return None
        if ghost is None:
            return None
        self.has_begun = True
        operands = [x if isinstance(given, Tensor) else self._kept(x) for given, x in zip(inputs, data)]
        result = Postponed(ghost, (kernel, op.in_place and op.in_place.eager, operands, attrs), self.stop)
        if op in forecasts.POSITIONS:
            result.highest = data[0].shape[attrs["axis"]] - 1
        elif op in (ops.getitem, ops.reshape, ops.transpose, ops.broadcast_to, ops.identity):
            result.highest = data[0].highest if type(data[0]) is Postponed else None
        return result

    def _ghost(self, op: Op, data: Sequence[Any], attrs: dict[str, Any], follows: bool, largest: int) -> Any:
        ghosts = list(map(ghost_of, data))
        if forecasts.is_view(op, ghosts, attrs):
            return op.kernel(*ghosts, **attrs) if follows else None
        size = _size(op, ghosts, attrs, largest)
        if not follows and size < LARGE:
            return None
        positions = forecasts.indices(op, data)
        ghosts[len(data) - len(positions) :] = map(_worst_case, positions)
        can_wait = (
            self.recording in local.context.recorders
            and not (op.destroys and size >= LARGE)  # it costs little now, and a copy later
            and all(ghost is not None for ghost in ghosts)
            and not floating_point_errors_raise()
        )
        model = forecasts.forecast(op, ghosts, attrs) if can_wait else None
        if model is None:
            self.stop()
            return None
        self.work += max(size, model.size)
        if not model.shape:
            return model
        if len(self._zeros) < model.nbytes:
            self._zeros = bytes(model.nbytes)
        return np.ndarray(model.shape, model.dtype, self._zeros, strides=model.strides)

    def _kept(self, x: Any) -> Any:
        """An operand that is not a tensor's, safe from later writes."""
        if not isinstance(x, np.ndarray):
            return x
        compact = x[(*(slice(None) if stride else slice(1) for stride in x.strides), ...)]
        return np.broadcast_to(self._copies.keep(compact), x.shape)

    def writing(self, target: Tensor) -> None:
        """A tensor from before the call may be about to hold a postponed value."""
        self._written.append(target)

    def _holders(self) -> list[Tensor]:
        """The tensors that wait for their data. The collector is paused, so the call's own are all young."""
        young = gc.get_objects(0)
        objects = young if any(x is self for x in young) else gc.get_objects()
        return [
            x
            for x in (*self._written, *objects)
            if issubclass(type(x), Tensor) and type(x) is not Deferred
            if type(getattr(x, "_data", None)) is Postponed
        ]

    def stop(self) -> None:
        """Have NumPy compute what tensors are waiting for, and postpone nothing more."""
        was_waiting, self.is_active = self.is_waiting, False
        if was_waiting:
            _deliver(self._holders())

    def is_worth_compiling(self, graph: Graph) -> bool:
        return self.work >= WORTH_COMPILING + _ELEMENTS_PER_NODE * len(graph.nodes)

    def fill(self, values: Mapping[int, Value], outputs: Mapping[Value, Any]) -> None:
        """Take what the recording's graph has computed. ``values`` has the graph's value for each key."""
        for x in self._holders():
            if (output := outputs.get(values.get(x._key))) is not None:  # type: ignore[arg-type]
                x._data.value, x._data.recipe = (
                    output if isinstance(x._data, np.ndarray) else output[()],
                    None,
                )
        _deliver([x for x in self._holders() if x._data.recipe is None])

    def finish(self) -> None:
        """Compute the tensors that outlive the recording. Most of those that still wait die with it."""
        was_waiting, self.is_active, self.recording = self.is_waiting, False, None
        if was_waiting:
            holders = [*map(weakref.ref, self._holders())]
            gc.collect(0)
            _deliver([x for ref in holders if (x := ref()) is not None])


def _deliver(holders: Sequence[Tensor]) -> None:
    compute(x._data for x in holders)
    for x in holders:
        x._data = value_of(x._data)


def _worst_case(positions: Any) -> Any:
    """Positions that are in range only if these will be, or ``None`` if there is no telling."""
    if type(positions) is not Postponed:
        return positions
    return None if positions.highest is None else np.broadcast_to(positions.highest, positions.shape)


def _size(op: Op, operands: Sequence[Any], attrs: dict[str, Any], largest: int) -> int:
    """About how many elements an op goes through."""
    if op is ops.getitem:
        table, *positions = operands
        return int(max(map(np.size, positions)) * math.prod(table.shape[len(positions) :]))
    size = math.prod(forecasts.shape_of(op, operands, attrs) or ())
    depth = operands[0].shape[-1] if op is ops.matmul else 0
    return max(largest, size, size * depth // _PRODUCTS_PER_ELEMENT)
