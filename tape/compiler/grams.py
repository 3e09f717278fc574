"""The gradient of ``x @ x.T`` arrives as ``g @ x + (x.T @ g).T``. One product, ``(g + g.T) @ x``, will do."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tape import ops
from tape.dispatch import Op
from tape.graph import Graph, Node, Value

_ADD, _MATMUL = ops.UFUNCS[np.add], ops.UFUNCS[np.matmul]


class _Factor(NamedTuple):
    matrix: Value
    is_flipped: bool

    def flip(self) -> _Factor:
        return _Factor(self.matrix, not self.is_flipped)


def _swap(value: Value) -> tuple[int, ...]:
    rank = len(value.shape)
    return (*range(rank - 2), rank - 1, rank - 2)


class _Merger:
    def __init__(self, graph: Graph) -> None:
        self.makers = {node.outputs[0]: node for node in graph.nodes if len(node.outputs) == 1}
        self.uses = Counter([value for node in graph.nodes for value in node.inputs] + graph.outputs)
        self.nodes: list[Node] = []

    def _made_by(self, op: Op, value: Value) -> Node | None:
        node = self.makers.get(value)
        return node if node and node.kernel is op.kernel else None

    def _factor(self, value: Value) -> _Factor:
        is_flipped = False
        while (node := self._made_by(ops.transpose, value)) and tuple(node.attrs["axes"]) == _swap(value):
            value, is_flipped = node.inputs[0], not is_flipped
        return _Factor(value, is_flipped)

    def _factors(self, term: Value) -> tuple[_Factor, _Factor] | None:
        """The two sides of a product that nothing else reads."""
        whole = self._factor(term)
        node = self._made_by(_MATMUL, whole.matrix)
        if not node or self.uses[term] > 1 or self.uses[whole.matrix] > 1:
            return None
        if any(len(x.shape) < 2 or x.dtype != term.dtype for x in node.inputs):
            return None
        left, right = map(self._factor, node.inputs)
        return (right.flip(), left.flip()) if whole.is_flipped else (left, right)

    def _emit(self, op: Op, inputs: list[Value], shape: tuple[int, ...], **attrs: object) -> Value:
        result = Value(shape, inputs[0].dtype)
        self.nodes.append(Node(op.op_type, op.kernel, tuple(inputs), (result,), attrs))
        return result

    def _value(self, factor: _Factor) -> Value:
        matrix, axes = factor.matrix, _swap(factor.matrix)
        shape = tuple(matrix.shape[axis] for axis in axes)
        return self._emit(ops.transpose, [matrix], shape, axes=axes) if factor.is_flipped else matrix

    def _merged(self, one: Value, other: Value) -> Value | None:
        if (
            one.shape != other.shape
            or not (first := self._factors(one))
            or not (second := self._factors(other))
        ):
            return None
        for side in (0, 1):
            if first[side] == second[side].flip() and first[1 - side] == second[1 - side]:
                pair = [*map(self._value, first)]
                pair[side] = self._emit(_ADD, [pair[side], self._value(second[side])], pair[side].shape)
                return self._emit(_MATMUL, pair, one.shape)
        return None

    def take(self, node: Node) -> None:
        """Copy a node. The two products may be its operands, or the last terms of a running sum."""
        if (
            node.kernel is _ADD.kernel
            and node.outputs[0].dtype.kind == "f"
            and len(node.outputs[0].shape) > 1
        ):
            result = node.outputs[0]
            for total, term in (node.inputs, node.inputs[::-1]):
                if not total.dtype == term.dtype == result.dtype:
                    break
                if self._merged(total, term):
                    self.nodes[-1].outputs = node.outputs
                    return
                earlier = self._made_by(_ADD, total) if self.uses[total] == 1 else None
                for rest, twin in (earlier.inputs, earlier.inputs[::-1]) if earlier else ():
                    if twin.dtype == term.dtype and (both := self._merged(twin, term)):
                        self.nodes.append(replace(node, inputs=(rest, both)))
                        return
        self.nodes.append(node)


def merge_grams(graph: Graph) -> Graph:
    """The graph with each such pair merged, or the same object if it has none. It leaves dead nodes."""
    merger = _Merger(graph)
    for node in graph.nodes:
        merger.take(node)
    return graph if len(merger.nodes) == len(graph.nodes) else replace(graph, nodes=merger.nodes)
