"""Native code for the backward pass of an eager tape that keeps recurring."""

import math
from collections.abc import Sequence

from tape.backends.numpy_backend import CPU
from tape.compiler.builder import GraphBuilder
from tape.compiler.passes import optimize
from tape.graph import Graph, Value
from tape.recording import replays
from tape.recording.rehearsals import Run, Translator
from tape.tensors import Array, Tensor

_FLOPS_PER_BYTE = 64


class NativePass(GraphBuilder, Translator):
    """Builds a graph whose inputs are all declared."""

    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[Value] = []

    def is_input(self, tensor: Tensor) -> bool:
        return False

    def add_input(self, tensor: Tensor) -> Tensor:
        self.inputs.append(self.values.setdefault(tensor._key, Value(tensor.shape, tensor.dtype)))
        return tensor

    def finish(self, outputs: Sequence[Array]) -> Run | None:
        results = list(map(self.value_of, outputs))
        graph = optimize(Graph(self.inputs, self.nodes, results))
        if _is_bound_by_products(graph):
            return None
        executable = CPU.compile(graph)
        # Leaving native code for each op that it lacks would be slower than staying in Python.
        return None if executable.host_ops else lambda inputs: executable.run(*inputs)


def _is_bound_by_products(graph: Graph) -> bool:
    """Then there is little to fuse, and native threads would compete with those of the forward pass's BLAS."""
    arithmetic = traffic = 0
    for node in graph.nodes:
        size = math.prod(node.outputs[0].shape)
        if node.op_type == "matmul":
            arithmetic += 2 * size * node.inputs[0].shape[-1]
        elif node.op_type not in ("transpose", "reshape", "broadcast_to"):
            traffic += size * node.outputs[0].dtype.itemsize
    return arithmetic > _FLOPS_PER_BYTE * traffic


replays.compilers.append(NativePass)
