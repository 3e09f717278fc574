"""Asking a trace for gradients, and turning what the backward pass finds into tensors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any

import numpy as np

from tape.context import Exit, local
from tape.creation import like
from tape.gradients.partials import Partial, dense, zeros
from tape.recording import replays, sums
from tape.recording.backward import BackwardPass, Seeds
from tape.recording.trace import Trace
from tape.tensors import Placed, Tensor, defer, wrap


@dataclass(slots=True)
class Request:
    """The sources to differentiate by, each with the nodes that stand for it on ``trace``."""

    trace: Trace
    sources: Sequence[Tensor]
    nodes: Sequence[Sequence[int]]

    def totals(self, seeds: Seeds, consume: bool = False) -> list[Any]:
        """What reaches each source, in the backward pass's own form; ``None`` if nothing does."""
        trace, context = self.trace, local.context
        sources = [*chain.from_iterable(self.nodes)]
        found = None
        if consume and seeds and trace.on_host and not context.overrides and not context.is_observed():
            found = replays.reverse(trace, sources, seeds)
        if found is None:
            found = BackwardPass(trace, sources, consume).run(seeds)
        if consume:
            trace.release()
        if len(sources) == len(self.nodes) and all(self.nodes):
            return [*map(found.get, sources)]
        totals = []
        for group in self.nodes:
            total = None
            for node in group:
                if node in found:
                    total = found[node] if total is None else sums.add(total, found[node])
            totals.append(total)
        return totals

    def with_masks(self, seeds: Seeds, exposed: Sequence[bool]) -> list[Any]:
        """The ``whole`` gradient of sources that have one node each. The ``exposed`` ones keep their masks."""
        nodes = [node for (node,) in self.nodes]
        found = BackwardPass(self.trace, nodes, False, [*compress(nodes, exposed)]).run(seeds)
        return [sums.whole(found.get(node), x.shape) for node, x in zip(nodes, self.sources)]

    def gradients(self, seeds: Seeds, consume: bool = False, none_if_unconnected: bool = False) -> list[Any]:
        """The gradient of each source, as the user gets it."""
        totals = self.totals(seeds, consume)
        gradients: list[Any] = [*map(finish, totals, self.sources)]
        if none_if_unconnected:
            gradients = [None if total is None else gradient for total, gradient in zip(totals, gradients)]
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
    data = source._data
    is_ready = type(total) is type(data) is np.ndarray and total.shape == data.shape
    if is_ready and data.dtype.kind == "f" and 0 not in total.strides:
        return wrap(total)
    if total is None:
        total = zeros(data.shape, data.dtype)
    elif isinstance(total, sums.Pieces) and not local.context.open and total.is_sparse():
        return defer(wrap(None), total)
    elif isinstance(total, Partial) or total.shape != data.shape:
        total = dense(total, data.shape)
    if data.dtype.kind == "c":
        total = np.conjugate(total)
    if type(total) is np.ndarray and 0 in total.strides:
        total = total.copy()
    if isinstance(data, Placed):
        total = like(total, source)
    gradient = wrap(total._data, total._key) if isinstance(total, Tensor) else wrap(total)
    if isinstance(gradient._data, np.generic) and isinstance(data, np.ndarray):
        gradient._data = gradient._data[...]
    return gradient
