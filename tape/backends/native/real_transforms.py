"""Find the complex Fourier transforms that are real at one end, since those take half the work."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tape.graph import Graph, Node, Value, run_kernel


def with_real_transforms(graph: Graph) -> Iterator[Node]:
    """The graph's nodes. A transform reads a real array without its cast, and gives one if only that is read."""
    read_whole = {
        *graph.outputs,
        *(x for node in graph.nodes if not _takes_real_part(node) for x in node.inputs),
    }
    before_cast = {node.outputs[0]: node.inputs[0] for node in graph.nodes if node.op_type == "astype"}
    for node in graph.nodes:
        if node.op_type not in ("fftn", "ifftn") or node.outputs[0].dtype.char not in "FD":
            yield node
            continue
        (x,), (result,) = node.inputs, node.outputs
        part = Value(result.shape, np.finfo(result.dtype).dtype)
        if x in before_cast and before_cast[x].dtype == part.dtype:
            node = Node(node.op_type, node.kernel, (before_cast[x],), (result,), node.attrs)
        if result in read_whole:
            yield node
            continue

        def real_part(*arrays: Any, node: Node = node, **_: Any) -> Any:
            return run_kernel(node, arrays)[0].real

        yield Node(node.op_type, real_part, node.inputs, (part,), node.attrs)
        yield Node("astype", id, (part,), (result,))  # which always becomes a formula


def _takes_real_part(node: Node) -> bool:
    return node.op_type in ("real", "astype") and node.outputs[0].dtype.char in "fd"
