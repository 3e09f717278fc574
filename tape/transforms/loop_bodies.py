"""The op ``scan``: one recorded step run many times."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from tape import graph, ops
from tape.backends.numpy_backend import CPU
from tape.compiler.builder import GraphBuilder, WithScalar
from tape.compiler.expansion import for_native_code
from tape.compiler.passes import optimize
from tape.compiler.reads import unwatched
from tape.compiler.recording import Recording
from tape.compiler.standins import StandIn, set_class, stand_in
from tape.context import Exit, local
from tape.dispatch import OPS, Op
from tape.fingerprints import fingerprint
from tape.graph import Graph, Node, Value
from tape.recording.batching import BatchLevel
from tape.registry import override_gradient
from tape.tensors import Array, Tensor, snapshot

Step = Callable[[list[Array], list[Array]], tuple[list[Array], list[Array]]]
"""From the carries and a row of each sliced array, to the next carries and the step's results."""

_WORTH_COMPILING = 2000  # ops; a shorter loop is interpreted while it is recorded
_executables: OrderedDict[Hashable, Any] = OrderedDict()


@dataclass(eq=False, slots=True)
class Body(Graph):
    """A step, optimized for backends and also as it was recorded.

    Its results end with its first ``remembered`` carries as they came in, which a derivative needs.
    The other carries are plain sums, whose values no derivative depends on.
    """

    recorded: Graph
    origins: dict[Node, tuple[Op, Any]]  # each node's op, and the overrides in force
    remembered: int

    def replay(self, inputs: Sequence[Array]) -> list[Array]:
        """Run the step's ops again, in sight of the active recorders."""
        return graph.interpret(self.recorded, inputs, self._run)

    def _run(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        if not node.outputs:
            return ()  # a guard, which held when the loop first ran
        op, overrides = self.origins.get(node) or (OPS[node.op_type], {})
        operands, kernel = list(inputs), node.kernel
        while isinstance(kernel, WithScalar):
            operands[kernel.position], kernel = operands[kernel.position].item(), kernel.kernel
        with override_gradient(overrides):
            result = op(*operands, **node.attrs)
        return result if isinstance(result, tuple) else (result,)


class StepRecorder(GraphBuilder):
    """Records one step, which the other recorders see too. What it takes from outside becomes an input."""

    def __init__(self, carry: Sequence[Array], rows: Sequence[Array]) -> None:
        self.initial = list(carry)
        self.carry, self.rows = [*map(_own, carry)], [*map(_own, rows)]
        super().__init__()
        self.given = [Value(x.shape, x.dtype) for x in (*self.carry, *self.rows)]
        self.values.update((x._key, value) for x, value in zip((*self.carry, *self.rows), self.given))
        self.captured: dict[int, tuple[Tensor, Value]] = {}  # by key: a handle to its value then
        self.written: dict[int, tuple[Tensor, int]] = {}  # by identity: the tensor and its first key
        self.origins: dict[Node, tuple[Op, Any]] = {}
        self.outer = [r for r in local.context.recorders if r.differentiates or r.follows_rules]
        self.follows_rules = bool(self.outer)
        self.is_repeatable = True
        self.outputs: list[Value] = []

    def run(self, step: Step) -> tuple[list[Array], list[Array]]:
        context = local.context
        context.push(self)
        try:
            carry, results = step(self.carry[:], self.rows[:])
            self.outputs = [self.value_of(x) for x in (*carry, *results)]
            self.outputs[len(carry) : len(carry)] = [self.value_of(x) for x, _ in self.written.values()]
        finally:
            context.pop(self)
        return carry, results

    def is_input(self, tensor: Tensor) -> bool:
        return tensor._key < self.start or isinstance(tensor, StandIn)  # the latter holds a Python number

    def new_input(self, tensor: Tensor) -> Value:
        handle = snapshot(tensor)
        if isinstance(tensor, StandIn):
            set_class(handle, StandIn)
        self.captured[tensor._key] = handle, Value(tensor.shape, tensor.dtype)
        return self.captured[tensor._key][1]

    def writing(self, target: Any, value: Any) -> None:
        super().writing(target, value)
        if target._key in self.captured and id(target) not in self.written:
            self.written[id(target)] = target, target._key
            is_watched = any(r.tracks(target) for r in self.outer) and hasattr(target, "trainable")
            self.is_repeatable &= not is_watched and target._link is None

    def exiting(self, tensor: Any, how: Exit) -> None:
        is_output = how is Exit.TEXT and any(
            r.is_printing() for r in local.context.recorders if type(r) is Recording
        )
        if how is not Exit.RESULT and not is_output and self.guard(tensor) is not None:
            self.is_repeatable &= not any(isinstance(r, BatchLevel) for r in local.context.recorders)

    def record(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any], output: Any) -> None:
        super().record(op, inputs, attrs, output)
        context, node = local.context, self.nodes[-1]
        self.origins[node] = OPS[op.op_type] if op.destroys else op, context.overrides
        watching = [r for r in self.outer if r in context.recorders]
        if op.rule is not None or 0 < len(watching) < len(self.outer):
            self.is_repeatable = False  # a custom rule closes over the values of this one step
        elif self.outer and not watching:
            for item in output if isinstance(output, tuple) else (output,):
                super().record(ops.stop_gradient, (item,), {}, item)

    def operands(self) -> tuple[list[Tensor], list[Tensor]]:
        """The captured tensors that the step writes, as they were before it, and those that it only reads."""
        keys = [key for _, key in self.written.values()]
        shared = [tensor for key, (tensor, _) in self.captured.items() if key not in keys]
        return [self.captured[key][0] for key in keys], shared

    def as_graph(self) -> Graph:
        written, shared = ([self.captured[x._key][1] for x in group] for group in self.operands())
        count = len(self.carry)
        return Graph([*self.given[:count], *written, *self.given[count:], *shared], self.nodes, self.outputs)

    def keeps_types(self) -> bool:
        """Whether each carry leaves with the shape and dtype that it came with."""
        pairs = zip(self.given[: len(self.carry)], self.outputs)
        return all((a.shape, a.dtype) == (b.shape, b.dtype) for a, b in pairs)

    def repeat(self, xs: Sequence[Array], length: int, reverse: bool, sums: int = 0) -> list[Tensor]:
        """Run the step from its own inputs on. Returns the carries, what it writes, and the stacked results."""
        written, shared = self.operands()
        carry = [*map(own_if_plain, self.initial), *written]
        inputs = [*carry, *map(own_if_plain, xs), *shared]
        recorded, count = self.as_graph(), len(carry)
        remembered = count - sums if self.outer else 0
        recorded = Graph(recorded.inputs, recorded.nodes, [*recorded.outputs, *recorded.inputs[:remembered]])
        fast = optimize(recorded)
        body = Body(fast.inputs, fast.nodes, fast.outputs, recorded, self.origins, remembered)
        outputs = scan_op(*inputs, body=body, carries=count, sliced=len(xs), length=length, reverse=reverse)
        return [*(outputs if isinstance(outputs, tuple) else (outputs,))][: len(self.outputs)]


def own_if_plain(x: Array) -> Tensor:
    return x if isinstance(x, Tensor) else stand_in(x.copy())


def _own(x: Array) -> Tensor:
    """A tensor with a key of its own, so that the step's inputs can be told apart."""
    return ops.copy(own_if_plain(x))  # type: ignore[no-any-return]


@unwatched()
def _run_natively(*inputs: Any, **attrs: Any) -> Any:
    body, length, count = attrs["body"], attrs["length"], attrs["carries"]
    if length * (1 + len(body.nodes)) < _WORTH_COMPILING:
        return graph.scan(*inputs, **attrs)
    values = [Value(x.shape, x.dtype) for x in inputs]
    outputs = [Value((length,) * (place >= count) + y.shape, y.dtype) for place, y in enumerate(body.outputs)]
    loop = Graph(values, [Node("scan", graph.scan, tuple(values), tuple(outputs), attrs)], outputs)
    key = fingerprint(loop)
    executable = _executables[key] = _executables.pop(key, None) or CPU.compile(for_native_code(loop))
    if len(_executables) > 8:
        _executables.popitem(last=False)
    results = executable.run(*inputs)
    if results is None:
        raise graph.GuardMiss
    return results[0] if len(results) == 1 else results


scan_op = Op("scan", graph.scan, inputs="*operands")
scan_op.eager, scan_op.keeps_masks = _run_natively, True


def row(xs: Sequence[Array], position: int) -> list[Array]:
    return [ops.getitem(x, index=(position,)) for x in xs]
