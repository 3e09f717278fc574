"""A graph as one ``jax.jit`` call, or as one for each stretch between ops that must run on the host."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tape.backends.base import HOST_TYPES
from tape.backends.jax_backend import lowering
from tape.backends.jax_backend.graphs import HostOps, trace_node
from tape.backends.numpy_kernels import compact
from tape.graph import Graph, Node, Value, interpret, run_kernel
lazy from tape.backends.jax_backend.device import JaxBackend

_LARGE_CONSTANT = 4096  # bytes; XLA compiles slowly with large literals, so they are passed as arguments


class Stretch:
    """Nodes that run as one XLA program."""

    def __init__(self, backend: JaxBackend, graph: Graph) -> None:
        self.graph = graph
        read = dict.fromkeys(value for node in graph.nodes for value in node.inputs)
        self.large = [value for value in read if _is_large(value)]
        # The first one is there to say where to run, when every other input comes from the host.
        constants = [np.zeros((), np.int32), *(value.constant for value in self.large)]
        self.constants = [backend.from_numpy(np.asarray(constant)) for constant in constants]
        self.functions: dict[tuple[tuple[int, int], ...], Callable[..., Any]] = {}

    def __call__(self, inputs: Sequence[Any], updates: tuple[tuple[int, int], ...] = ()) -> tuple[Any, bool]:
        """The outputs, and whether every condition held. The inputs named in ``updates`` are used up."""
        if updates not in self.functions:
            self.functions[updates] = self._jit(updates)
        with jax.enable_x64(True):
            outputs, holds = self.functions[updates](self.constants, *inputs)
        return outputs, holds is None or bool(holds)

    def _jit(self, updates: Sequence[tuple[int, int]]) -> Callable[..., Any]:
        def tape_function(constants: Sequence[Any], *inputs: Any) -> tuple[Any, Any]:
            passed = dict(zip(self.large, constants[1:]))

            def run(node: Node, operands: Sequence[Any]) -> Sequence[Any]:
                return trace_node(node, [passed.get(value, x) for value, x in zip(node.inputs, operands)])

            with lowering.tracing() as conditions:
                outputs = interpret(self.graph, inputs, run)
            holds = lowering.all_hold(conditions)
            if holds is not None:  # a rejected call must hand back what was donated to it
                for place, output in updates:
                    outputs[output] = jnp.where(holds, outputs[output], inputs[place])
            return tuple(outputs), holds

        return jax.jit(tape_function, donate_argnums=[1 + place for place, _ in updates], keep_unused=True)


def _is_large(value: Value) -> bool:
    # Integers stay literals, so that indices are checked once, while tracing.
    constant = value.constant
    return (
        constant is not None and value.dtype.kind not in "iu" and compact(constant).nbytes > _LARGE_CONSTANT
    )


class JaxExecutable:
    """A graph compiled for a ``JaxBackend``."""

    def __init__(self, backend: JaxBackend, graph: Graph) -> None:
        self.backend = backend
        self.graph = graph
        self.types = [(value.shape, value.dtype) for value in graph.inputs]
        finder = HostOps()
        with jax.enable_x64(True):
            on_host = {node: found for node in graph.nodes if (found := finder.within(node))}
        for dtype in {value.dtype for node in graph.nodes for value in node.outputs}:
            backend.check_dtype(dtype)
        self.host_ops = list(dict.fromkeys(itertools.chain(*on_host.values())))
        self.whole = None if on_host else Stretch(backend, graph)
        self.steps = _split(backend, graph, on_host) if on_host else []

    def run(self, *inputs: Any) -> tuple[Any, ...] | None:
        return self.run_donating(list(inputs), {}, ())

    def run_donating(
        self, inputs: list[Any], updates: Mapping[int, int], spare: Collection[int]
    ) -> tuple[Any, ...] | None:
        """``run``, free to reuse the memory of the ``spare`` ones among the inputs in ``updates``.

        If it returns ``None``, ``inputs`` holds buffers with the old values in their places.
        """
        # JAX may read a host array after the call has returned, so it gets a copy.
        operands = [np.array(x) if isinstance(x, HOST_TYPES) else x for x in inputs]
        if [(x.shape, x.dtype) for x in operands] != self.types:
            return None
        if self.whole is None:
            return self._run_steps(operands)
        donated = self._donated(inputs, updates)
        for place, _ in donated:
            if place not in spare:  # a copy is cheaper than a program for each set of spare inputs
                with jax.enable_x64(True):
                    operands[place] = jax.device_put(inputs[place], may_alias=False)
        outputs, holds = self.whole(operands, donated)
        if not holds:
            for place, output in donated:
                inputs[place] = outputs[output]
        return outputs if holds else None

    def _donated(self, inputs: Sequence[Any], updates: Mapping[int, int]) -> tuple[tuple[int, int], ...]:
        """The updates that can be made in place: one input for each output."""
        places = {output: place for place, output in updates.items() if isinstance(inputs[place], jax.Array)}
        return tuple((place, output) for output, place in places.items())

    def _run_steps(self, inputs: Sequence[Any]) -> tuple[Any, ...] | None:
        known = dict(zip(self.graph.inputs, inputs))
        read = lambda value: known[value] if value.constant is None else value.constant
        for step in self.steps:
            if isinstance(step, Stretch):
                results, holds = step([known[value] for value in step.graph.inputs])
                if not holds:
                    return None
                known.update(zip(step.graph.outputs, results))
                continue
            operands = [
                self.backend.to_host(x) if isinstance(x, jax.Array) else x for x in map(read, step.inputs)
            ]
            try:
                with np.errstate(all="ignore"):
                    known.update(zip(step.outputs, map(np.array, run_kernel(step, operands))))
            except Exception:  # the caller runs the Python instead, which raises it with its context
                return None
        outputs = map(read, self.graph.outputs)
        return tuple(
            x if isinstance(x, jax.Array) else self.backend.from_numpy(np.asarray(x)) for x in outputs
        )


def _split(backend: JaxBackend, graph: Graph, on_host: Collection[Node]) -> list[Stretch | Node]:
    """The nodes that run on the host, with a stretch for each run of others."""
    steps: list[Stretch | Node] = []
    wanted = set(graph.outputs)
    for is_host, group in itertools.groupby(reversed(graph.nodes), on_host.__contains__):
        nodes = list(group)[::-1]
        made = dict.fromkeys(value for node in nodes for value in node.outputs)
        read = dict.fromkeys(v for node in nodes for v in node.inputs if v.constant is None and v not in made)
        if is_host:
            steps += nodes[::-1]
        else:
            steps.append(Stretch(backend, Graph(list(read), nodes, [v for v in made if v in wanted])))
        wanted.update(read)
    return steps[::-1]
