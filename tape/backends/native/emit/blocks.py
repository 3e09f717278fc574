"""Kernels on blocks of matrices. Sizes and strides arrive at run time, so each is compiled only once."""

from dataclasses import dataclass
from typing import NamedTuple

from tape.backends.native.emit.ir import Function, Register
from tape.backends.native.emit.memory import Lanes, load_vector, operand, store_vector, stored_type
from tape.backends.native.machine import MACHINE
from tape.backends.native.views import DType

TRANSPOSED_COLUMNS = 256
"""The columns in one unit of a transposing copy."""


class Numbers:
    """Reads, in order, the numbers that follow a routine's operands."""

    def __init__(self, f: Function, operands: int, others: int = 0) -> None:
        self.places = [operand(f, index) for index in range(operands)]
        self._f, self._next = f, 2 * (operands + others)

    def take(self, count: int) -> list[Register]:
        """The next numbers."""
        self._next += count
        return [self._f.parameters[0].word(index) for index in range(self._next - count, self._next)]

    def share(self) -> tuple[Register, Register]:
        """This task's range of units, from the number of units and of tasks."""
        (units, tasks), task = self.take(2), self._f.parameters[2]
        return task * units // tasks, (task + 1) * units // tasks

    def batch(self, axes: int, number: Register, element: str) -> list[Register]:
        """The operands of one problem of a batch, from each axis's length and strides, innermost first."""
        places = self.places
        for axis in range(axes):
            extent, *strides = self.take(1 + len(places))
            index, number = (number % extent, number // extent) if axis < axes - 1 else (number, number)
            places = [place.at(index * stride, element) for place, stride in zip(places, strides)]
        return places


def row_parts(width: int, dtype: DType) -> list[tuple[int, Lanes]]:
    """The vectors that make up a row of a tile, each with its first column."""
    lanes = min(MACHINE.lanes(dtype), 1 << (width - 1).bit_length())
    return [(start, Lanes(lanes, min(lanes, width - start))) for start in range(0, width, lanes)]


class GemmSizes(NamedTuple):
    """The numbers of a ``Gemm``, between its share and its batch."""

    panels: int
    blocks: int  # The tiles of a block of rows use one panel of ``b`` while it is in the cache.
    tiles: int
    last_row: int
    last_column: int
    depth: int
    a_row: int
    a_column: int
    b_row: int
    b_column: int
    c_row: int
    addend_row: int
    sign: int  # These two are for a product in place.
    keeps: int


@dataclass(frozen=True)
class Gemm:
    """``c = a @ b``, plus an addend if ``adds``. The rows of ``c`` and the addend are contiguous.

    A tile of the result stays in registers while the inner axis goes by. A last tile that would overhang
    is moved back to overlap its neighbour, so all tiles share one code. After ``c`` come memory for a panel
    for each thread, and a ``Pack`` to fill it; that is null if ``b`` is read where it is.

    ``in_place``, it computes ``c = keeps * c + sign * a @ b``, and a tile leaves the overlap to its neighbour.
    """

    dtype: DType
    height: int
    width: int
    batch_axes: int
    adds: bool
    in_place: bool = False

    def emit(self, f: Function) -> None:
        """Write the function."""
        element, numbers = stored_type(self.dtype), Numbers(f, 3 + self.adds, 2)
        with f.loop(*numbers.share()) as unit:
            n = dict(zip(GemmSizes._fields, numbers.take(len(GemmSizes._fields))))
            panel, rest = unit % n["panels"], unit // n["panels"]
            a, b, *results = numbers.batch(self.batch_axes, rest // n["blocks"], element)
            block, column = rest % n["blocks"], (panel * self.width).intrinsic("smin", n["last_column"])
            b = self._panel(b.at(column * n["b_column"], element), n)
            with f.loop(block * n["tiles"] // n["blocks"], (block + 1) * n["tiles"] // n["blocks"]) as tile:
                row = (tile * self.height).intrinsic("smin", n["last_row"])
                totals = self._multiply(a.at(row * n["a_row"], element), b, n)
                c = results[-1].at(row * n["c_row"] + column, element)
                if self.in_place:
                    self._update(c, totals, tile * self.height - row, panel * self.width - column, n)
                else:
                    self._store(c, totals, results[0].at(row * n["addend_row"] + column, element), n)
        f.leave(f.constant(0, "i32"))

    def _store(self, c: Register, totals: list[Register], addend: Register, n: dict[str, Register]) -> None:
        element = stored_type(self.dtype)
        for _ in range(self.height):
            for start, used in row_parts(self.width, self.dtype):
                total = totals.pop(0)
                if self.adds:
                    total += load_vector(addend.at(start, element), element, 1, used)
                store_vector(c.at(start, element), total, 1, used)
            c, addend = c.at(n["c_row"], element), addend.at(n["addend_row"], element)

    def _update(
        self, c: Register, totals: list[Register], top: Register, left: Register, n: dict[str, Register]
    ) -> None:
        """Add a tile to ``c``, but for its first ``top`` rows and ``left`` columns. It goes by way of the stack."""
        f, element, parts = c.f, stored_type(self.dtype), row_parts(self.width, self.dtype)
        lanes, sign = parts[0][1].width, n["sign"].convert("sitofp", element)
        tile, keeps = f.reserve(len(totals) * lanes * self.dtype.itemsize), n["keeps"].differs(0)
        for index, total in enumerate(totals):
            tile.at(index * lanes, element).store(total)

        def add(row: Register, column: Register | int, used: Lanes) -> None:
            place = c.at(row * n["c_row"] + column, element)
            old = keeps.select(load_vector(place, element, 1, used), 0)
            new = tile.at(row * (len(parts) * lanes) + column, element).load(element, used.width)
            store_vector(place, new.intrinsic("fmuladd", sign.splat(used.width), old), 1, used)

        with f.when(left.equals(0)), f.loop(top, self.height) as row:
            for part in parts:
                add(row, *part)
        with f.when(left > 0), f.loop(top, self.height) as row, f.loop(left, self.width) as column:
            add(row, column, Lanes(1, 1))

    def _panel(self, b: Register, n: dict[str, Register]) -> Register:
        """Where to read a panel. Also sets the stride between its rows."""
        f, packer, state = b.f, operand(b.f, 4 + self.adds), [b, n["b_row"]]
        with f.when(packer.differs(0), state):
            own = operand(f, 3 + self.adds).at(
                f.parameters[3] * n["depth"] * self.width, stored_type(self.dtype)
            )
            stride = n["b_column"].equals(1).select(n["b_row"], n["b_column"])
            f.call(packer, "i32", [b, own, n["depth"], stride])
            state[:] = own, f.constant(self.width)
        b, n["b_row"] = state
        return b

    def _multiply(self, a: Register, b: Register, n: dict[str, Register]) -> list[Register]:
        f, element, parts = a.f, stored_type(self.dtype), row_parts(self.width, self.dtype)
        lanes, offsets = parts[0][1].width, [n["a_row"] * row for row in range(self.height)]
        state = [f.constant(0, element, lanes)] * (self.height * len(parts)) + [a, b]
        with f.loop(0, n["depth"], 1, state):
            a, b = state[-2:]
            rights = [load_vector(b.at(start, element), element, 1, used) for start, used in parts]
            for row, offset in enumerate(offsets):
                left = a.at(offset, element).load(element).splat(lanes)
                for place, right in enumerate(rights, row * len(parts)):
                    state[place] = left.intrinsic("fmuladd", right, state[place])
            state[-2:] = a.at(n["a_column"], element), b.at(n["b_row"], element)
        return state[:-2]


def _transpose_block(
    source: Register, source_row: Register, target: Register, target_row: Register, element: str, side: int
) -> None:
    lines = []
    for _ in range(side):
        lines.append(source.load(element, side))
        source = source.at(source_row, element)
    low = [lane // 2 + side * (lane % 2) for lane in range(side)]
    high = [lane + side // 2 for lane in low]
    # So many perfect shuffles make a transpose. As a loop, LLVM does not spend long trying to merge them.
    with source.f.loop(0, side.bit_length() - 1, 1, lines):
        lines[:] = [a.shuffle(picks, b) for a, b in zip(lines, lines[side // 2 :]) for picks in (low, high)]
    for line in lines:
        target.store(line)
        target = target.at(target_row, element)


@dataclass(frozen=True)
class Pack:
    """Copies a panel into contiguous memory. It takes source, target, depth and the source's long stride."""

    dtype: DType
    width: int
    transposes: bool

    def emit(self, f: Function) -> None:
        """Write the function."""
        (source, target, depth, stride), element = f.parameters, stored_type(self.dtype)
        if not self.transposes:
            with f.loop(0, depth) as row:
                target.at(row * self.width, element).store(
                    source.at(row * stride, element).load(element, self.width)
                )
        else:
            side, width = (
                min(MACHINE.lanes(self.dtype), 1 << self.width.bit_length() - 1),
                f.constant(self.width),
            )
            with f.loop(0, self.width, side) as across, f.loop(0, depth, side) as down:
                column, row = (
                    across.intrinsic("smin", self.width - side),
                    down.intrinsic("smin", depth - side),
                )
                places = source.at(column * stride + row, element), target.at(row * width + column, element)
                _transpose_block(places[0], stride, places[1], width, element, side)
        f.leave(f.constant(0, "i32"))


@dataclass(frozen=True)
class Transpose:
    """Copies square blocks, transposing them in registers. As in ``Gemm``, the last ones overlap.

    After its share come the numbers of blocks of columns and of strips, the target's rows and columns,
    and the strides between the source's rows and between the target's.
    """

    itemsize: int
    side: int
    batch_axes: int

    def emit(self, f: Function) -> None:
        """Write the function."""
        element, side, numbers = f"i{8 * self.itemsize}", self.side, Numbers(f, 2)
        with f.loop(*numbers.share()) as unit:
            blocks, strips, rows, columns, source_row, target_row = numbers.take(6)
            source, target = numbers.batch(self.batch_axes, unit // (strips * blocks), element)
            row = (unit % strips * side).intrinsic("smin", rows - side)
            first = unit // strips % blocks * TRANSPOSED_COLUMNS
            with f.loop(first, (first + TRANSPOSED_COLUMNS).intrinsic("smin", columns), side) as start:
                column = start.intrinsic("smin", columns - side)
                places = (
                    source.at(column * source_row + row, element),
                    target.at(row * target_row + column, element),
                )
                _transpose_block(places[0], source_row, places[1], target_row, element, side)
        f.leave(f.constant(0, "i32"))
