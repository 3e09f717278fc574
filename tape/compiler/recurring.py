"""Native code for eager work that keeps recurring."""

from collections.abc import Sequence
from typing import Any

from tape import ops
from tape.backends.heap import ON_THE_HEAP
from tape.compiler.builder import GraphBuilder
from tape.compiler.expansion import for_native_code
from tape.graph import Graph, Node, Value, inverse
from tape.recording import replays
from tape.recording.rehearsals import Run, Translator, memory_order
from tape.tensors import Array, Tensor
lazy from tape.backends.native import compile_graph

_MOST_SIGNATURES = 512


class NativeGraph(GraphBuilder, Translator):
    """Builds a graph whose inputs are all declared."""

    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[Value] = []

    def is_input(self, tensor: Tensor) -> bool:
        return False

    def add_input(self, tensor: Tensor) -> Tensor:
        self.inputs.append(self.values.setdefault(tensor._key, Value(tensor.shape, tensor.dtype)))
        return tensor

    def compile(self, outputs: list[Value], lends: range = ON_THE_HEAP) -> Run | None:
        """The graph as a function, unless it would be slower than NumPy."""
        if self.has_branched:
            return None
        executable = compile_graph(for_native_code(Graph(self.inputs, self.nodes, outputs)), lends=lends)
        return None if executable.host_ops else lambda inputs: executable.run(*inputs)

    def finish(self, outputs: Sequence[Array]) -> Run | None:
        return self.compile(list(map(self.value_of, outputs)))


class LaidOutGraph(NativeGraph):
    """Its function takes and gives arrays in the layouts that NumPy had them in, without a copy."""

    def __init__(self) -> None:
        super().__init__()
        self.outputs: list[Value] = []
        self._input_orders: list[tuple[int, ...]] = []
        self._output_orders: list[tuple[int, ...]] = []

    def take(self, array: Any) -> Tensor:
        """A tensor for the next input, which is like ``array``."""
        self._input_orders.append(memory_order(array))
        return self.add_array(array, self._input_orders[-1])

    def give(self, value: Value, sample: Any) -> None:
        """Make ``value`` the next output, laid out like ``sample`` if there is one."""
        if order := () if sample is None else memory_order(sample):
            moved = Value(tuple(value.shape[axis] for axis in order), value.dtype)
            self.nodes.append(Node("transpose", ops.transpose.kernel, (value,), (moved,), {"axes": order}))
            value = moved
        self.outputs.append(value)
        self._output_orders.append(inverse(order))

    def function(self, lends: range = ON_THE_HEAP) -> Run | None:
        run, before, after = self.compile(self.outputs, lends), self._input_orders, self._output_orders
        if run is None:
            return None

        def call(arrays: list[Any]) -> list[Any] | None:
            outputs = run([x.transpose(order) if order else x for x, order in zip(arrays, before)])
            if outputs is None:
                return None
            return [
                y.transpose(order) if order else y if y.ndim else y[()] for y, order in zip(outputs, after)
            ]

        return call


class Signatures[S: replays.Counted](dict[Any, S]):
    """A bounded table of what is known of each kind of call."""

    def __init__(self, make: type[S]) -> None:
        self.make = make

    def __missing__(self, key: Any) -> S:
        if len(self) > _MOST_SIGNATURES:
            self.clear()
        signature = self[key] = self.make()
        return signature


replays.compilers.append(NativeGraph)
