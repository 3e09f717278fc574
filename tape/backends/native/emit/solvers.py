"""Triangular solves and factorisations, all built on one register tile that subtracts a product."""

from dataclasses import dataclass
from typing import NamedTuple

from tape.backends.native.emit.blocks import Numbers, row_parts
from tape.backends.native.emit.ir import Function, Register
from tape.backends.native.emit.memory import Lanes, load_vector, store_vector, stored_type
from tape.backends.native.machine import MACHINE
from tape.backends.native.views import DType

_ROWS, _LANES = 4, MACHINE.vector_bytes // 8
STRIP_VECTORS = MACHINE.registers // 8


class Matrix(NamedTuple):
    """A matrix in memory, with the strides between its rows and between its columns."""

    start: Register
    row: Register
    column: Register
    element: str

    def at(self, row: Register, column: Register | int = 0) -> Register:
        return self.start.at(row * self.row + self.column * column, self.element)

    def get(self, row: Register, column: Register) -> Register:
        return self.at(row, column).load(self.element)

    def from_column(self, column: Register) -> Matrix:
        return self._replace(start=self.start.at(column, self.element))

    def read(self, row: Register, parts: list[tuple[int, Lanes]]) -> list[Register]:
        place = self.at(row)
        return [load_vector(place.at(start, self.element), self.element, 1, used) for start, used in parts]

    def write(self, row: Register, parts: list[tuple[int, Lanes]], vectors: list[Register]) -> None:
        place = self.at(row)
        for (start, used), vector in zip(parts, vectors):
            store_vector(place.at(start, self.element), vector, 1, used)


def minus(totals: list[Register], factor: Register, line: list[Register]) -> list[Register]:
    """``totals - factor * line``."""
    scale = -factor.splat(line[0].lanes)
    return [scale.intrinsic("fmuladd", vector, total) for vector, total in zip(line, totals)]


def _residuals(
    b: Matrix,
    a: Matrix,
    x: Matrix,
    rows: list[Register],
    ends: tuple[Register, Register],
    parts: list[tuple[int, Lanes]],
) -> list[list[Register]]:
    """``b[rows] - a[rows, low:high] @ x[low:high]``."""
    low, high = ends
    state, count = [vector for row in rows for vector in b.read(row, parts)], len(parts)
    with low.f.when(low < high, state), low.f.loop(low, high, 1, state) as k:
        line = x.read(k, parts)
        for place, row in zip(range(0, len(state), count), rows):
            state[place : place + count] = minus(state[place : place + count], a.get(row, k), line)
    return [state[place : place + count] for place in range(0, len(state), count)]


def _substitute(
    a: Matrix,
    b: Matrix,
    x: Matrix,
    ends: tuple[Register, Register, Register],
    parts: list[tuple[int, Lanes]],
    is_unit: Register,
) -> None:
    """Solve for rows ``start`` to ``stop`` of one strip of ``x``, given those from ``low`` to ``start``."""
    f, (low, start, stop) = is_unit.f, ends
    with f.loop(start, stop, _ROWS) as first:
        rows = [(first + step).intrinsic("smin", stop - 1) for step in range(_ROWS)]
        lines = _residuals(b, a, x, rows, (low, first), parts)
        for step, row in enumerate(rows):
            for earlier in range(step):
                lines[step] = minus(lines[step], a.get(row, rows[earlier]), lines[earlier])
            with f.when(~is_unit, lines[step]):
                diagonal = a.get(row, row).splat(lines[0][0].lanes)
                lines[step][:] = [vector / diagonal for vector in lines[step]]
            with f.when(first + step < stop):
                x.write(row, parts, lines[step])


@dataclass(frozen=True)
class Substitute:
    """Solves ``a @ x = b`` for the lower triangle of ``a``, in strips of columns that may overlap.

    After its share come the number of strips, the order, the last strip's column, whether the diagonal
    counts as ones, the two strides of ``a``, and the strides between the rows of ``b`` and of ``x``.
    """

    dtype: DType
    width: int
    batch_axes: int

    def emit(self, f: Function) -> None:
        """Write the function."""
        element, numbers, one = stored_type(self.dtype), Numbers(f, 3), f.constant(1)
        with f.loop(*numbers.share()) as unit:
            strips, order, last_column, is_unit, a_row, a_column, *strides = numbers.take(8)
            start, *others = numbers.batch(self.batch_axes, unit // strips, element)
            column = (unit % strips * self.width).intrinsic("smin", last_column)
            b, x = (Matrix(p, row, one, element).from_column(column) for p, row in zip(others, strides))
            a, parts = Matrix(start, a_row, a_column, element), row_parts(self.width, self.dtype)
            _substitute(a, b, x, (f.constant(0), f.constant(0), order), parts, is_unit.differs(0))
        f.leave(f.constant(0, "i32"))


@dataclass(frozen=True)
class Factor:
    """Crout's method in place on float64 matrices whose rows are padded to whole vectors.

    It makes L and U with partial pivoting, or else Cholesky's upper factor. The last operand has a
    row for each matrix: the original position of each of its rows, then the number of swaps. After the
    share come the order, the padded length, and the ends of the range of columns and rows to compute. What
    earlier ranges contribute must have been subtracted.
    """

    pivots: bool

    def emit(self, f: Function) -> None:
        """Write the function."""
        numbers, lanes, one = Numbers(f, 3), _LANES, f.constant(1)
        vector = [(0, Lanes(lanes, lanes))]
        with f.loop(*numbers.share()) as unit:
            order, padded, low, high = numbers.take(4)
            w = Matrix(numbers.places[0].at(unit * order * padded, "double"), padded, one, "double")
            lower = w if self.pivots else w._replace(row=one, column=padded)
            positions = numbers.places[2].at(unit * (order + 1), "i64")
            with f.when(low.equals(0)), f.loop(0, order + 1) as row:
                positions.at(row, "i64").store((row < order).select(row, 0))
            with f.loop(low, high, lanes) as start:
                stop, panel = (start + lanes).intrinsic("smin", order), w.from_column(start)
                end = order if self.pivots else stop
                with f.when(start > low), f.loop(start, end, 8) as first:
                    rows = [(first + step).intrinsic("smin", end - 1) for step in range(8)]
                    for row, line in zip(rows, _residuals(panel, lower, panel, rows, (low, start), vector)):
                        panel.write(row, vector, line)
                with f.loop(start, stop) as column:
                    if self.pivots:
                        _swap_in_pivot(w, positions, column, order, vector)
                    self._eliminate(w, start, column, end, vector)
                self._finish_rows(w, lower, low, start, stop)
        f.leave(f.constant(0, "i32"))

    def _eliminate(
        self, w: Matrix, start: Register, column: Register, end: Register, vector: list[tuple[int, Lanes]]
    ) -> None:
        """Clear a column below the diagonal, within the panel that begins at column ``start``."""
        f, panel, lanes = start.f, w.from_column(start), vector[0][1].width
        pivot, line = w.get(column, column), panel.read(column, vector)
        if not self.pivots:
            line = [line[0] / pivot.intrinsic("sqrt").splat(lanes)]
            panel.write(column, vector, line)
        lane, own = f.vector(range(lanes), "i64"), (column - start).splat(lanes)
        with f.when(pivot.differs(0) & (column + 1 < end)), f.loop(column + 1, end) as row:
            factor = w.get(row, column) / pivot if self.pivots else w.get(column, row)
            (old,) = panel.read(row, vector)
            kept = lane.equals(own).select(factor.splat(lanes), old)
            panel.write(row, vector, [(lane > own).select(minus([old], factor, line)[0], kept)])

    def _finish_rows(self, w: Matrix, lower: Matrix, low: Register, start: Register, stop: Register) -> None:
        """Compute the panel's rows of U to its right: in wide strips, then in single vectors."""
        f, column = start.f, start + _LANES
        for vectors in (STRIP_VECTORS, 1):
            width = vectors * _LANES
            count, parts = (
                (w.row - column) // width,
                [(at, Lanes(_LANES, _LANES)) for at in range(0, width, _LANES)],
            )
            with f.each(count) as strip:
                x = w.from_column(column + strip * width)
                _substitute(lower, x, x, (low, start, stop), parts, f.constant(self.pivots, "i1"))
            column += count * width


def _swap_in_pivot(
    w: Matrix, positions: Register, column: Register, order: Register, vector: list[tuple[int, Lanes]]
) -> None:
    f, best = column.f, [column, abs(w.get(column, column))]
    with f.loop(column, order, 1, best) as row:
        size = abs(w.get(row, column))
        best[:] = (size > best[1]).select(row, best[0]), (size > best[1]).select(size, best[1])
    with f.when(best[0].differs(column)):
        with f.loop(0, w.row, vector[0][1].width) as start:
            part = w.from_column(start)
            for row, line in zip((column, best[0]), [part.read(best[0], vector), part.read(column, vector)]):
                part.write(row, vector, line)
        for row, position in zip((column, best[0]), [positions.word(best[0]), positions.word(column)]):
            positions.at(row, "i64").store(position)
        positions.at(order, "i64").store(positions.word(order) + 1)
