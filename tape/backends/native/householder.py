"""Plan a QR factorisation: a kernel clears each panel, and products apply its reflections to the rest."""

from collections.abc import Generator, Iterator
from math import prod

from tape.backends.native.blocked import BLOCK, multiply, padded, part, substitute
from tape.backends.native.emit.reflections import Reflect
from tape.backends.native.nests import count_tasks
from tape.backends.native.steps import Call
from tape.backends.native.views import View, allocate

_PANEL = BLOCK // 3


def _reflect(
    v: View, gram: View, c: View, *, backwards: bool = False, depth: int | None = None
) -> Iterator[Call]:
    """Apply the reflections in the columns of ``v`` to ``c``, all at once. ``c`` is zero from row ``depth`` on."""
    if c.size:
        overlaps, weights = (allocate((*gram.shape[:-1], c.shape[-1]), c.buffer.dtype) for _ in range(2))
        yield from multiply(part(v, slice(depth)).flip(), part(c, slice(depth)), overlaps, subtracts=False)
        yield from substitute(gram, overlaps, weights, lower=not backwards, is_unit=True)
        yield from multiply(v, weights, c, subtracts=True)


def _gram(v: View) -> Generator[Call, None, View]:
    gram = allocate((*v.shape[:-2], v.shape[-1], v.shape[-1]), v.buffer.dtype)
    yield from multiply(v.flip(), v, gram, subtracts=False)
    return gram


def panel_width(columns: int) -> int:
    """The multiple to which the matrices of a QR factorisation are padded."""
    return _PANEL if columns > _PANEL // 2 else _PANEL // 2


def householder(w: View, q: View, doubt: View, columns: int) -> Iterator[Call]:
    """Leave R in the upper triangle of ``w``, and turn ``q`` from the identity into Q. Both are padded."""
    *batch, rows, length = w.shape
    count, width, units = min(rows, columns), panel_width(columns), prod(batch)
    v, blocks = padded((*batch, rows, count), w.buffer.dtype, width), []
    for low in range(0, count, BLOCK):
        starts = range(low, min(low + BLOCK, count), width)
        high = starts[-1] + width
        for start in starts:
            work = units * width * ((rows - start) * width / 3 + 60)
            tasks = min(count_tasks(work), units)
            numbers = [units, tasks, rows, length, v.shape[-1], start, min(width, count - start)]
            yield Call(Reflect(width), [w], [w, v, doubt], work, tasks, numbers=numbers)
            if start != starts[-1]:
                panel = part(v, slice(start, None), slice(start, start + width))
                gram = yield from _gram(panel)
                yield from _reflect(panel, gram, part(w, slice(start, None), slice(start + width, high)))
        block = part(v, slice(low, None), slice(low, high))
        gram = yield from _gram(block)
        yield from _reflect(block, gram, part(w, slice(low, None), slice(high, -(-columns // width) * width)))
        blocks.append((low, block, gram))
    for index, (low, block, gram) in enumerate(reversed(blocks)):
        corner = part(q, slice(low, None), slice(low, None))
        yield from _reflect(block, gram, corner, backwards=True, depth=None if index else corner.shape[-1])
    w.buffer.version += 1
    doubt.buffer.version += 1
