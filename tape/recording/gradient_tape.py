"""``GradientTape``: records ops, and runs them backward."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from tape import nests
from tape.context import Exit, Recorder, local
from tape.creation import as_tensor, like
from tape.dispatch import Op
from tape.errors import TapeRuntimeError, TapeTypeError, TapeValueError, user_line
from tape.gradients.partials import Partial, conjugate, dense, zeros
from tape.recording import sums
from tape.recording.backward import BackwardPass
from tape.recording.operations import Operation, describe
from tape.recording.plans import plan_for
from tape.recording.trace import FOREIGN, Trace
from tape.tensors import Placed, Tensor, defer, is_inexact, next_key, snapshot, wrap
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
        self.reset()

    def reset(self) -> None:
        """Forget all that was recorded and watched."""
        self._trace = Trace()
        # By identity: each watched tensor, and the keys of the values that it held before a write.
        self._watched: dict[int, tuple[Tensor, list[int]]] = {}
        self._spent = False
        self._closed_at: float = np.inf

    def __enter__(self) -> Self:
        if self._context is not None:
            raise TapeRuntimeError("This tape is already recording. To nest tapes, make a second one.")
        self._check_unspent()
        self._context = context = local.context
        self._closed_at = np.inf
        context.push(self, self._position(context.recorders))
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
        self._watched.setdefault(id(tensor), (tensor, []))
        node = self._trace.nodes.get(tensor._key, 0)
        return node if node > 0 else self._trace.add_leaf(tensor)

    def watched_variables(self) -> tuple[Variable, ...]:
        """The variables that the tape watches, in the order in which it met them."""
        return tuple(tensor for tensor, _ in self._watched.values() if isinstance(tensor, Variable))

    @property
    def operations(self) -> list[Operation]:
        """The recorded ops, oldest first."""
        trace = self._trace
        return [
            describe(trace, node, trace.saved[node], entry[0].unneeded)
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
            self._watched.setdefault(id(target), (target, []))[1].append(target._key)

    def record(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any], output: Any) -> None:
        overrides = self._context.overrides
        if (op.constant and op.op_type not in overrides) or self._spent:
            return
        trace = self._trace
        parents = []
        for x in inputs:
            node = 0
            if isinstance(x, Tensor):
                node = trace.nodes.get(x._key, 0)
                if node <= 0 and type(x) is not Tensor and self._wants(x):
                    node = self._watch(x)
                elif node < 0:
                    raise _from_another_thread()
            parents.append(node)
        if any(parents):
            trace.add(plan_for(op, parents, overrides), parents, inputs, attrs, output)

    def record_elsewhere(self, inputs: Sequence[Any], output: Any) -> None:
        if any(isinstance(x, Tensor) and self.tracks(x) for x in inputs):
            for item in output if isinstance(output, tuple) else (output,):
                if is_inexact(item.dtype):
                    self._trace.nodes[item._key] = FOREIGN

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
        nodes = self.source_nodes(leaves, structure, unconnected_gradients)
        seeds = self._seeds(target, output_gradients)
        if unconnected_gradients == "raise":
            self._check_connected(seeds, nodes, structure)
        if not self.persistent:
            self._spent = True
        gradients = self.reverse(seeds, leaves, nodes, unconnected_gradients == "none", not self.persistent)
        return structure.unflatten(gradients)

    def reverse(
        self,
        seeds: Sequence[tuple[int, Any]],
        sources: Sequence[Tensor],
        nodes: Sequence[Sequence[int]],
        none_if_unconnected: bool = False,
        consume: bool = False,
    ) -> list[Any]:
        """Run the backward pass from ``seeds``, and give each source the sum over its ``nodes``."""
        trace = self._trace
        found = BackwardPass(trace, {node for group in nodes for node in group}, consume).run(seeds)
        if consume:
            trace.saved = [None] * len(trace.saved)
            trace.copies.clear()
        gradients = []
        for source, group in zip(sources, nodes):
            total = None
            for node in group:
                if node in found:
                    total = found[node] if total is None else sums.add(total, found[node])
            gradients.append(None if total is None and none_if_unconnected else _finish(total, source))
        for recorder in local.context.recorders:
            for gradient in gradients:
                if gradient is not None:
                    recorder.exiting(gradient, Exit.RESULT)
        return gradients

    def _check_unspent(self) -> None:
        if self._spent:
            raise TapeRuntimeError(
                "This tape has already computed a gradient and freed what it recorded. Ask for all sources "
                "in one call, or create it with GradientTape(persistent=True)."
            )

    def source_nodes(
        self, sources: Sequence[Any], structure: nests.Structure, unconnected_gradients: str = "zero"
    ) -> list[list[int]]:
        """Check a request, and find the nodes that stand for each source."""
        self._check_unspent()
        if unconnected_gradients not in ("zero", "none", "raise"):
            raise TapeValueError(
                f"unconnected_gradients must be 'zero', 'none' or 'raise', not {unconnected_gradients!r}."
            )
        groups = []
        for position, source in enumerate(sources):
            check_source(source, "sources", structure, position)
            group = self._versions(source)
            if not group and not self._wants(source):
                raise TapeValueError(
                    f"{nests.leaf_name('sources', structure, position)} was never watched by this tape. Call "
                    "t.watch on it inside the block, before it is used, or make it a trainable tape.Variable."
                )
            groups.append(group)
        return groups

    def _versions(self, source: Tensor) -> list[int]:
        """The values that ``source`` has held, less those that were computed from an earlier one."""
        nodes = self._trace.nodes
        earlier = self._watched[id(source)][1] if id(source) in self._watched else []
        if not earlier:
            node = nodes.get(source._key, 0)
            return [node] if node > 0 else []
        held = sorted({nodes[key] for key in (*earlier, source._key) if nodes.get(key, 0) > 0})
        if len(held) < 2:
            return held
        reaches = self._trace.reaching(held, held[-1])
        return [node for node in held if not any(reaches[p] for p in self._trace.entries[node][1])]

    def target_node(self, target: Tensor) -> int:
        """The node of ``target``, or 0 if it is a constant."""
        for recorder in local.context.recorders:
            recorder.exiting(target, Exit.RESULT)
        node = self._trace.nodes.get(target._key, 0)
        if node > 0 or self._wants(target):
            return node if node > 0 else self._watch(target)
        if node == FOREIGN:
            raise _from_another_thread()
        if target._key > self._closed_at:
            raise TapeValueError(
                "The target was computed after the tape's block had ended, so the tape did not record it. "
                "Move that computation, indexing and sums included, inside the `with` block."
            )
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
                    f"{_kind(leaf)}. Compute it from watched tensors, without .item() or .numpy()."
                )
            if weight is None:
                weight = leaf.dtype.type(1)
            else:
                weight = conjugate(snapshot(as_tensor(weight)))
                if weight.shape != leaf.shape:
                    raise TapeValueError(
                        f"{nests.leaf_name('output_gradients', structure, position)} has shape {weight.shape}, "
                        f"but must have the shape of its target, {leaf.shape}."
                    )
            if node := self.target_node(leaf):
                seeds.append((node, weight))
        return seeds

    def _check_connected(self, seeds: Any, groups: Sequence[list[int]], structure: nests.Structure) -> None:
        entries = self._trace.entries
        reached = {node for node, _ in seeds}
        for node in range(max(reached, default=0), 0, -1):
            if node in reached:
                reached.update(entries[node][1])
        for position, group in enumerate(groups):
            if reached.isdisjoint(group):
                raise TapeValueError(
                    f"The target does not depend on {nests.leaf_name('sources', structure, position)}. "
                    "Use it inside the block, or pass unconnected_gradients='zero'."
                )


def check_source(x: Any, root: str, structure: nests.Structure, position: int) -> None:
    """Raise unless ``x`` is something to differentiate by."""
    if not isinstance(x, Tensor):
        raise TapeTypeError(
            f"{nests.leaf_name(root, structure, position)} is {_kind(x)}, whose uses cannot be recorded. "
            "Wrap it with tape.tensor or tape.Variable, and compute with that."
        )
    if not is_inexact(x.dtype):
        raise TapeTypeError(
            f"{nests.leaf_name(root, structure, position)} has dtype {x.dtype}, and an integer or boolean "
            "has no gradient. Make it a float: write 3.0 for 3, or use .astype(float)."
        )


def _kind(x: Any) -> str:
    return f"a tensor of dtype {x.dtype}" if isinstance(x, Tensor) else f"a plain {type(x).__name__}"


def _from_another_thread() -> Exception:
    return TapeRuntimeError(
        f"A value at {user_line()} was computed from a watched tensor on another thread, where this tape "
        "cannot record. Compute it on the tape's own thread, or take its gradient in the other one."
    )


def _finish(total: Any, source: Tensor) -> Tensor:
    """A gradient as the user gets it: a tensor of its own, with the source's shape, dtype and device."""
    shape = source.shape
    if isinstance(total, sums.Pieces) and _stays_sparse(total):
        return defer(wrap(None), total)
    if total is None:
        total = zeros(shape, source.dtype)
    gradient = conjugate(dense(total, shape) if isinstance(total, Partial) or total.shape != shape else total)
    if isinstance(gradient, np.ndarray) and 0 in gradient.strides:
        gradient = gradient.copy()
    if isinstance(gradient, Tensor):
        return wrap(gradient._data, gradient._key)
    return like(gradient, source) if isinstance(source._data, Placed) else wrap(gradient)  # type: ignore[no-any-return]


def _stays_sparse(total: sums.Pieces) -> bool:
    """Whether to put off making the array: a few gathered rows of a large table, as in an embedding."""
    return (
        total.dtype.kind != "c"
        and not local.context.open
        and all(piece.arrays and len(piece.index) == 1 for piece in total.pieces)
        and 4 * sum(piece.value.size for piece in total.pieces) < np.prod(total.shape)
        and not any(isinstance(getattr(piece.value, "_data", None), Placed) for piece in total.pieces)
    )
