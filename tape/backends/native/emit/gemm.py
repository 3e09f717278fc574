"""The matrix-product kernel: a tile of the result stays in registers while the inner axis goes by."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod

from tape.backends.native.emit.ir import Function, Register
from tape.backends.native.emit.memory import Lanes, load_vector, operand, store_vector, stored_type
from tape.backends.native.machine import MACHINE
from tape.backends.native.views import DType, Shape


@lru_cache(maxsize=256)
def choose_tile(rows: int, columns: int, dtype: DType) -> tuple[int, int]:
    """The height and width of the tile that covers the result in the fewest cycles."""
    lanes = MACHINE.lanes(dtype)

    def cycles(tile: tuple[int, int]) -> float:
        height, vectors = tile
        # Two multiply-adds or two loads issue per cycle, and a multiply-add takes four.
        each = max(height * vectors / 2, (height + vectors) / 2, 4) + (height + vectors) / 8
        return -(-rows // height) * -(-columns // (vectors * lanes)) * each

    tiles = [
        (height, vectors)
        for vectors in range(1, min(-(-columns // lanes), 4) + 1)
        for height in range(1, min(rows, 8, (MACHINE.registers - 1) // vectors - 1) + 1)
    ]
    height, vectors = min(tiles, key=cycles)
    return height, min(vectors * lanes, columns)


@dataclass(frozen=True)
class Gemm:
    """``c = a @ b``, where the rows of ``b`` and ``c`` are contiguous.

    A last tile that would overhang is moved back to overlap its neighbour, so all tiles share one code.
    """

    dtype: DType
    sizes: Shape  # The batch axes, then rows, columns and depth.
    a: Shape
    b: Shape
    c: Shape
    height: int
    width: int
    panel_stride: int  # The distance between panels if ``b`` is packed, and else zero.
    blocks: int  # The tiles of a block of rows use one panel of ``b`` while it is in the cache.
    tasks: int

    def emit(self, f: Function) -> None:
        """Write the function."""
        *batch, rows, columns, _ = self.sizes
        element, panels, tiles = stored_type(self.dtype), -(-columns // self.width), -(-rows // self.height)
        units, task = prod(batch) * self.blocks * panels, f.parameters[2]
        a, b, c = (operand(f, index) for index in range(3))
        with f.loop(task * units // self.tasks, (task + 1) * units // self.tasks) as unit:
            panel, block, rest = unit % panels, unit // panels % self.blocks, unit // (panels * self.blocks)
            for axis in reversed(range(len(batch))):
                index, rest = rest % batch[axis], rest // batch[axis]
                a, b, c = (
                    x.at(index * s[axis], element) for x, s in zip((a, b, c), (self.a, self.b, self.c))
                )
            column = (panel * self.width).intrinsic("smin", columns - self.width)
            b = b.at(panel * self.panel_stride if self.panel_stride else column, element)

            def write_tile(number: Register) -> None:
                row = (number * self.height).intrinsic("smin", rows - self.height)
                self._tile(f, a.at(row * self.a[-2], element), b, c.at(row * self.c[-2] + column, element))

            if self.blocks == tiles:
                write_tile(block)
            else:
                with f.loop(block * tiles // self.blocks, (block + 1) * tiles // self.blocks) as number:
                    write_tile(number)
        f.leave(f.constant(0, "i32"))

    def _tile(self, f: Function, a: Register, b: Register, c: Register) -> None:
        element = stored_type(self.dtype)
        lanes = min(MACHINE.lanes(self.dtype), 1 << (self.width - 1).bit_length())
        parts = [
            (start, Lanes(lanes, min(lanes, self.width - start))) for start in range(0, self.width, lanes)
        ]
        totals = [f.constant(0, element, lanes)] * (self.height * len(parts))
        with f.loop(0, self.sizes[-1], 1, totals) as k:
            column, line = a.at(k * self.a[-1], element), b.at(k * self.b[-2], element)
            rights = [load_vector(line.at(start, element), element, 1, used) for start, used in parts]
            for row in range(self.height):
                left = column.at(row * self.a[-2], element).load(element).splat(lanes)
                for place, right in enumerate(rights, row * len(parts)):
                    totals[place] = left.intrinsic("fmuladd", right, totals[place])
        for row in range(self.height):
            for place, (start, used) in enumerate(parts, row * len(parts)):
                store_vector(c.at(row * self.c[-2] + start, element), totals[place], 1, used)
