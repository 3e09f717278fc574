"""``GradientTape``: records ops, and runs them backward."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from tape import nests
from tape.context import Recorder, local
from tape.dispatch import Op
from tape.errors import TapeRuntimeError, TapeTypeError, TapeValueError
from tape.ops.formulas import conjugate
from tape.recording import drawing, jacobians
from tape.recording.checks import (
    check_source,
    check_unconnected,
    computed_too_late,
    from_another_thread,
    kind_of,
    matching,
)
from tape.recording.operations import Operation, describe
from tape.recording.plans import plan_for
from tape.recording.results import Request, announce
from tape.recording.trace import FOREIGN, FROM_VARIABLES, Trace
from tape.tensors import Tensor, is_inexact, next_key
from tape.variables import Variable


class GradientTape(Recorder):
    """Records the ops that depend on watched tensors, so that ``gradient`` can reverse them.

    Args:
        persistent: Allow more than one call to ``gradient``. Otherwise the first call frees the tape.
        watch_accessed_variables: Watch each trainable ``Variable`` that an op uses.

    >>> import numpy as np, tape
    >>> x = tape.Variable(3.0)
    >>> with tape.GradientTape() as t:
    ...     y = x * np.log(x)
    >>> print(f"{t.gradient(y, x):.4f}")
    2.0986
    """

    differentiates = True

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self.persistent = persistent
        self.watch_accessed_variables = watch_accessed_variables
        self._context: Any = None
        self._opened_at = 0
        self.reset()

    def reset(self) -> None:
        """Forget all that was recorded and watched."""
        self._trace = self.shortcut = Trace()
        # By identity: each watched tensor, and the keys of the values that it has held.
        self._watched: dict[int, tuple[Tensor, set[int]]] = {}
        self._closed_at: float = np.inf

    def __enter__(self) -> Self:
        if self._context is not None:
            raise TapeRuntimeError("This tape is already recording. To nest tapes, make a second one.")
        if self.shortcut is None:
            raise _already_spent()
        self._context = context = local.context
        self._closed_at = np.inf
        self._opened_at = self._opened_at or next_key()
        context.push(self, self._position(context.recorders) if context.recorders else None)
        return self

    def _position(self, recorders: Sequence[Recorder]) -> int | None:
        """Outside any accumulators that enclose it directly, the tape sees their tangents being computed."""
        position = len(recorders)
        while position and recorders[position - 1].differentiates:
            position -= 1
        while position < len(recorders) and isinstance(recorders[position], GradientTape):
            position += 1
        return position

    def __exit__(self, *_: object) -> None:
        try:
            self._context.pop(self)
        finally:
            self._context = None
            self._closed_at = next_key()

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Pause this tape: what is computed meanwhile is a constant to it."""
        context = local.context
        if self._context is not context:
            raise TapeRuntimeError("stop_recording works only inside this tape's `with` block.")
        with context.only(tuple(r for r in context.recorders if r is not self)):
            yield

    def watch(self, tensors: Any) -> None:
        """Record from now on the ops that depend on a tensor, or on any in a nest of them."""
        leaves, structure = nests.flatten(tensors)
        for position, leaf in enumerate(leaves):
            check_source(leaf, "the watched value", structure, position)
        for leaf in leaves:
            self._watch(leaf)

    def _watch(self, tensor: Tensor) -> int:
        self._watched.setdefault(id(tensor), (tensor, set()))[1].add(tensor._key)
        node = self._trace.nodes.get(tensor._key, 0)
        return node if node > 0 else self._trace.add_leaf(tensor)

    def watched_variables(self) -> tuple[Variable, ...]:
        """The variables that the tape watches, in the order in which it met them."""
        return tuple(tensor for tensor, _ in self._watched.values() if isinstance(tensor, Variable))

    @property
    def operations(self) -> list[Operation]:
        """The recorded ops, oldest first."""
        trace, keys = self._trace, self._trace.keys()
        return [
            describe(trace, node, trace.saved[node], entry[0].unneeded, keys)
            for node, entry in enumerate(trace.entries)
            if entry[0] is not None
        ]

    def _wants(self, tensor: Tensor) -> bool:
        """Whether ``tensor`` is a variable to be watched whatever value it holds."""
        return isinstance(tensor, Variable) and (
            (self.watch_accessed_variables and tensor.trainable) or id(tensor) in self._watched
        )

    def tracks(self, tensor: Tensor) -> bool:
        return not self._spent and (tensor._key in self._trace.nodes or self._wants(tensor))

    def watches(self, tensor: Tensor) -> bool:
        return id(tensor) in self._watched

    def writing(self, target: Tensor, value: Any) -> None:
        if self.watches(target) or self._wants(target):
            self._watched.setdefault(id(target), (target, set()))[1].add(target._key)

    def record(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any], output: Any) -> None:
        overrides = self._context.overrides
        if (op.constant and op.op_type not in overrides) or self.shortcut is None:
            return
        parents = tuple(map(self.node_of, inputs))
        if any(parents):
            self._trace.add(plan_for(op, parents, overrides), parents, inputs, attrs, output)

    def node_of(self, x: Any) -> int:
        """The node of an op's input, or 0. This is where a variable comes to be watched."""
        if not isinstance(x, Tensor):
            return 0
        node = self._trace.nodes.get(x._key, 0)
        if node > 0:
            return node
        # A variable may have been updated by another thread that is training it too.
        if node != FOREIGN and type(x) is not Tensor and self._wants(x):
            return self._watch(x)
        if node < 0:
            raise from_another_thread()
        return 0

    def record_elsewhere(self, inputs: Sequence[Any], output: Any) -> None:
        nodes = self._trace.nodes
        if used := [x for x in inputs if isinstance(x, Tensor) and self.tracks(x)]:
            shared = all(isinstance(x, Variable) or nodes.get(x._key) == FROM_VARIABLES for x in used)
            for item in output if isinstance(output, tuple) else (output,):
                if is_inexact(item.dtype):
                    nodes[item._key] = FROM_VARIABLES if shared else FOREIGN

    def gradient(
        self, target: Any, sources: Any, output_gradients: Any = None, unconnected_gradients: str = "zero"
    ) -> Any:
        """The gradient of the sum of ``target`` by each of ``sources``, nested as they are.

        Args:
            target: A tensor or a nest of tensors.
            sources: Watched tensors and variables, or tensors computed from them on this tape.
            output_gradients: Weights for the elements of ``target``, nested as it is.
            unconnected_gradients: What a source gets if the target does not depend on it: ``"zero"``,
                ``"none"``, or ``"raise"`` for an error.
        """
        leaves, structure = nests.flatten(sources)
        seeds, nodes = self._request(target, output_gradients, leaves, structure, unconnected_gradients)
        if unconnected_gradients == "raise":
            self._connected(seeds, nodes, structure, unconnected_gradients)
        self._spend()
        request = Request(self._trace, leaves, nodes)
        gradients = request.gradients(seeds, not self.persistent, unconnected_gradients == "none")
        return structure.unflatten(gradients)

    def jacobian(self, target: Any, sources: Any, unconnected_gradients: str = "zero") -> Any:
        """The derivative of each element of ``target`` by each element of ``sources``.

        Each block has the shape ``target.shape + source.shape``. The result is nested like the target
        and, inside that, like the sources.
        """
        targets, outer = nests.flatten(target)
        with self._matrix_request(target, sources, unconnected_gradients) as (request, connected, inner):
            blocks = jacobians.jacobian(request, targets, list(map(self.target_node, targets)))
        return outer.unflatten(
            [inner.unflatten([b if keep else None for b, keep in zip(row, connected)]) for row in blocks]
        )

    def batch_jacobian(self, target: Tensor, source: Tensor, unconnected_gradients: str = "zero") -> Any:
        """The Jacobian of ``target[i]`` by ``source[i]`` for each ``i``, where examples are independent.

        The shape is ``target.shape + source.shape[1:]``.
        """
        shapes: Any = getattr(target, "shape", ()), getattr(source, "shape", ())
        if not all(shapes) or shapes[0][0] != shapes[1][0]:
            raise TapeValueError(
                "batch_jacobian needs a target and a source whose first axes are the same batch, "
                f"not shapes {shapes[0]} and {shapes[1]}."
            )
        with self._matrix_request(target, source, unconnected_gradients) as (request, connected, _):
            block = jacobians.batch_jacobian(request, target, self.target_node(target))
        return block if connected[0] else None

    @contextmanager
    def _matrix_request(self, target: Any, sources: Any, unconnected_gradients: str) -> Iterator[Any]:
        """Check a request that takes several passes, and spend the tape only after the last."""
        leaves, structure = nests.flatten(sources)
        seeds, nodes = self._request(target, None, leaves, structure, unconnected_gradients)
        connected = self._connected(seeds, nodes, structure, unconnected_gradients)
        self._spend()
        yield Request(self._trace, leaves, nodes), connected, structure
        if self._spent:
            self._trace.release()

    def to_dot(self) -> str:
        """The recorded graph in Graphviz's DOT language. An unneeded gradient is a dashed edge."""
        return drawing.to_dot(self._trace, self._names())

    def _repr_html_(self) -> str:
        return drawing.to_html(self._trace, self._names())

    def _names(self) -> dict[int, str]:
        return {
            node: variable.name or "variable"
            for variable in self.watched_variables()
            for node in self._versions(variable)
        }

    def _spend(self) -> None:
        if not self.persistent:
            self.shortcut = None

    @property
    def _spent(self) -> bool:
        return self.shortcut is None

    def _request(
        self, target: Any, weights: Any, sources: Sequence[Any], structure: Any, unconnected_gradients: str
    ) -> tuple[list[tuple[int, Any]], list[list[int]]]:
        """Check a request, and find its seeds and the nodes that stand for each source."""
        if self.shortcut is None:
            raise _already_spent()
        check_unconnected(unconnected_gradients)
        for position, source in enumerate(sources):
            check_source(source, "sources", structure, position)
        seeds, groups = self._seeds(target, weights), []
        for position, source in enumerate(sources):
            group = self._versions(source)
            if not group and not self._wants(source):
                raise TapeValueError(
                    f"{nests.leaf_name('sources', structure, position)} was never watched by this tape. Call "
                    "t.watch on it inside the block, before it is used, or make it a trainable tape.Variable."
                )
            groups.append(group)
        self._check_enclosing(sources)
        return seeds, groups

    def _check_enclosing(self, sources: Sequence[Tensor]) -> None:
        """A tape that missed the forward pass would take the gradient for a constant."""
        for outer in local.context.recorders:
            late = isinstance(outer, GradientTape) and outer._opened_at > self._closed_at
            if late and any(map(outer.tracks, sources)):
                raise TapeRuntimeError(
                    "A tape that was opened after this one had closed cannot differentiate its gradient. Put "
                    "this tape's block inside the outer one, or ask for the gradient outside it."
                )

    def _versions(self, source: Tensor) -> list[int]:
        """The values that ``source`` has held, less those that were computed from an earlier one."""
        nodes = self._trace.nodes
        earlier = self._watched[id(source)][1] if id(source) in self._watched else ()
        if len(earlier) < 2 and (not earlier or source._key in earlier):
            node = nodes.get(source._key, 0)
            return [node] if node > 0 else []
        held = sorted({nodes[key] for key in (*earlier, source._key) if nodes.get(key, 0) > 0})
        if len(held) < 2:
            return held
        reaches = self._trace.reaching(held, held[-1])
        return [node for node in held if not any(reaches[p] for p in self._trace.entries[node][1])]

    def target_node(self, target: Tensor) -> int:
        """The node of ``target``, or 0 if it is a constant."""
        announce([target])
        if node := self.node_of(target):
            return node
        if target._key > self._closed_at:
            raise computed_too_late("tape")
        return 0

    def _seeds(self, target: Any, output_gradients: Any) -> list[tuple[int, Any]]:
        targets, structure = nests.flatten(target)
        if not targets:
            raise TapeTypeError(f"The target is {target!r}. Pass the tensor that the block computed.")
        weights: list[Any] = [None] * len(targets)
        if output_gradients is not None:
            weights = nests.flatten_like(structure, output_gradients, "output_gradients")
        seeds = []
        for position, (leaf, weight) in enumerate(zip(targets, weights)):
            if not isinstance(leaf, Tensor) or not is_inexact(leaf.dtype):
                raise TapeTypeError(
                    f"{nests.leaf_name('target', structure, position)} must be a floating-point tensor, not "
                    f"{kind_of(leaf)}. Compute it from watched tensors, without .item() or .numpy()."
                )
            if weight is None:
                weight = leaf.dtype.type(1)
            else:
                weight = conjugate(matching(weight, leaf, "output_gradients", structure, position))
            if node := self.target_node(leaf):
                seeds.append((node, weight))
        return seeds

    def _connected(self, seeds: Any, groups: Sequence[list[int]], structure: Any, mode: str) -> list[bool]:
        """Whether each source gets a gradient, under the given ``unconnected_gradients``."""
        if mode == "zero":
            return [True] * len(groups)
        reached = {node for node, _ in seeds}
        for node in range(max(reached, default=0), 0, -1):
            if node in reached:
                reached.update(self._trace.entries[node][1])
        connected = [not reached.isdisjoint(group) for group in groups]
        if mode == "raise" and not all(connected):
            raise TapeValueError(
                f"The target does not depend on {nests.leaf_name('sources', structure, connected.index(False))}. "
                "Use it inside the block, or pass unconnected_gradients='zero'."
            )
        return connected


def _already_spent() -> Exception:
    return TapeRuntimeError(
        "This tape has already computed a gradient and freed what it recorded. Ask for all sources "
        "in one call, or create it with GradientTape(persistent=True)."
    )
