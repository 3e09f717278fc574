"""Recording costly ops without running them, so that a function's first results come from compiled code too.

An op is costly if it is large, or if its device would compile it by itself. From the first such op on, results
are ``Postponed``. If the call ends without having looked at one, its compiled graph supplies them all.
Otherwise the ops catch up one by one, and the rest of the call runs as usual.
"""

import gc
import mmap
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tape import ops
from tape.backends.base import HOST_TYPES, Backend
from tape.backends.numpy_kernels import compact
from tape.compiler import forecasts
from tape.compiler.contents import floating_point_errors_raise
from tape.context import local
from tape.dispatch import Op
from tape.gradients.partials import zeros
from tape.graph import Graph, Value
from tape.placement import Awaited
from tape.postponed import Postponed, compute, ghost_of, value_of
from tape.recording.trace import Trace
from tape.tensors import Deferred, Placed, Tensor

LARGE = 1 << 16
"""The elements of an op that is worth postponing."""
_WORTH_COMPILING = 1 << 23  # elements, in all the postponed ops, that take NumPy about as long as compiling
_ELEMENTS_PER_NODE = 1 << 13  # what planning one node costs
_RECIPE_BYTES, _MOST_HELD = 1 << 10, 1 << 27
_KEEP_POSITIONS = (ops.getitem, ops.reshape, ops.transpose, ops.broadcast_to, ops.identity)


class Postponer:
    """Decides, for one recording, which ops wait; and in the end gives every tensor its value."""

    def __init__(self) -> None:
        self.recording: Any = None
        self.is_active = True
        self.has_begun = False
        self.work = 0
        self._held = 0  # the bytes that waiting keeps alive; large operands would be kept anyway
        self._copies = Trace()
        self._zeros = memoryview(b"")  # the memory of all the ghosts, which is hardly touched

    @property
    def is_waiting(self) -> bool:
        return self.is_active and self.has_begun

    def on_host(self, op: Op, kernel: Any, inputs: Sequence[Any], data: Sequence[Any], attrs: Any) -> Any:
        """What stands for the result of an op, or ``None`` if it must run now."""
        if not self.is_active:
            return None
        follows, largest = False, 0
        for x in data:
            follows = follows or type(x) is Postponed
            largest = max(largest, getattr(x, "size", 1))
        if not follows and largest * largest < LARGE:  # two operands can broadcast to their product
            return None
        ghosts = list(map(ghost_of, data))
        size = forecasts.size(op, ghosts, attrs)
        if not follows and size < LARGE:
            return None
        # A write in place costs little now, and a copy later.
        ghost = None if op.destroys and size >= LARGE else self._forecast(op, data, ghosts, attrs)
        if ghost is None:
            self.stop()
            return None
        if size and ghost.shape:
            if len(self._zeros) < ghost.nbytes:
                self._zeros = memoryview(mmap.mmap(-1, ghost.nbytes)).toreadonly()
            ghost = np.ndarray(ghost.shape, ghost.dtype, self._zeros, strides=ghost.strides)
        self.work += size
        return self._postponed(op, ghost, (kernel, op.in_place and op.in_place.eager), inputs, data, attrs)

    def on_device(
        self, op: Op, backend: Backend, inputs: Sequence[Any], data: Sequence[Any], attrs: Any
    ) -> Any:
        """The same for an op on a device, whose ``data`` are buffers, postponed buffers and host values."""
        if not (self.is_active and backend.compiles_each_op):
            return None
        ghosts = [zeros(x.shape, x.dtype) if hasattr(x, "shape") else x for x in data]
        count = len(forecasts.indices(op, data))
        known = [*data[: len(data) - count], *(_on_host(backend, x) for x in data[len(data) - count :])]
        ghost = self._forecast(op, known, ghosts, attrs)
        is_foreign = any(np.result_type(x).kind == "V" for x in ghosts)  # bfloat16 has the device's own rules
        if ghost is None or is_foreign or not backend.has_dtype(ghost.dtype):
            self.stop()
            return None

        def kernel(*buffers: Any, **attrs: Any) -> Any:
            return backend.run(op.op_type, op.kernel, buffers, attrs)

        self.work += _WORTH_COMPILING // 2
        ghost = zeros(ghost.shape, ghost.dtype)
        return Awaited(backend, self._postponed(op, ghost, (kernel, None), inputs, data, attrs))

    def _forecast(self, op: Op, data: Sequence[Any], ghosts: list[Any], attrs: Any) -> Any:
        """Something like the result of an op that is sure not to raise; otherwise ``None``."""
        positions = [*map(_worst_case, forecasts.indices(op, data))]
        if self.recording not in local.context.recorders or floating_point_errors_raise():
            return None
        if self._held > _MOST_HELD or any(x is None for x in positions):
            return None
        return forecasts.forecast(op, [*ghosts[: len(data) - len(positions)], *positions], attrs)

    def _postponed(self, op: Op, ghost: Any, kernels: Any, inputs: Any, data: Any, attrs: Any) -> Postponed:
        self.has_begun = True
        operands = [x if isinstance(given, Tensor) else self._kept(x) for given, x in zip(inputs, data)]
        self._held += _RECIPE_BYTES + sum(x.nbytes for x in data if type(x) is np.ndarray and x.size < LARGE)
        result = Postponed(ghost, (*kernels, operands, attrs), self.stop)
        if op in forecasts.POSITIONS:
            result.highest = data[0].shape[attrs["axis"]] - 1
        elif op in _KEEP_POSITIONS and type(data[0]) is Postponed:
            result.highest = data[0].highest
        return result

    def _kept(self, x: Any) -> Any:
        """An operand that is not a tensor's, safe from later writes."""
        return np.broadcast_to(self._copies.keep(compact(x)), x.shape) if isinstance(x, np.ndarray) else x

    def _holders(self) -> list[Tensor]:
        """The tensors that wait for their data. The collector is paused, so all but inputs are young."""
        inputs = [*self.recording.inputs.values()]  # in one step, since another thread may be asking
        young = gc.get_objects(0)
        objects = young if any(x is self for x in young) else gc.get_objects()
        return [
            x
            for x in (*(found.tensor for found in inputs), *objects)
            if issubclass(type(x), Tensor) and type(x) is not Deferred
            if type(getattr(x, "_data", None)) in (Postponed, Awaited)
        ]

    def stop(self) -> None:
        """Compute what tensors are waiting for, op by op, and postpone nothing more."""
        was_waiting, self.is_active = self.is_waiting, False
        if was_waiting:
            _deliver(self._holders())

    def is_worth_compiling(self, graph: Graph) -> bool:
        return self.work >= _WORTH_COMPILING + _ELEMENTS_PER_NODE * len(graph.nodes)

    def fill(self, values: Mapping[int, Value], outputs: Mapping[Value | None, Any]) -> None:
        """Take the data that the recording's graph has computed. ``values`` has its value for each key."""
        holders = self._holders()
        for x in holders:
            output, data = outputs.get(values.get(x._key)), _awaited(x._data)
            if type(output) is Placed and type(x._data) is Awaited:
                data.resolve(output.buffer)
            elif type(output) is np.ndarray:
                data.resolve(output if isinstance(data, np.ndarray) else output[()])
        _deliver([x for x in holders if _awaited(x._data).recipe is None])

    def finish(self) -> None:
        """Compute the tensors that outlive the recording. Most of those that still wait die with it."""
        holders = [*map(weakref.ref, self._holders())] if self.is_waiting else []
        self.is_active, self.recording = False, None
        if holders:
            gc.collect(0)
            _deliver([x for ref in holders if (x := ref()) is not None])


def _awaited(data: Any) -> Any:
    return data.postponed if type(data) is Awaited else data


def _deliver(holders: Sequence[Tensor]) -> None:
    compute(_awaited(x._data) for x in holders)
    for x in holders:
        data = x._data
        x._data = Placed(data.backend, data.buffer) if type(data) is Awaited else value_of(data)


def _on_host(backend: Backend, positions: Any) -> Any:
    """Positions from a device, so that they can be checked. They seldom depend on much, so the rest can wait."""
    if type(positions) is Postponed and positions.highest is None:
        compute([positions])
        positions = positions.value
    return positions if isinstance(positions, HOST_TYPES) else backend.to_host(positions)


def _worst_case(positions: Any) -> Any:
    """Positions that are in range only if these will be, or ``None`` if there is no telling."""
    if type(positions) is not Postponed:
        return positions
    return None if positions.highest is None else np.broadcast_to(positions.highest, positions.shape)
