"""Functions from graph to graph. Each takes time linear in the graph's size."""

import math
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from tape import ops
from tape.compiler.builder import constant_value
from tape.compiler.fission import split_loops
from tape.dispatch import OPS, Family
from tape.fingerprints import freeze
from tape.graph import Graph, Node, Value, run_kernel

FOLD_LIMIT = 1 << 12
"""Folding makes no constant with more elements than this, unless an input is as large."""

_SMALL = 1024  # elements; a graph with nothing 16 times as large is not tiled
_COPIES = frozenset({"identity", "stop_gradient", "copy"})
_IDLE_IF_SAME_TYPE = frozenset({"astype", "reshape", "broadcast_to", "positive", "real"})


def optimize(graph: Graph) -> Graph:
    """An equal graph with no duplicate, constant, idle or dead nodes."""
    return prune(simplify(split_loops(prune(graph))))


def simplify(graph: Graph) -> Graph:
    """Merge duplicates, fold constants, and skip the nodes that change nothing."""
    replaced: dict[Value, Value] = {}
    seen: dict[Hashable, Node] = {}
    nodes = []
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            inputs = tuple([replaced.get(value, value) for value in node.inputs])
            if inputs != node.inputs:
                node = Node(node.op_type, node.kernel, inputs, node.outputs, node.attrs)
            if (same := _unchanged_input(node)) is not None:
                replaced[node.outputs[0]] = same
                continue
            if node.op_type == "scan":
                replaced.update(_repeated_results(node))
            key = (node.kernel, inputs, freeze(node.attrs) if node.attrs else None)
            twin = seen.setdefault(key, node)
            if twin is not node:
                replaced.update((new, replaced.get(old, old)) for new, old in zip(node.outputs, twin.outputs))
            elif (results := _folded(node)) is not None:
                replaced.update(zip(node.outputs, results))
            else:
                nodes.append(node)
    outputs = [replaced.get(value, value) for value in graph.outputs]
    return Graph(graph.inputs, nodes, outputs, replaces=graph.replaces)


def _repeated_results(node: Node) -> list[tuple[Value, Value]]:
    """Each output of a loop, with the first one that stacks the same value."""
    carries, firsts = node.attrs["carries"], dict[Value, Value]()
    pairs = zip(node.attrs["body"].outputs[carries:], node.outputs[carries:])
    return [(output, firsts.setdefault(result, output)) for result, output in pairs]


def _unchanged_input(node: Node) -> Value | None:
    if node.op_type in _COPIES:
        return node.inputs[0]
    if node.op_type in _IDLE_IF_SAME_TYPE:
        candidates = node.inputs
    elif node.op_type == "setitem" and node.attrs["index"] == (...,):
        candidates = node.inputs[1:]
    elif node.op_type == "multiply" and node.outputs[0].dtype.kind != "c":
        x, y = node.inputs
        candidates = (x,) if _is_one(y) else (y,) if _is_one(x) else ()
    else:
        return None
    output = node.outputs[0]
    return next((x for x in candidates if x.shape == output.shape and x.dtype == output.dtype), None)


def _is_one(value: Value) -> bool:
    return value.constant is not None and not value.shape and value.constant.item() == 1


def _folded(node: Node) -> list[Value] | None:
    for value in node.inputs:
        if value.constant is None:
            return None
    limit = max([FOLD_LIMIT, *(math.prod(value.shape) for value in node.inputs)])
    if node.op_type in ("broadcast_to", "scan") or any(math.prod(v.shape) > limit for v in node.outputs):
        return None
    try:
        return list(map(constant_value, run_kernel(node, [value.constant for value in node.inputs])))
    except Exception:
        return None  # it is for the call to fail


def prune(graph: Graph) -> Graph:
    """Drop the nodes that no output needs, unless they could reject the call."""
    live = set(graph.outputs)
    nodes = []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs) or can_fail(node):
            if node.op_type == "scan":
                node = _pruned_scan(node, live)
            live.update(node.inputs)
            nodes.append(node)
    return Graph(graph.inputs, nodes[::-1], graph.outputs, replaces=graph.replaces)


def _pruned_scan(node: Node, live: set[Value]) -> Node:
    """The loop without the results, carries and inputs that nothing needs."""
    body, carries, sliced = node.attrs["body"], node.attrs["carries"], node.attrs["sliced"]
    wanted = [place for place, value in enumerate(node.outputs) if value in live]
    while True:
        kept = wanted
        step = prune(Graph(body.inputs, body.nodes, [body.outputs[place] for place in kept]))
        read = {*step.outputs, *(value for inner in step.nodes for value in inner.inputs)}
        wanted = sorted({*kept, *(place for place in range(carries) if body.inputs[place] in read)})
        if wanted == kept:
            break
    inputs = [p for p, value in enumerate(body.inputs) if (p in kept if p < carries else value in read)]
    attrs = {
        **node.attrs,
        "body": Graph([body.inputs[place] for place in inputs], step.nodes, step.outputs),
        "carries": sum(place < carries for place in inputs),
        "sliced": sum(carries <= place < carries + sliced for place in inputs),
    }
    outputs = tuple(node.outputs[place] for place in kept)
    return Node("scan", node.kernel, tuple(node.inputs[place] for place in inputs), outputs, attrs)


def small_first(graph: Graph) -> Graph:
    """Move to the front the small nodes that depend on nothing large, such as a count of labels.

    Where they were, they would part a forward pass from its backward pass, which could run tile by tile together.
    """
    sizes = [math.prod(node.outputs[0].shape) for node in graph.nodes if node.outputs]
    limit, late = max(sizes, default=0) // 16, set[Value]()
    first, rest = [], []
    for node in graph.nodes if limit >= _SMALL else ():
        is_small = all(math.prod(value.shape) <= limit for value in (*node.inputs, *node.outputs))
        if is_small and late.isdisjoint(node.inputs) and not can_fail(node):
            first.append(node)
        else:
            rest.append(node)
            late.update(node.outputs)
    return replace(graph, nodes=first + rest) if first else graph


def can_fail(node: Node) -> bool:
    """Whether the node could raise, or give another shape, for other values of its inputs."""
    if node.op_type == "scan":
        return any(map(can_fail, node.attrs["body"].nodes))
    op = OPS.get(node.op_type)
    if op is None or (op.family is Family.GENERAL and op not in (ops.argmax, ops.argmin)):
        return True
    if "index" in node.attrs:
        return any(value.constant is None for value in node.inputs[len(op.input_names) - 1 :])
    return node.op_type == "power" and node.outputs[0].dtype.kind in "iu"
