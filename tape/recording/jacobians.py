"""Jacobians from a trace: batches of rows in reverse, or batches of columns through its transpose."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import ops
from tape.context import local
from tape.creation import like
from tape.errors import NoGradientError, TapeTypeError
from tape.gradients.partials import Masked, Shape, cast, dense, zeros
from tape.ops.formulas import conjugate
from tape.recording.batching import BatchLevel
from tape.recording.results import Request, announce
from tape.recording.transposition import Transposed
from tape.tensors import Array, Placed, Tensor, snapshot

_CHUNK_ELEMENTS = 1 << 21  # in the largest array of a batched pass

LinearMap = Callable[[Any], list[Array]]


def jacobian(request: Request, targets: Sequence[Tensor], nodes: Sequence[int]) -> list[list[Tensor]]:
    """For each target, whose node is 0 if it is a constant, its block by each source."""
    complex_out, complex_in = (any(x.dtype.kind == "c" for x in xs) for xs in (targets, request.sources))
    if complex_in and complex_out:
        raise TapeTypeError(
            "A complex function of complex inputs has no single Jacobian unless it is holomorphic. "
            "Take the Jacobians of its real and imaginary parts."
        )
    rows, columns = (sum(x.size for x in xs) for xs in (targets, request.sources))
    blocks = None
    if complex_out:
        blocks = _by_columns(request, targets, nodes)
    elif not complex_in and rows > 2 * columns:  # columns cost one more pass, and a dearer one
        with contextlib.suppress(NoGradientError):  # a rule that is not linear allows only rows
            blocks = _by_columns(request, targets, nodes)
    if blocks is None:
        blocks = [_by_rows(request, y, node) for y, node in zip(targets, nodes)]
    return [[_finished(block, x) for block, x in zip(row, request.sources)] for row in blocks]


def batch_jacobian(request: Request, target: Tensor, node: int) -> Tensor:
    """Examples are independent, so one pass gives the same row of each one's Jacobian."""
    (source,), example = request.sources, target.shape[1:]
    rows = _on_basis(
        lambda seed: request.totals([(node, seed)] if node else []), example, target, request, [source]
    )
    order = (len(example), *range(len(example)), *range(len(example) + 1, len(example) + source.ndim))
    return _finished(conjugate(ops.transpose(rows[0], axes=order)), source)


def _finished(block: Array, source: Tensor) -> Tensor:
    result: Tensor = snapshot(like(block, source))
    announce([result])
    return result


def _by_rows(request: Request, target: Tensor, node: int) -> list[Array]:
    pull_back: LinearMap = lambda seed: request.totals([(node, seed)] if node else [])
    if not target.shape:
        return request.gradients([(node, target.dtype.type(1))] if node else [])
    return list(map(conjugate, _on_basis(pull_back, target.shape, target, request, request.sources)))


def _by_columns(request: Request, targets: Sequence[Tensor], nodes: Sequence[int]) -> list[list[Array]]:
    def backward(grads: list[Tensor]) -> list[Array]:
        totals = request.totals([(node, grad) for node, grad in zip(nodes, grads) if node])
        return [t if t is None else dense(t, x.shape) for t, x in zip(totals, request.sources)]

    trusted = not any(entry[0] and entry[0].users for entry in request.trace.entries)
    transposed = Transposed(backward, targets, None if trusted else "A custom gradient")
    blocks: list[list[Array]] = [[] for _ in targets]
    for place, x in enumerate(request.sources):
        push: LinearMap = lambda seed, at=place: transposed.push_forward([*[None] * at, seed])  # type: ignore[misc]
        for row, y, block in zip(blocks, targets, _on_basis(push, x.shape, x, request, targets)):
            block = ops.transpose(block, axes=(*range(x.ndim, x.ndim + y.ndim), *range(x.ndim)))
            row.append(block if y.dtype.kind == "c" else cast(block, x.dtype))
    return blocks


def _on_basis(
    apply: LinearMap, shape: Shape, of: Tensor, request: Request, results: Sequence[Tensor]
) -> list[Array]:
    """Apply a linear map to each unit array of ``shape``, a chunk at a time, and stack what it gives."""
    count = math.prod(shape)
    widest = max(math.prod(entry[2]) for entry in request.trace.entries if isinstance(entry[2], tuple))
    step = max(1, _CHUNK_ELEMENTS // max(widest, count, 1))

    def chunk(start: int, masked: bool) -> list[Array]:
        size = min(step, count - start)
        units = np.eye(size, count, start, bool).reshape(size, *shape)
        with BatchLevel(size).entered() as level:
            if masked:  # the zeros of a unit array are discarded elements, which may hide infinities
                seed: Any = Masked(of.dtype.type(1), level.batch(like(units, of)))
            else:
                seed = level.batch(like(units.astype(of.dtype), of))
            totals = zip(apply(seed), results)
            found = [zeros(x.shape, x.dtype) if t is None else dense(t, x.shape) for t, x in totals]
        return [level.unbatch(x) for x in found]

    # Masks matter only where leaving them out gives NaN, so skip them if the result can be looked at.
    can_look = request.trace.on_host and not local.context.is_observed()
    chunks = []
    for start in range(0, max(count, 1), step):
        parts = chunk(start, not can_look)
        chunks.append(chunk(start, True) if can_look and any(map(_has_nan, parts)) else parts)
    joined = [parts[0] if len(parts) == 1 else ops.concatenate(*parts, axis=0) for parts in zip(*chunks)]
    return [ops.reshape(block, shape=(*shape, *x.shape)) for block, x in zip(joined, results)]


def _has_nan(x: Array) -> bool:
    data = x._data if isinstance(x, Tensor) else x
    return isinstance(data, Placed) or bool(np.isnan(data).any())
