"""Updates to parts of a large input that the caller is about to replace, made in that input's memory."""

from collections import Counter
from math import prod

from tape.backends.native.lowering import is_emitted
from tape.graph import Graph, Node

_FROM_BYTES = 64 * 1024  # A smaller array is copied in less time than its owner is checked.


def updates_behind(graph: Graph, result: int) -> list[Node]:
    """The chain of updates that ends in an output, as far back as nothing else reads what they make."""
    uses = Counter([value for node in graph.nodes for value in node.inputs] + graph.outputs)
    value, chain = graph.outputs[result], []
    for node in reversed(graph.nodes):
        is_update = node.op_type in ("setitem", "add_at") and node.outputs[0] is value
        if is_update and uses[value] == 1 and all(is_emitted(item.dtype) for item in node.inputs):
            chain.append(node)
            value = node.inputs[0]
    return chain[::-1]


def find_overwritten(graph: Graph) -> dict[int, int]:
    """The entries of ``graph.replaces`` whose output is only an update of parts of its input."""
    updated = {node.inputs[0] for node in graph.nodes if node.op_type in ("setitem", "add_at")}
    found = {}
    for source, result in graph.replaces.items():
        value = graph.inputs[source]
        if value in updated and prod(value.shape) * value.dtype.itemsize >= _FROM_BYTES:
            chain = updates_behind(graph, result)
            if chain and chain[0].inputs[0] is value:
                found[source] = result
    return found
