"""Kernels on blocks of matrices. Sizes and strides arrive at run time, so each is compiled only once."""

from dataclasses import dataclass
from typing import NamedTuple

from tape.backends.native.emit.ir import Function, Register
from tape.backends.native.emit.memory import Lanes, load_vector, operand, store_vector, stored_type
from tape.backends.native.machine import MACHINE
from tape.backends.native.views import DType


class _Numbers:
    """Reads, in order, the numbers that follow a routine's operands."""

    def __init__(self, f: Function, operands: int) -> None:
        self.places = [operand(f, index) for index in range(operands)]
        self._f, self._next = f, 2 * operands

    def take(self, count: int) -> list[Register]:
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


class Product(NamedTuple):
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
    b_panel: int
    b_last_panel: int
    c_row: int
    addend_row: int


@dataclass(frozen=True)
class Gemm:
    """``c = a @ b``, plus an addend if ``adds``. The rows of all but ``a`` are contiguous.

    A tile of the result stays in registers while the inner axis goes by. A last tile that would overhang
    is moved back to overlap its neighbour, so all tiles share one code.
    """

    dtype: DType
    height: int
    width: int
    batch_axes: int
    adds: bool

    def emit(self, f: Function) -> None:
        """Write the function."""
        element, numbers = stored_type(self.dtype), _Numbers(f, 3 + self.adds)
        with f.loop(*numbers.share()) as unit:
            n = dict(zip(Product._fields, numbers.take(len(Product._fields))))
            panel, rest = unit % n["panels"], unit // n["panels"]
            a, b, *results = numbers.batch(self.batch_axes, rest // n["blocks"], element)
            block, column = rest % n["blocks"], (panel * self.width).intrinsic("smin", n["last_column"])
            b = b.at((panel * n["b_panel"]).intrinsic("smin", n["b_last_panel"]), element)
            with f.loop(block * n["tiles"] // n["blocks"], (block + 1) * n["tiles"] // n["blocks"]) as tile:
                row = (tile * self.height).intrinsic("smin", n["last_row"])
                totals = self._multiply(a.at(row * n["a_row"], element), b, n)
                c, addend = results[-1].at(row * n["c_row"] + column, element), results[0]
                if self.adds:
                    addend = addend.at(row * n["addend_row"] + column, element)
                for _ in range(self.height):
                    for start, used in self._parts():
                        total = totals.pop(0)
                        if self.adds:
                            total += load_vector(addend.at(start, element), element, 1, used)
                        store_vector(c.at(start, element), total, 1, used)
                    c, addend = c.at(n["c_row"], element), addend.at(n["addend_row"], element)
        f.leave(f.constant(0, "i32"))

    def _parts(self) -> list[tuple[int, Lanes]]:
        lanes = min(MACHINE.lanes(self.dtype), 1 << (self.width - 1).bit_length())
        return [(start, Lanes(lanes, min(lanes, self.width - start))) for start in range(0, self.width, lanes)]

    def _multiply(self, a: Register, b: Register, n: dict[str, Register]) -> list[Register]:
        f, element, parts = a.f, stored_type(self.dtype), self._parts()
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


@dataclass(frozen=True)
class Transpose:
    """Copies square blocks, transposing them in registers. As in ``Gemm``, the last ones overlap.

    After its share come the number of strips, the target's rows and columns, and the strides between
    the source's rows and between the target's.
    """

    itemsize: int
    side: int
    batch_axes: int

    def emit(self, f: Function) -> None:
        """Write the function."""
        element, side, numbers = f"i{8 * self.itemsize}", self.side, _Numbers(f, 2)
        low = [lane // 2 + side * (lane % 2) for lane in range(side)]
        high = [lane + side // 2 for lane in low]
        with f.loop(*numbers.share()) as unit:
            strips, rows, columns, source_row, target_row = numbers.take(5)
            source, target = numbers.batch(self.batch_axes, unit // strips, element)
            row = (unit % strips * side).intrinsic("smin", rows - side)
            with f.loop(0, columns, side) as start:
                column, lines = start.intrinsic("smin", columns - side), []
                place = source.at(column * source_row + row, element)
                for _ in range(side):
                    lines.append(place.load(element, side))
                    place = place.at(source_row, element)
                for _ in range(side.bit_length() - 1):  # So many perfect shuffles make a transpose.
                    pairs = zip(lines, lines[side // 2 :])
                    lines = [first.shuffle(picks, second) for first, second in pairs for picks in (low, high)]
                place = target.at(row * target_row + column, element)
                for line in lines:
                    place.store(line)
                    place = place.at(target_row, element)
        f.leave(f.constant(0, "i32"))
