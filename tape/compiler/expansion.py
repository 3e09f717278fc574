"""Writing out, for native code, the ops whose NumPy kernels it would have to call back into Python for."""

from dataclasses import replace
from typing import Any

import numpy as np

from tape import ops
from tape.compiler.builder import GraphBuilder, constant_value
from tape.compiler.grams import merge_grams
from tape.compiler.passes import optimize, small_first
from tape.context import local
from tape.dispatch import OPS, Op
from tape.graph import Graph, Node, Value, inverse, scan
from tape.ops.products import recurrence
from tape.tensors import wrap


def for_native_code(graph: Graph) -> Graph:
    """``optimize``, with each op that has a ``formula`` replaced by it."""
    graph = optimize(graph)
    expanded = merge_grams(_expand(graph))
    return small_first(graph if expanded is graph else optimize(expanded))


def _expand(graph: Graph) -> Graph:
    nodes = [part for node in graph.nodes for part in _parts(node)]
    return (
        graph if nodes == graph.nodes else Graph(graph.inputs, nodes, graph.outputs, replaces=graph.replaces)
    )


def _parts(node: Node) -> list[Node]:
    if node.op_type == "scan":
        body = _expand(node.attrs["body"])
        return [node if body is node.attrs["body"] else replace(node, attrs={**node.attrs, "body": body})]
    op = OPS.get(node.op_type)
    if op is None or not (op.formula or op is recurrence) or op.kernel is not node.kernel:
        return [node]
    if any(0 in value.shape or value.dtype.char not in "fdFD" for value in node.inputs):
        return [node]
    return _as_scan(node) if op is recurrence else _traced(op.formula, node)


def _node(op: Op, inputs: list[Value], output: Value, **attrs: Any) -> Node:
    return Node(op.op_type, op.kernel, tuple(inputs), (output,), attrs)


def _traced(formula: Any, node: Node) -> list[Node]:
    """The ops of a formula, which looks at no value, so that it can run on ones."""
    ones = [wrap(np.ones(value.shape, value.dtype)) for value in node.inputs]
    builder = GraphBuilder()
    builder.values.update((x._key, value) for x, value in zip(ones, node.inputs))
    with local.context.only((builder,)), np.errstate(all="ignore"):
        result = builder.value_of(formula(*ones, **node.attrs))
    return [*builder.nodes, _node(ops.astype, [result], node.outputs[0], dtype=node.outputs[0].dtype)]


def _as_scan(node: Node) -> list[Node]:
    """A ``recurrence`` as a loop over the first axis of its transposed inputs."""
    (factor, term, *_), (result,), axis = node.inputs, node.outputs, node.attrs["axis"]
    order, dtype = (axis, *(other for other in range(len(result.shape)) if other != axis)), result.dtype
    length, *row = (result.shape[a] for a in order)
    if any(x.dtype != dtype or [x.shape[a] for a in order[1:]] != row for x in (factor, term)):
        return [node]
    later, factors, terms, totals = (Value((n, *row), dtype) for n in (length - 1, length, length, length))
    carry, a, b, product, total, last = (Value(tuple(row), dtype) for _ in range(6))
    start, first = (constant_value(np.zeros(shape, dtype)) for shape in (row, (1, *row)))
    multiply, add = ops.UFUNCS[np.multiply], ops.UFUNCS[np.add]
    step = [_node(multiply, [a, carry], product), _node(add, [product, b], total)]
    body = Graph([carry, a, b], step, [total, total])
    attrs = {"body": body, "carries": 1, "sliced": 2, "length": length, "reverse": False}
    return [
        _node(ops.transpose, [factor], later, axes=order),
        _node(ops.concatenate, [first, later], factors, axis=0),
        _node(ops.transpose, [term], terms, axes=order),
        Node("scan", scan, (start, factors, terms), (last, totals), attrs),
        _node(ops.transpose, [totals], result, axes=inverse(order)),
    ]
