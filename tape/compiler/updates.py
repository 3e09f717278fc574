"""Writes to a small part of a large array, which are applied in place after the graph has run."""

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import ops
from tape.dispatch import is_exclusive
from tape.graph import Index, Node, Value, fill_index
from tape.tensors import Tensor

_LARGE = 1 << 14  # elements; a smaller array is copied faster than NumPy is called


class Chains:
    """Finds the writes that lead from an input to its final value, and takes them out of a graph."""

    def __init__(self, nodes: list[Node], outputs: Sequence[Value]) -> None:
        self.nodes, self.outputs = nodes, outputs

    @functools.cached_property
    def _writes(self) -> dict[Value, Node]:
        """The partial writes whose result is read by at most one node, and is no output."""
        writes = [node for node in self.nodes if node.op_type in ("setitem", "add_at")]
        uses = Counter(value for node in self.nodes for value in node.inputs) if writes else Counter()
        self._uses = uses + Counter(2 * [*self.outputs])
        return {node.outputs[0]: node for node in writes}

    def detach(self, first: Value, last: Value) -> list[Node]:
        """The writes that make ``last`` of ``first``, if nothing else sees them and they touch little."""
        size = math.prod(first.shape)
        chain: list[Node] = []
        while size >= _LARGE and last in self._writes and self._uses[last] == bool(chain):
            chain.append(self._writes[last])
            last = chain[-1].inputs[0]
        parts = [_part(node) for node in chain]
        cost = sum(256 + math.prod(part.shape) for part in parts)
        same_dtype = all(node.inputs[1].dtype == first.dtype for node in chain)
        if last is not first or 4 * cost > size or not same_dtype:
            return []
        # In place of each write, a read of the same elements checks its indices.
        checks = {
            node: Node("getitem", ops.getitem.kernel, (first, *node.inputs[2:]), (part,), node.attrs)
            for node, part in zip(chain, parts)
        }
        self.nodes[:] = [checks.get(node, node) for node in self.nodes]
        return chain[::-1]


def _part(node: Node) -> Value:
    target, _, *arrays = node.inputs
    ghost = np.empty(target.shape, np.dtype([]))
    index = fill_index(node.attrs["index"], [np.zeros(array.shape, np.intp) for array in arrays])
    return Value(ghost[index].shape, target.dtype)


def own_data(tensor: Tensor) -> Any:
    """The data of ``tensor`` if nothing else can see it, or else a copy."""
    return tensor._data if is_exclusive(tensor) else np.array(tensor._data)


def pending_write(op_type: str, index: Index, target: Any, value: Any, *arrays: Any) -> Callable[[], Any]:
    """The write as a callable that runs no Python, so that no signal can interrupt a series of them."""
    if op_type == "setitem":
        return functools.partial(operator.setitem, target, fill_index(index, arrays), value)
    if len(index) == len(arrays) == 1 and target.flags.c_contiguous:
        # NumPy adds far faster at flat positions than at rows.
        width = target.size // len(target)
        positions = arrays[0].astype(np.intp)[..., None] * width + np.arange(width)
        value = np.broadcast_to(value, arrays[0].shape + target.shape[1:])
        return functools.partial(np.add.at, target.reshape(-1), positions.ravel(), value.ravel())
    return functools.partial(np.add.at, target, fill_index(index, arrays), value)
