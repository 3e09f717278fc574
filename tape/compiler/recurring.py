"""Native code for the backward pass of an eager tape that keeps recurring."""

from collections.abc import Sequence

from tape.backends.numpy_backend import CPU
from tape.compiler.builder import GraphBuilder
from tape.compiler.passes import optimize
from tape.graph import Graph, Value
from tape.recording import replays
from tape.recording.rehearsals import Run, Translator
from tape.tensors import Array, Tensor


class NativePass(GraphBuilder, Translator):
    def is_input(self, tensor: Tensor) -> bool:
        return False  # `begin` has declared them all

    def begin(self, inputs: Sequence[Tensor]) -> None:
        self.inputs = [self.values.setdefault(x._key, Value(x.shape, x.dtype)) for x in inputs]

    def finish(self, outputs: Sequence[Array]) -> Run | None:
        results = list(map(self.value_of, outputs))
        executable = CPU.compile(optimize(Graph(self.inputs, self.nodes, results)))
        # Leaving native code for each op that it lacks would be slower than staying in Python.
        return None if executable.host_ops else lambda inputs: executable.run(*inputs)


replays.compilers.append(NativePass)
