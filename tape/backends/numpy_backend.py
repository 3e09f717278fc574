"""The default device: NumPy for single ops, native code for graphs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.backends.base import Backend, Executable
from tape.graph import Graph
lazy from tape.backends.native import compile_graph


class NumpyBackend(Backend):
    """The device ``"cpu"``. Its buffers are ndarrays and NumPy scalars."""

    name = "cpu"

    def from_numpy(self, array: np.ndarray[Any, Any]) -> Any:
        return np.array(array)

    def to_numpy(self, buffer: Any) -> np.ndarray[Any, Any]:
        return np.asarray(buffer)

    def run(
        self, op_type: str, kernel: Callable[..., Any], inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> Any:
        return kernel(*inputs, **attrs)

    def compile(self, graph: Graph) -> Executable:
        return compile_graph(graph)


CPU = NumpyBackend()
