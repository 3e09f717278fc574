"""Householder's method on one panel of a QR factorisation."""

from dataclasses import dataclass

import numpy as np

from tape.backends.native.emit.blocks import Numbers, row_parts
from tape.backends.native.emit.ir import Function, Register
from tape.backends.native.emit.solvers import Matrix, minus

_NOISE, _RANGE = 1e-20, 1e200  # Both are for squares.


@dataclass(frozen=True)
class Reflect:
    """Clears ``width`` columns of float64 matrices below the diagonal, with LAPACK's choice of signs.

    The matrices are read and written. The next operand receives a column ``v`` for each reflection
    ``I - v @ v.T``, or zeros where there is none. The last is a byte, which is set if rounding could decide a
    sign or if squares leave their range. After the share come the rows, the two padded lengths, the first
    column, and the number to clear.
    """

    width: int

    def emit(self, f: Function) -> None:
        """Write the function."""
        numbers, one, parts = Numbers(f, 4), f.constant(1), row_parts(self.width, np.dtype(float))
        lanes, zero = parts[0][1].width, f.constant(0)
        # The dot products of a column with the others; then the scales and the first elements of the vectors.
        notes = Matrix(f.reserve(3 * 8 * self.width), f.constant(self.width), one, "double")
        zeros = [f.constant(0, "double", lanes)] * len(parts)
        columns = [f.vector(range(start, start + lanes), "i64") for start, _ in parts]
        with f.loop(*numbers.share()) as unit:
            rows, *lengths, start, count = numbers.take(5)
            w, v = (
                Matrix(place.at(unit * rows * length + start, "double"), length, one, "double")
                for place, length in zip(numbers.places[1:], lengths)
            )
            for row in (one, one + 1):
                notes.write(row, parts, zeros)
            pending = list(zeros)  # Each pass finishes one reflection and takes the sums for the next.
            with f.loop(0, count, 1, pending) as column:
                top, dots = start + column, list(zeros)
                with f.loop(top, rows, 1, dots) as row:
                    line = minus(w.read(row, parts), w.get(row, (column - 1).intrinsic("smax", 0)), pending)
                    w.write(row, parts, line)
                    dots[:] = minus(dots, (row > top).select(-w.get(row, column), 0), line)
                notes.write(zero, parts, dots)
                alpha, tail, has_tail = w.get(top, column), notes.get(zero, column), top + 1 < rows
                with f.when(~_is_sound(w, top, column, tail, has_tail)):
                    numbers.places[3].store(f.constant(1, "i8"))
                norm = (alpha * alpha + tail).intrinsic("sqrt").intrinsic("copysign", alpha)
                head = alpha + norm
                weight = has_tail.select(head.like(1) / (norm * head), 0)
                line = w.read(top, parts)
                pending[:] = [
                    (lane > column.splat(lanes)).select(total * weight.splat(lanes), 0)
                    for lane, total in zip(columns, minus(dots, -head, line))
                ]
                w.write(top, parts, minus(line, head, pending))
                w.at(top, column).store(has_tail.select(-norm, alpha))
                notes.at(one, column).store(weight.intrinsic("sqrt"))
                notes.at(one + 1, column).store(head)
            scales, heads = notes.read(one, parts), notes.read(one + 1, parts)
            with f.loop(0, rows) as row:
                place, line = (row - start).splat(lanes), w.read(row, parts)
                line = [lane.equals(place).select(head, x) for lane, head, x in zip(columns, heads, line)]
                line = [(lane > place).select(0, x * scale) for lane, scale, x in zip(columns, scales, line)]
                v.write(row, parts, line)
        f.leave(f.constant(0, "i32"))


def _is_sound(w: Matrix, top: Register, column: Register, tail: Register, has_tail: Register) -> Register:
    """Whether a column's element on the diagonal, and what lies below it, both stand clear of rounding."""
    total, alpha = [tail], w.get(top, column)
    with top.f.loop(0, top + 1, 1, total) as row:
        total[0] += w.get(row, column) * w.get(row, column)
    noise = total[0] * _NOISE
    return (
        (total[0] > 1 / _RANGE) & (total[0] < _RANGE) & (alpha * alpha > noise) & ((tail > noise) | ~has_tail)
    )
