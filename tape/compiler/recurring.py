"""Native code for eager work that keeps recurring."""

from collections.abc import Sequence

from tape.backends.heap import ON_THE_HEAP
from tape.compiler.builder import GraphBuilder
from tape.compiler.expansion import for_native_code
from tape.graph import Graph, Value
from tape.recording import replays
from tape.recording.rehearsals import Run, Translator
from tape.tensors import Array, Tensor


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
        from tape.backends.native import compile_graph  # LLVM loads on first use

        if self.has_branched:
            return None
        executable = compile_graph(for_native_code(Graph(self.inputs, self.nodes, outputs)), lends=lends)
        return None if executable.host_ops else lambda inputs: executable.run(*inputs)

    def finish(self, outputs: Sequence[Array]) -> Run | None:
        return self.compile(list(map(self.value_of, outputs)))


replays.compilers.append(NativeGraph)
