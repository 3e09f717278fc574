"""The plain data that the compiler hands to a backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np


class Slot(Enum):
    """In an ``index`` attribute, the place of the op's next integer-array input."""

    ARRAY = "array"


Index = tuple[Any, ...]
"""Ints, slices, ``None``, at most one ``...``, and a ``Slot.ARRAY`` for each array of indices."""


def fill_index(index: Index, arrays: Sequence[Any]) -> Index:
    """Put ``arrays`` back in their slots, giving the index that NumPy takes."""
    if not arrays:
        return index
    remaining = iter(arrays)
    return tuple(next(remaining) if item is Slot.ARRAY else item for item in index)


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    """The order of axes that undoes a transposition by ``order``."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@dataclass(eq=False, slots=True)
class Value:
    """An immutable array: an input of the graph, a constant, or the output of one node."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    constant: np.ndarray[Any, Any] | None = None


@dataclass(eq=False, slots=True)
class Node:
    """One op. ``kernel(*inputs, **attrs)`` on ndarrays defines its meaning on every backend.

    The kernel returns a tuple unless there is exactly one output. A node without outputs is a
    check: it must run, and its kernel raises to reject the call.
    """

    op_type: str
    kernel: Callable[..., Any]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attrs: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Graph:
    """A pure program, with its nodes in an order that can be run."""

    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]
    replaces: dict[int, int] = field(default_factory=dict, kw_only=True)
    """For each input that the caller will overwrite, by position: the output that takes its place."""


class GuardMiss(Exception):
    """A value differs from the one that the Python saw when the graph was recorded."""


def guard(value: Any, *, expected: np.ndarray[Any, Any]) -> tuple[()]:
    """The kernel of a ``"guard"`` node, which compares bit for bit."""
    if np.asarray(value).tobytes() != expected.tobytes():
        raise GuardMiss
    return ()


def scan(*inputs: Any, body: Graph, carries: int, sliced: int, length: int, reverse: bool) -> Any:
    """The kernel of a ``"scan"`` node.

    The inputs are ``carries`` initial values, ``sliced`` arrays with ``length`` rows, then values
    that every step shares; ``body`` takes one row in place of each sliced array. It returns the next
    carries and then any per-step results, which the node stacks. With ``reverse`` the steps run from
    the last row to the first, and results still land in the row of their step.
    """
    carry, xs, shared = inputs[:carries], inputs[carries : carries + sliced], inputs[carries + sliced :]
    stacks = [np.empty((length, *value.shape), value.dtype) for value in body.outputs[carries:]]
    for step in reversed(range(length)) if reverse else range(length):
        results = interpret(body, [*carry, *(x[step] for x in xs), *shared])
        carry = tuple(results[:carries])
        for stack, row in zip(stacks, results[carries:]):
            stack[step] = row
    outputs = (*carry, *stacks)
    return outputs[0] if len(outputs) == 1 else outputs


def run_kernel(node: Node, inputs: Sequence[Any]) -> Sequence[Any]:
    """Run one node on the host. A shape or dtype that depends on the data is guarded here."""
    results = node.kernel(*inputs, **node.attrs)
    arrays = [np.asarray(result) for result in ((results,) if len(node.outputs) == 1 else results)]
    if [(a.shape, a.dtype) for a in arrays] != [(value.shape, value.dtype) for value in node.outputs]:
        raise GuardMiss
    return arrays


def interpret(
    graph: Graph, inputs: Sequence[Any], run: Callable[[Node, Sequence[Any]], Sequence[Any]] = run_kernel
) -> list[Any]:
    """Evaluate ``graph`` node by node. With the default ``run``, this is the reference for backends."""
    known = dict(zip(graph.inputs, inputs, strict=True))

    def read(value: Value) -> Any:
        return known[value] if value.constant is None else value.constant

    for node in graph.nodes:
        known.update(zip(node.outputs, run(node, [read(value) for value in node.inputs])))
    return [read(value) for value in graph.outputs]
