"""Native code for the backward pass of an eager tape that keeps recurring."""

import math
from collections.abc import Sequence

from tape.backends.heap import ON_THE_HEAP
from tape.compiler.builder import GraphBuilder
from tape.compiler.expansion import for_native_code
from tape.graph import Graph, Node, Value
from tape.recording import replays
from tape.recording.rehearsals import Run, Translator
from tape.recording.trace import Trace
from tape.tensors import Array, Tensor

_FLOPS_PER_BYTE = 32
_THREADED_MATRIX = 8192  # elements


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

    def compile(self, outputs: list[Value], beside_blas: bool = False) -> Run | None:
        """The graph as a function, unless it would be slower than NumPy."""
        from tape.backends.native import compile_graph  # LLVM loads on first use

        graph = for_native_code(Graph(self.inputs, self.nodes, outputs))
        # BLAS's threads spin for a while after a product, and more threads than cores would halve the speed.
        threads = not (beside_blas and any(map(_wakes_blas, graph.nodes)))
        if self.has_branched or (not threads and _is_bound_by_products(graph)):
            return None
        executable = compile_graph(graph, threads, lends=ON_THE_HEAP)
        return None if executable.host_ops else lambda inputs: executable.run(*inputs)


class NativePass(NativeGraph):
    """The backward pass of one trace."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.beside_blas = not trace.is_spliced  # else its forward products were native too

    def finish(self, outputs: Sequence[Array]) -> Run | None:
        return self.compile(list(map(self.value_of, outputs)), self.beside_blas)


def _wakes_blas(node: Node) -> bool:
    is_product = node.op_type in ("matmul", "solve", "inv", "cholesky")
    return is_product and any(math.prod(x.shape[-2:]) > _THREADED_MATRIX for x in node.inputs)


def _is_bound_by_products(graph: Graph) -> bool:
    """Then there is little to fuse, and BLAS with its threads is faster."""
    arithmetic = traffic = 0
    for node in graph.nodes:
        size = math.prod(node.outputs[0].shape)
        if node.op_type == "matmul":
            arithmetic += 2 * size * node.inputs[0].shape[-1]
        elif node.op_type not in ("transpose", "reshape", "broadcast_to"):
            traffic += size * node.outputs[0].dtype.itemsize
    return arithmetic > _FLOPS_PER_BYTE * traffic


replays.compilers.append(NativePass)
