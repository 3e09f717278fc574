"""Asking a trace for gradients, and turning what the backward pass finds into tensors."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tape.context import Exit, local
from tape.creation import like
from tape.gradients.partials import Partial, conjugate, dense, zeros
from tape.recording import sums
from tape.recording.backward import BackwardPass
from tape.recording.trace import Trace
from tape.tensors import Placed, Tensor, defer, wrap

Seeds = Sequence[tuple[int, Any]]


class Request(NamedTuple):
    """The sources to differentiate by, each with the nodes that stand for it on ``trace``."""

    trace: Trace
    sources: Sequence[Tensor]
    nodes: Sequence[Sequence[int]]

    def totals(self, seeds: Seeds, consume: bool = False) -> list[Any]:
        """What reaches each source, in the backward pass's own form; ``None`` if nothing does."""
        found = BackwardPass(self.trace, {node for group in self.nodes for node in group}, consume).run(seeds)
        if consume:
            self.trace.release()
        totals = []
        for group in self.nodes:
            total = None
            for node in group:
                if node in found:
                    total = found[node] if total is None else sums.add(total, found[node])
            totals.append(total)
        return totals

    def gradients(self, seeds: Seeds, consume: bool = False, none_if_unconnected: bool = False) -> list[Any]:
        """The gradient of each source, as the user gets it."""
        gradients = [
            None if total is None and none_if_unconnected else finish(total, source)
            for total, source in zip(self.totals(seeds, consume), self.sources)
        ]
        announce(gradients)
        return gradients


def announce(results: Iterable[Tensor | None]) -> None:
    """Tell the recorders that these are the target of a derivative, or the derivative."""
    for recorder in local.context.recorders:
        for result in results:
            if result is not None:
                recorder.exiting(result, Exit.RESULT)


def finish(total: Any, source: Tensor) -> Tensor:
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
    return like(gradient, source) if isinstance(source._data, Placed) else wrap(gradient)


def _stays_sparse(total: sums.Pieces) -> bool:
    """Whether to put off making the array: a few gathered rows of a large table, as in an embedding."""
    return (
        total.dtype.kind != "c"
        and not local.context.open
        and all(piece.arrays and len(piece.index) == 1 for piece in total.pieces)
        and 4 * sum(piece.value.size for piece in total.pieces) < int(np.prod(total.shape))
        and not any(isinstance(getattr(piece.value, "_data", None), Placed) for piece in total.pieces)
    )
