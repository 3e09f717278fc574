"""The backward pass. It alone skips unneeded inputs, undoes broadcasting, casts and accumulates."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tape import ops, placement
from tape.context import local
from tape.dispatch import Family, Op
from tape.gradients.partials import (
    Masked,
    Negated,
    Partial,
    Scattered,
    Shape,
    both,
    cast,
    dense,
    expand,
    select,
    unbroadcast,
    zeros,
)
from tape.gradients.rules import with_reduced_axes
from tape.graph import Slot, fill_index
from tape.recording import sums
from tape.recording.operations import call_rule, describe, rule_of
from tape.recording.plans import Plan
from tape.recording.sums import Buffer, Pieces, opened
from tape.recording.trace import Trace, as_tensors
from tape.tensors import Array, Placed, Tensor

Seeds = Sequence[tuple[int, Any]]
"""Gradients to start from, each with its node."""

_VIEWS = (ops.transpose, ops.reshape, ops.getitem)


class BackwardPass:
    """One sweep over a trace, from targets down to ``sources``.

    When nothing else is recording, rules run on raw arrays; otherwise on tensors, so that the pass
    can be differentiated, batched and compiled. A gradient in flight may be any array that broadcasts
    to its node's shape, or a ``Partial``.
    """

    def __init__(
        self, trace: Trace, sources: Collection[int], consume: bool, exposed: Collection[int] = ()
    ) -> None:
        self.trace = trace
        self.entries = trace.entries
        self.sources = set(sources)
        self.consume = consume
        self.context = local.context
        self.raw = trace.on_host and not self.context.is_observed()
        self.listeners = [recorder for recorder in self.context.recorders if recorder.passive]
        self.grads: list[Any] = [None] * len(trace.entries)
        self.needed: list[bool] | None = None
        self.positions: dict[Shape, Any] = {}
        self.exposure: dict[int, bool] = {0: False} | dict.fromkeys(
            exposed, True
        )  # those given keep their masks

    @np.errstate(all="ignore")
    def run(self, seeds: Seeds) -> dict[int, Any]:
        """Send each seed down from its node. Returns the gradient of each source that one reaches."""
        if not seeds or not self.sources:
            return {}
        top = max(node for node, _ in seeds)
        if any(leaf not in self.sources for leaf in self.trace.leaves):
            self.needed = self.trace.reaching(list(self.sources), top)
        if any(isinstance(getattr(opened(seed)[0], "_data", None), Placed) for _, seed in seeds):
            self.raw = False
        for node, seed in seeds:
            value, mask = opened(seed)
            self.deposit(node, self._unwrapped(value), self._unwrapped(mask))
        if self.raw:
            return self._sweep(top, min(self.sources))
        with placement.Following():  # the forward pass has already checked the devices
            return self._sweep(top, min(self.sources))

    def _unwrapped(self, x: Array) -> Array:
        return x._data if self.raw and isinstance(x, Tensor) else x

    def _sweep(self, top: int, bottom: int) -> dict[int, Any]:
        # The loop handles the commonest case inline: a call would cost as much as a small op.
        entries, store, grads, sources = self.entries, self.trace.saved, self.grads, self.sources
        needed, consume, overrides = self.needed, self.consume, self.context.overrides
        found = {}
        for node in range(top, bottom - 1, -1):
            grad = grads[node]
            saved = store[node]
            if consume:
                store[node] = None
            if grad is None:
                continue
            grads[node] = None
            plan, parents, shape, _, attrs = entries[node]
            if node in sources:
                if parents and isinstance(grad, Partial):
                    value, mask = opened(grad)  # from here on it must not be updated in place
                    grad = value if mask is None else Masked(value, mask)
                found[node] = grad
            if plan is None:
                if parents:
                    self._collect(parents[0], attrs, grad, shape)
                continue
            if plan.users or (overrides and plan.op.op_type in overrides):
                self._reverse_by_user(node, grad, saved)
                continue
            if not self.raw:
                saved = as_tensors(entries[node], node, saved, self.keys)
                if self.listeners:
                    self._announce(node)
            if not plan.elementwise or isinstance(grad, Partial):
                self._reverse(plan, parents, shape, attrs, grad, saved)
                continue
            for position, formula in plan.steps:
                parent = parents[position]
                if needed is not None and not needed[parent]:
                    continue
                entry = entries[parent]
                part = formula(grad, saved, attrs, entry[2])
                total = grads[parent]
                if (
                    isinstance(part, Partial)
                    or part is None
                    or entry[2] != shape
                    or part.dtype is not entry[3]
                    or isinstance(total, Partial)
                ):
                    self.deposit(parent, part, None, shape)
                else:
                    grads[parent] = part if total is None else total + part
        return found

    @cached_property
    def keys(self) -> dict[int, int]:
        return self.trace.keys()

    def _announce(self, node: int) -> None:
        for recorder in self.listeners:
            recorder.reversing(
                self.entries[node][0].op.op_type, self.keys.get(node) or self.keys.get(node + 1, 0)
            )

    def _collect(self, node: int, place: int, grad: Any, shape: Shape) -> None:
        """Hand the gradient of one output to the op that has several."""
        if self.grads[node] is None:
            self.grads[node] = [None] * len(self.entries[node][2])
        self.grads[node][place] = sums.whole(grad, shape) if self.exposed(node) else dense(grad, shape)

    def _wanted(self, parents: Sequence[int]) -> list[bool]:
        needed = self.needed
        return [parent > 0 and (needed is None or needed[parent]) for parent in parents]

    def _reverse(
        self, plan: Plan, parents: Sequence[int], shape: Any, attrs: Any, grad: Any, saved: Any
    ) -> None:
        """Reverse a built-in op, passing on the mask of its gradient if the op's family allows."""
        op = plan.op
        if op.in_place or op.destroys:
            self._reverse_update(plan, parents, attrs, Buffer.of(grad, shape), saved)
            return
        if type(grad) is Pieces and op in _VIEWS and len(parents) == 1 and grad.is_small():
            self._reverse_view(op, parents[0], attrs, grad)
            return
        mask = None
        if isinstance(grad, list):
            grad = tuple(grad)
        elif not plan.carries:
            grad = sums.whole(grad, shape) if op.keeps_masks else dense(grad, shape)
        else:
            grad, mask = opened(grad)
            if op.family is Family.MOVE:
                if op.discards:
                    grad = select(grad, mask)
                grad, mask = expand(grad, shape), mask if mask is None else expand(mask, shape)
            elif op.family is Family.REDUCTION:
                wide, axis = self.entries[parents[0]][2], attrs["axis"]
                grad = _spread(grad, shape, wide, axis)
                mask = mask if mask is None else _spread(mask, shape, wide, axis)
        parts = self._formulas(plan, parents, attrs, grad, saved)
        if op.family is Family.MOVE and mask is not None:
            for (parent, part), (_, moved) in zip(parts, self._formulas(plan, parents, attrs, mask, saved)):
                self.deposit(parent, part, moved, getattr(part, "shape", None))
            return
        for parent, part in parts:
            if plan.elementwise:
                self.deposit(parent, part, mask, shape)
            elif op.family is Family.REDUCTION:
                self.deposit(parent, part, mask)
            elif part is not None:
                self.deposit(parent, part, None, getattr(getattr(part, "value", part), "shape", None))

    def _formulas(self, plan: Plan, parents: Sequence[int], attrs: Any, grad: Any, saved: Any) -> list[Any]:
        """Each wanted parent with its part of the gradient."""
        if plan.joint is not None:
            wanted = self._wanted(parents)
            if not any(wanted):
                return []
            exposed = [*map(self.exposed, parents)] if plan.op.keeps_masks else None
            parts = plan.joint(
                grad, saved, attrs, (saved[-1] if plan.reads_shapes else None, wanted, exposed)
            )
            return [(parent, part) for parent, part, want in zip(parents, parts, wanted) if want]
        needed, entries = self.needed, self.entries
        return [
            (parent, formula(grad, saved, attrs, entries[parent][2]))
            for position, formula in plan.steps
            if needed is None or needed[parents[position]]
            for parent in (parents[position],)
        ]

    def _reverse_view(self, op: Op, parent: int, attrs: Any, grad: Pieces) -> None:
        """Send a few elements of a large view straight to where they are in its base, as for ``x.T[i]``."""
        shape = self.entries[parent][2]
        if shape not in self.positions:
            self.positions[shape] = np.arange(math.prod(shape)).reshape(shape)
        positions = op.kernel(self.positions[shape], **attrs)
        for piece in grad.pieces:
            arrays = np.unravel_index(positions[fill_index(piece.index, piece.arrays)], shape)
            moved = Scattered(piece.value, (Slot.ARRAY,) * len(shape), arrays)
            moved.mask = piece.mask
            self._add_scattered(parent, moved)

    def _add_scattered(self, node: int, piece: Scattered) -> None:
        _, _, shape, dtype, _ = self.entries[node]
        self.grads[node] = sums.add_scattered(self.grads[node], piece, shape, dtype, self.exposed(node))

    def _reverse_update(
        self, plan: Plan, parents: Sequence[int], attrs: Any, buffer: Buffer, saved: Any
    ) -> None:
        """Reverse a write, handing the same buffer on so that a loop of writes takes linear time."""
        wanted = self._wanted(parents)
        if wanted[1]:
            formula = plan.steps[-1][1]
            part, mask = opened(formula(buffer.value, saved, attrs, None))
            if buffer.mask is not None:
                mask = both(mask, ops.copy(opened(formula(buffer.mask, saved, attrs, None))[0]))
            part = ops.copy(part)
            self.deposit(parents[1], part, mask, part.shape)
        if wanted[0]:
            if plan.op.discards:
                buffer.clear(
                    saved[: len(plan.kept)] if saved else (), attrs["index"], self.exposed(parents[0])
                )
            total = self.grads[parents[0]]
            self.grads[parents[0]] = buffer if total is None else sums.add(total, buffer)

    def _reverse_by_user(self, node: int, grad: Any, saved: Any) -> None:
        plan, parents, shape, dtype, _ = self.entries[node]
        wanted = self._wanted(parents)
        if not any(wanted):
            return
        rule = rule_of(plan, self.context.overrides)
        self._announce(node)
        if isinstance(grad, list):
            grads = [zeros(*spec) if g is None else dense(g, spec[0]) for g, *spec in zip(grad, shape, dtype)]
        else:
            grads = [dense(grad, shape)]
        unneeded = frozenset(position for position, want in enumerate(wanted) if not want)
        for parent, part in zip(
            parents, call_rule(rule, describe(self.trace, node, saved, unneeded, self.keys), grads)
        ):
            if part is not None and isinstance(part._data, Placed):
                self.raw = False
            self.deposit(parent, self._unwrapped(part), None)

    def deposit(self, node: int, part: Any, mask: Any, wide: Shape | None = None) -> None:
        """Add ``part``, zero outside ``mask``, to the gradient of a node that was broadcast to ``wide``."""
        if part is None:
            return
        _, _, shape, dtype, _ = self.entries[node]
        total = self.grads[node]
        negated = isinstance(part, Negated)
        if negated:
            part = part.value
        elif isinstance(part, Partial):
            if isinstance(part, Scattered):
                part.mask = True if mask is None else mask.value
                self._add_scattered(node, part)
                return
            part, own = opened(part)
            mask = both(mask, own)
        if mask is not None and not self.exposed(node):
            part, mask = select(part, mask), None
        if wide is not None and wide != shape:
            part = unbroadcast(expand(select(part, mask), wide), shape)
            mask = mask if mask is None else unbroadcast(expand(mask, wide), shape, ops.any)
        part = cast(part, dtype)
        if negated and mask is None and total is not None and not isinstance(total, Partial):
            self.grads[node] = total - part
            return
        if negated:
            part = -part
        if mask is not None:
            part = Masked(part, mask)
        self.grads[node] = part if total is None else sums.add(total, part)

    def exposed(self, start: int) -> bool:
        """Whether a zero in this node's gradient could meet an infinity further down.

        If it cannot, a mask is applied at once, and the rest of the pass does not pay for it.
        """
        known, pending = self.exposure, [start]
        while start not in known:
            node = pending[-1]
            plan, parents = self.entries[node][:2]
            if plan is not None and (plan.risky or not plan.carries):
                known[pending.pop()] = plan.risky
            elif unknown := [parent for parent in parents if parent not in known]:
                pending += unknown
            else:
                known[pending.pop()] = any(known[parent] for parent in parents)
        return known[start]


def _spread(x: Array, shape: Shape, wide: Shape, axis: tuple[int, ...]) -> Array:
    """``x``, which broadcasts to a reduction's output, made to broadcast to its input."""
    if len(shape) == len(wide) or not getattr(x, "shape", ()):
        return x
    return with_reduced_axes(expand(x, shape), wide, axis)
