"""Plan the calls of the block kernels: matrix products and transposing copies."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from math import prod

from tape.backends.native.emit.blocks import Gemm, Product, Transpose
from tape.backends.native.machine import MACHINE
from tape.backends.native.nests import MIN_TRANSPOSED, count_tasks
from tape.backends.native.steps import Call
from tape.backends.native.views import DType, View

_MAX_TILES_IN_BLOCK = 16


@lru_cache(maxsize=256)
def choose_tile(rows: int, columns: int, dtype: DType) -> tuple[int, int]:
    """The height and width of a tile that covers a product quickly. Few kinds exist, to share code."""
    lanes = MACHINE.lanes(dtype)

    def cycles(tile: tuple[int, int]) -> float:
        height, vectors = tile
        # Two multiply-adds or two loads issue per cycle, and a multiply-add takes four.
        each = max(height * vectors / 2, (height + vectors) / 2, 4) + (height + vectors) / 8
        return -(-rows // height) * -(-columns // (vectors * lanes)) * each * (1.06 if height % 4 else 1)

    tiles = [
        (height, vectors)
        for vectors in range(1, min(-(-columns // lanes), 4) + 1)
        for height in range(1, min(rows, 8, (MACHINE.registers - 1) // vectors - 1) + 1)
    ]
    height, vectors = min(tiles, key=cycles)
    return height, min(vectors * lanes, columns)


def _batch(views: Sequence[View], axes: Sequence[int]) -> list[list[int]]:
    """The length and strides of each batch axis, innermost first, with neighbours merged where they can be."""
    rows: list[list[int]] = []
    for axis in reversed(axes):
        extent, strides = views[0].shape[axis], [view.strides[axis] for view in views]
        if rows and strides == [stride * rows[-1][0] for stride in rows[-1][1:]]:
            rows[-1][0] *= extent
        elif extent > 1:
            rows.append([extent, *strides])
    return rows or [[1] + [0] * len(views)]


def product_call(a: View, b: View, c: View, packed: int = 0, addend: View | None = None) -> Call:
    """``c = a @ b + addend``. If ``b`` is the first of its packed panels, they lie ``packed`` apart."""
    (rows, columns), depth, dtype = c.shape[-2:], a.shape[-1], a.buffer.dtype
    height, width = choose_tile(rows, columns, dtype)
    reads = [a, b, addend] if addend else [a, b]
    batch, problems = _batch([*reads, c], range(len(a.shape) - 2)), prod(a.shape[:-2])
    tiles, panels = -(-rows // height), -(-columns // width)
    work = (a.size / 2 + 2 * rows * problems) * -(-columns // MACHINE.lanes(dtype))
    tasks = count_tasks(work)
    # Tasks take whole rows if they can, as the loops before and after do, and so find them in their cache.
    blocks = max(-(-tiles // _MAX_TILES_IN_BLOCK), min(-(-tasks // problems), tiles // 4, 8), 1)
    blocks = min(blocks + (blocks % 2 if tasks > problems else 0), tiles)
    units = problems * blocks * panels
    numbers = Product(
        panels,
        blocks,
        tiles,
        rows - height,
        columns - width,
        depth,
        *a.strides[-2:],
        b_row=b.strides[-2],
        b_panel=packed or width,
        b_last_panel=packed * (panels - 1) if packed else columns - width,
        c_row=c.strides[-2],
        addend_row=addend.strides[-2] if addend else 0,
    )
    tasks, routine = min(tasks, units), Gemm(dtype, height, width, len(batch), bool(addend))
    return Call(routine, reads, [c], work, tasks, numbers=[units, tasks, *numbers, *chain(*batch)])


def transposing_call(source: View, target: View) -> Call | None:
    """A copy between views that are contiguous along different axes, if both of those are long enough."""
    if 1 not in source.strides or 1 not in target.strides or source.buffer.dtype.itemsize < 4:
        return None
    down, across = source.strides.index(1), target.strides.index(1)
    rows, columns, dtype = source.shape[down], source.shape[across], source.buffer.dtype
    if down == across or min(rows, columns) < MIN_TRANSPOSED or not source.strides[across]:
        return None
    side = min(MACHINE.lanes(dtype), 1 << min(rows, columns).bit_length() - 1)
    batch = _batch([source, target], [axis for axis in range(len(source.shape)) if axis not in (down, across)])
    strips, work = -(-rows // side), 4 * source.size / side
    units = strips * source.size // (rows * columns)
    tasks = min(count_tasks(work), units)
    numbers = [units, tasks, strips, rows, columns, source.strides[across], target.strides[down], *chain(*batch)]
    return Call(Transpose(dtype.itemsize, side, len(batch)), [source], [target], work, tasks, numbers=numbers)
