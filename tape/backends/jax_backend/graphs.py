"""Tracing the nodes of a graph, where the shape and dtype of every result is known beforehand."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tape.backends.jax_backend import lowering
from tape.backends.jax_backend.lowering import cast, require
from tape.backends.numpy_kernels import compact
from tape.fingerprints import freeze
from tape.graph import Graph, Node, interpret


def trace_node(node: Node, inputs: Sequence[Any]) -> Sequence[Any]:
    """The outputs of ``node``. An exception means that JAX cannot compute them."""
    inputs = [_unexpanded(x) for x in inputs]
    if node.op_type in _NODES and not lowering.is_users(node.kernel):
        results = _NODES[node.op_type](node, *inputs, **node.attrs)
    else:
        results = lowering.lower(node.op_type, node.kernel, inputs, node.attrs)
    results = results if isinstance(results, tuple) else (results,)
    if [x.shape for x in results] != [value.shape for value in node.outputs]:
        raise ValueError(
            f"The JAX kernel of {node.op_type!r} gives the shapes {[x.shape for x in results]}, "
            f"but its NumPy kernel gives {[value.shape for value in node.outputs]}."
        )
    return [cast(x, value.dtype) for x, value in zip(results, node.outputs)]


def _unexpanded(x: Any) -> Any:
    """A constant that repeats itself stays a broadcast, in place of a large literal."""
    if isinstance(x, np.ndarray) and (part := compact(x)).size < x.size:
        return jnp.broadcast_to(part, x.shape)
    return x


def _bits(x: Any) -> Any:
    if x.dtype.kind == "c":
        return _bits(jnp.stack([x.real, x.imag]))
    return x if x.dtype.kind in "biu" else lax.bitcast_convert_type(x, np.dtype(f"u{x.dtype.itemsize}"))


def _guard(_: Node, value: Any, *, expected: Any) -> tuple[()]:
    require(_bits(jnp.asarray(value)) == _bits(jnp.asarray(expected)))
    return ()


def _nonzero(node: Node, x: Any) -> Any:
    (count,) = node.outputs[0].shape
    require(jnp.count_nonzero(x) == count)
    return jnp.flatnonzero(x, size=count)


@lowering.kernel("scan")
def _scan(*inputs: Any, body: Graph, carries: int, sliced: int, length: int, reverse: bool) -> Any:
    shared = inputs[carries + sliced :]
    checked = []

    def step(state: Any, rows: Any) -> Any:
        carry, holds = state
        with lowering.tracing() as conditions:
            results = interpret(body, [*carry, *rows, *shared], trace_node)
        checked.extend(conditions)
        return (results[:carries], lowering.all_hold([holds, *conditions])), results[carries:]

    start = (list(inputs[:carries]), np.True_)
    (carry, holds), stacks = lax.scan(step, start, inputs[carries : carries + sliced], length, reverse)
    if checked:
        require(holds)
    outputs = (*carry, *stacks)
    return outputs[0] if len(outputs) == 1 else outputs


_NODES: dict[str, Callable[..., Any]] = {"guard": _guard, "nonzero": _nonzero}
"""Kernels that exist only in graphs."""


class HostOps:
    """Finds the nodes that JAX cannot compute, trying each kind of node once."""

    def __init__(self) -> None:
        self.known: dict[Hashable, bool] = {}

    def within(self, node: Node) -> list[str]:
        """The op types that put ``node`` on the host; none if JAX can run it."""
        if isinstance(body := node.attrs.get("body"), Graph):
            inner = [op_type for step in body.nodes for op_type in self.within(step)]
            return [node.op_type, *inner] if inner else []
        types = [(value.shape, value.dtype) for value in (*node.inputs, *node.outputs)]
        key = (node.op_type, node.kernel, freeze(node.attrs), *types)
        if key not in self.known:
            self.known[key] = _can_trace(node)
        return [] if self.known[key] else [node.op_type]


def _can_trace(node: Node) -> bool:
    def traced(*inputs: Any) -> Any:
        with lowering.tracing():
            return trace_node(node, inputs)

    try:
        jax.eval_shape(traced, *(jax.ShapeDtypeStruct(value.shape, value.dtype) for value in node.inputs))
    except Exception:
        if lowering.has_users_kernel(node.kernel):
            raise
        return False
    return True
