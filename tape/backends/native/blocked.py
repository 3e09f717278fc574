"""Plan solves and factorisations as calls of kernels, so that a large one is mostly products in place.

Every size reaches its kernel at run time. The many blocks of one matrix so cost no more to compile than one.
"""

from collections.abc import Iterator
from itertools import chain, pairwise
from math import prod

from tape.backends.native.emit.solvers import STRIP_VECTORS, Factor, Substitute
from tape.backends.native.machine import MACHINE
from tape.backends.native.matrices import batch_axes, product_calls
from tape.backends.native.nests import count_tasks
from tape.backends.native.steps import Call, Product
from tape.backends.native.views import DType, Shape, View, allocate

BLOCK = 48
"""The columns that a factorisation finishes before it updates the rest."""
_MAX_UNBLOCKED, _MIN_COLUMNS = 192, 16
_MAX_DEPTH = 512  # Of one call, so that its operands stay in the cache.
_BANDS = 4  # Into which a product is cut, to leave out most of a triangle.


def padded(shape: Shape, dtype: DType, multiple: int) -> View:
    """New matrices, whose rows are longer than ``shape`` says by as much as the kernels need."""
    length = -(-shape[-1] // multiple) * multiple
    length += multiple * (length % 64 == 0)  # Or else a column's elements would compete for a few cache sets.
    return allocate((*shape[:-1], length), dtype)


def part(view: View, rows: slice, columns: slice = slice(None)) -> View:
    """``view[..., rows, columns]``."""
    for axis, span in enumerate((rows, columns), len(view.shape) - 2):
        kept = range(view.shape[axis])[span]
        view = view.narrow(axis, kept.start, len(kept), kept.step)
    return view


def multiply(a: View, b: View, c: View, *, subtracts: bool) -> Iterator[Call]:
    """``c -= a @ b``, or else ``c = a @ b``. The rows of ``c`` are contiguous, as are the rows or columns of ``b``."""
    depth = a.shape[-1]
    count = -(-depth // _MAX_DEPTH) if c.size else 0
    for index in range(count):
        span = slice(index * depth // count, (index + 1) * depth // count)
        product = Product(part(a, slice(None), span), part(b, span), c)
        yield from product_calls(product, True, -1 if subtracts else 1, subtracts or index > 0)
    c.buffer.version += 1


def multiply_upper(a: View, b: View, c: View) -> Iterator[Call]:
    """``c = a @ b``, for little more than the upper triangle."""
    for start, stop in _bands(0, c.shape[-1]):
        rows, columns = slice(start, stop), slice(start, None)
        yield from multiply(
            part(a, rows), part(b, slice(None), columns), part(c, rows, columns), subtracts=False
        )


def is_blocked(x: View) -> bool:
    """Whether ``substitute`` overwrites its right side."""
    return x.shape[-2] > _MAX_UNBLOCKED and x.shape[-1] >= _MIN_COLUMNS


def substitute(a: View, b: View, x: View, *, lower: bool, is_unit: bool) -> Iterator[Call]:
    """Solve ``a @ x = b`` for one triangle of ``a``. The rows of ``b`` and ``x`` are contiguous."""
    if not is_blocked(x):
        order = slice(None, None, 1 if lower else -1)  # Read backwards, an upper triangle is a lower one.
        yield _substitution(part(a, order, order), part(b, order), part(x, order), is_unit)
        return
    first, second = (slice(x.shape[-2] // 2), slice(x.shape[-2] // 2, None))[:: 1 if lower else -1]
    for half in (first, second):
        yield from substitute(part(a, half, half), part(b, half), part(x, half), lower=lower, is_unit=is_unit)
        if half is first:
            yield from multiply(part(a, second, first), part(x, first), part(b, second), subtracts=True)


def substitute_triangle(a: View, b: View, x: View) -> Iterator[Call]:
    """``substitute`` where ``a`` and ``b`` are both lower triangular, and ``x`` starts as zeros."""
    for start, stop in _bands(0, x.shape[-1]):
        rows, columns = slice(start, None), slice(start, stop)
        sides = part(b, rows, columns), part(x, rows, columns)
        yield from substitute(part(a, rows, rows), *sides, lower=True, is_unit=False)


def _bands(start: int, stop: int) -> Iterator[tuple[int, int]]:
    step = max(_MAX_UNBLOCKED, (stop - start) // (_BANDS * BLOCK) * BLOCK)
    return pairwise([*range(start, max(start + 1, stop - BLOCK), step), stop])


def _substitution(a: View, b: View, x: View, is_unit: bool) -> Call:
    (order, columns), dtype = x.shape[-2:], x.buffer.dtype
    lanes, batch = MACHINE.lanes(dtype), batch_axes([a, b, x], range(len(x.shape) - 2))
    width = min(columns, STRIP_VECTORS * lanes)
    strips = -(-columns // width)
    units = strips * prod(x.shape[:-2])
    work = units * order * (order / 4 + 8) * max(width / lanes, 2)
    tasks, strides = min(count_tasks(work), units), [*a.strides[-2:], b.strides[-2], x.strides[-2]]
    numbers = [units, tasks, strips, order, columns - width, is_unit, *strides, *chain(*batch)]
    return Call(Substitute(dtype, width, len(batch)), [a, b], [x], work, tasks, numbers=numbers)


def factor(w: View, record: View, pivots: bool) -> Iterator[Call]:
    """LU or Cholesky factors of a ``padded`` stack of matrices, in place."""
    *batch, order, length = w.shape
    units = prod(batch)
    edges = range(0, order - BLOCK, BLOCK) if order > _MAX_UNBLOCKED else [0]
    for low, high in pairwise([*edges, order]):
        work = units * (high - low) * ((high - low) * (length - low) / 24 + 5 * (order - low) + 30)
        tasks = min(count_tasks(work), units)
        numbers = [units, tasks, order, length, low, high]
        yield Call(Factor(pivots), [w], [w, record], work, tasks, numbers=numbers)
        done, lower = slice(low, high), w if pivots else w.flip()
        for start, stop in [(high, order)] if pivots else _bands(high, order):
            rows, columns = slice(start, stop), slice(high if pivots else start, None)
            a, b = part(lower, rows, done), part(w, done, columns)
            yield from multiply(a, b, part(w, rows, columns), subtracts=True)
    w.buffer.version += 1
