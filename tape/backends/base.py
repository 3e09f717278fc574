"""What a device must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tape.graph import Graph, GuardMiss, Node, interpret, run_kernel

HOST_TYPES = (np.ndarray, np.generic, bool, int, float, complex)
"""The plain values that an op may be given beside a device's buffers."""


class Executable(Protocol):
    """A compiled graph."""

    @property
    def host_ops(self) -> list[str]:
        """The op types that run as NumPy kernels, outside the compiled code."""

    def run(self, *inputs: Any) -> tuple[Any, ...] | None:
        """The graph's outputs, or ``None`` if an input does not fit, a guard misses or an op fails."""


class Backend(ABC):
    """Holds arrays and runs ops on one device. Its buffers are immutable and have a shape and a dtype.

    A subclass must say how arrays get in and out. It overrides ``run`` for the ops that it can do
    itself, and ``compile`` if it can do better than running a graph op by op.
    """

    name = ""
    """What ``Tensor.device`` shows. ``register_device`` sets it."""
    compiles_each_op = False
    """Whether an op's first run is so slow that ``function`` should not run ops one by one while it records."""

    @abstractmethod
    def from_numpy(self, array: np.ndarray[Any, Any]) -> Any:
        """Copy ``array`` to the device."""

    @abstractmethod
    def to_numpy(self, buffer: Any) -> np.ndarray[Any, Any]:
        """Bring ``buffer`` to the host."""

    def run(
        self, op_type: str, kernel: Callable[..., Any], inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> Any:
        """Run one op on buffers, ndarrays and Python scalars, giving a buffer or a tuple of buffers.

        ``kernel`` is the op's NumPy definition, which this default runs on the host.
        """
        result = kernel(*(x if isinstance(x, HOST_TYPES) else self.to_host(x) for x in inputs), **attrs)
        if isinstance(result, tuple):
            return tuple(self.from_numpy(np.asarray(item)) for item in result)
        return self.from_numpy(np.asarray(result))

    def run_in_place(
        self, op_type: str, kernel: Callable[..., Any], inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> Any:
        """``run`` for a write whose first input nothing else holds. If it succeeds it may use that one up."""
        return self.run(op_type, kernel, inputs, attrs)

    def compile(self, graph: Graph) -> Executable:
        """Prepare ``graph`` to run many times, on buffers and ndarrays."""
        return _OpByOp(self, graph)

    def has_dtype(self, dtype: np.dtype[Any]) -> bool:
        """Whether the device can compute with ``dtype``."""
        return True

    def wait(self, buffer: Any) -> None:  # noqa: B027 - a synchronous device has nothing to wait for
        """Return once ``buffer`` has been computed."""

    # The rest is for devices that span others; see ``ParallelDevice``.

    def is_sharded(self, buffer: Any) -> bool:
        """Whether no one device holds all of ``buffer``."""
        return False

    def to_host(self, buffer: Any) -> np.ndarray[Any, Any]:
        """``to_numpy`` for Tape's own use, which may collect a value that is spread over devices."""
        return self.to_numpy(buffer)

    def send(self, buffer: Any, target: Backend) -> Any:
        """A copy of ``buffer`` on ``target``."""
        return target.from_numpy(self.to_host(buffer))

    def adopts(self, other: Backend) -> bool:
        """Whether tensors on ``other`` move here by themselves when they meet one of this device's."""
        return False


class _OpByOp:
    """A graph that is run with one call of ``Backend.run`` for each node."""

    def __init__(self, backend: Backend, graph: Graph) -> None:
        self.backend = backend
        self.graph = graph
        self.host_ops: list[str] = []

    def run(self, *inputs: Any) -> tuple[Any, ...] | None:
        buffers = [self._buffer(x) for x in inputs]
        if _types(buffers) != _types(self.graph.inputs):
            return None
        try:
            with np.errstate(all="ignore"):
                outputs = interpret(self.graph, buffers, self._run_node)
        except Exception:  # the caller runs the Python instead, which raises it with its context
            return None
        return tuple(map(self._buffer, outputs))

    def _buffer(self, x: Any) -> Any:
        return self.backend.from_numpy(np.asarray(x)) if isinstance(x, HOST_TYPES) else x

    def _run_node(self, node: Node, inputs: Sequence[Any]) -> Sequence[Any]:
        if not node.outputs:
            return run_kernel(node, [self.backend.to_host(self._buffer(x)) for x in inputs])
        if inputs and all(isinstance(x, HOST_TYPES) for x in inputs):  # `run` is promised one buffer
            inputs = [self._buffer(inputs[0]), *inputs[1:]]
        results = self.backend.run(node.op_type, node.kernel, inputs, node.attrs)
        results = results if isinstance(results, tuple) else (results,)
        if _types(results) != _types(node.outputs):
            raise GuardMiss
        return results


def _types(values: Sequence[Any]) -> list[Any]:
    return [(x.shape, x.dtype) for x in values]
