"""Moving out of a loop the scalar work that the next step does not wait for, so that it runs on whole arrays."""

from collections import Counter
from typing import Any

from tape import ops
from tape.dispatch import OPS, Family
from tape.graph import Graph, Node, Value


def split_loops(graph: Graph) -> Graph:
    """An equal graph, to rounding. It leaves idle nodes and unused loop inputs for the other passes."""
    nodes = [part for node in graph.nodes for part in (_split(node) if node.op_type == "scan" else [node])]
    return Graph(graph.inputs, nodes, graph.outputs, replaces=graph.replaces)


def _is_movable(node: Node) -> bool:
    op = OPS.get(node.op_type)
    is_elementwise = op is not None and op.kernel is node.kernel and op.family is Family.ELEMENTWISE
    # An integer power can raise.
    return is_elementwise and all(not y.shape and y.dtype.kind == "f" for y in node.outputs)


def _sums(body: Graph, carries: int) -> dict[int, Value]:
    """The carries that only add up a term which nothing in the loop reads back, each with its term."""
    uses = Counter([*body.outputs, *(value for node in body.nodes for value in node.inputs)])
    additions = {n.outputs[0]: n.inputs for n in body.nodes if n.op_type == "add" and _is_movable(n)}
    sums = {}
    for place, (before, after) in enumerate(zip(body.inputs[:carries], body.outputs)):
        terms = additions.get(after, ())
        if before in terms and uses[before] == uses[after] == 1 and terms[0].dtype == terms[1].dtype:
            sums[place] = terms[terms[0] is before]
    return sums


def _split(loop: Node) -> list[Node]:
    body, carries, length = loop.attrs["body"], loop.attrs["carries"], loop.attrs["length"]
    sums = _sums(body, carries)
    kept = [place for place in range(carries) if place not in sums]
    awaited = {body.outputs[place] for place in kept}
    totals = {body.outputs[place] for place in sums}
    inside: list[Node] = []
    after: list[Node] = []
    for node in reversed(body.nodes):
        if not _is_movable(node) or not awaited.isdisjoint(node.outputs):
            awaited.update(node.inputs)
            inside.append(node)
        elif totals.isdisjoint(node.outputs):
            after.append(node)
    if not after and not sums:
        return [loop]
    tail = _Tail(dict(zip(body.inputs[carries:], loop.inputs[carries:])), length)
    for node in reversed(after):
        tail.move(node)
    for place, term in sums.items():
        total = tail.add(ops.sum, [tail.stacked(term)], Value((), term.dtype), axis=(0,), keepdims=False)
        tail.add(OPS["add"], [loop.inputs[place], total], loop.outputs[place])
    for result, output in zip(body.outputs[carries:], loop.outputs[carries:]):
        tail.add(ops.identity, [tail.stacked(result)], output)
    places = [*kept, *range(carries, len(loop.inputs))]
    step = Graph(
        [body.inputs[p] for p in places], inside[::-1], [*(body.outputs[p] for p in kept), *tail.stacks]
    )
    inputs, outputs = (
        [loop.inputs[p] for p in places],
        [*(loop.outputs[p] for p in kept), *tail.stacks.values()],
    )
    attrs = {**loop.attrs, "body": step, "carries": len(kept)}
    return [Node("scan", loop.kernel, tuple(inputs), tuple(outputs), attrs), *tail.nodes]


class _Tail:
    """The nodes that follow a loop, and the values of its body that it must stack for them."""

    def __init__(self, outside: dict[Value, Value], length: int) -> None:
        self.outside, self.length = outside, length
        self.stacks: dict[Value, Value] = {}
        self.nodes: list[Node] = []

    def add(self, op: Any, inputs: list[Value], output: Value, **attrs: Any) -> Value:
        self.nodes.append(Node(op.op_type, op.kernel, tuple(inputs), (output,), attrs))
        return output

    def _operand(self, value: Value) -> Value:
        """A value of the body for all steps: with a row for each, unless they all share it."""
        if value.constant is None and value not in self.outside:
            self.outside[value] = self.stacks[value] = Value((self.length, *value.shape), value.dtype)
        return self.outside.get(value, value)

    def stacked(self, value: Value) -> Value:
        shape = (self.length, *value.shape)
        return self.add(ops.broadcast_to, [self._operand(value)], Value(shape, value.dtype), shape=shape)

    def move(self, node: Node) -> None:
        inputs = tuple(map(self._operand, node.inputs))
        outputs = tuple(Value(max(x.shape for x in inputs), y.dtype) for y in node.outputs)
        self.outside.update(zip(node.outputs, outputs))
        self.nodes.append(Node(node.op_type, node.kernel, inputs, outputs, node.attrs))
