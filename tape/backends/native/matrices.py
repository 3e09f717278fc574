"""Plan the calls of the block kernels: matrix products and transposing copies."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from math import prod

from tape.backends.cores import thread_count
from tape.backends.native.emit.blocks import TRANSPOSED_COLUMNS, Gemm, GemmSizes, Pack, Transpose
from tape.backends.native.emit.solvers import STRIP_VECTORS
from tape.backends.native.machine import MACHINE
from tape.backends.native.nests import MIN_TRANSPOSED, count_tasks
from tape.backends.native.steps import Call, Product, Statement, apply, load
from tape.backends.native.views import DType, View, allocate

MIN_DEPTH, MAX_DEPTH = 16, 2048
"""A panel is packed in square blocks of vectors, and must fit a second-level cache."""
_MAX_ROWS_IN_BLOCK, _MIN_PACKED_ROWS = 192, 96
_CACHED_BYTES, _SCATTERED_BYTES = 128 * 1024, 768 * 1024


@lru_cache(maxsize=256)
def choose_tile(rows: int, columns: int, dtype: DType) -> tuple[int, int]:
    """The height and width of a tile that covers a product quickly."""
    lanes = MACHINE.lanes(dtype)

    def cycles(tile: tuple[int, int]) -> float:
        height, vectors = tile
        # Two multiply-adds or two loads issue per cycle, and a multiply-add takes four.
        each = max(height * vectors / 2, (height + vectors) / 2, 4) + (height + 2 * vectors) / 8
        each *= 1.04 if height % 2 else 1  # Fewer kinds of tile mean less code to compile.
        return -(-rows // height) * -(-columns // (vectors * lanes)) * each

    tiles = [
        (height, vectors)
        for vectors in range(1, min(-(-columns // lanes), 4) + 1)
        for height in range(1, min(rows, 8, (MACHINE.registers - 1) // vectors - 1) + 1)
    ]
    height, vectors = min(tiles, key=cycles)
    return height, min(vectors * lanes, columns)


def batch_axes(views: Sequence[View], axes: Sequence[int]) -> list[list[int]]:
    """The length and strides of each batch axis, innermost first, with neighbours merged if possible."""
    rows: list[list[int]] = []
    for axis in reversed(axes):
        extent, strides = views[0].shape[axis], [view.strides[axis] for view in views]
        if rows and strides == [stride * rows[-1][0] for stride in rows[-1][1:]]:
            rows[-1][0] *= extent
        elif extent > 1:
            rows.append([extent, *strides])
    return rows or [[1] + [0] * len(views)]


def is_packed(b: View, rows: int) -> bool:
    """Whether a product copies each panel of its right operand before use, so that it stays in the cache."""
    (depth, columns), lanes = b.shape[-2:], MACHINE.lanes(b.buffer.dtype)
    if depth * columns * b.buffer.dtype.itemsize <= _CACHED_BYTES or min(depth, columns) < lanes:
        return False
    return rows >= 32 and b.strides[-2] > 4 * lanes if b.strides[-1] == 1 else b.strides[-2] == 1


def split_depth(product: Product) -> list[Product | Statement]:
    """Cut a long inner axis into pieces, which keeps sums accurate and gives every thread a share."""
    a, b, c, last = product.a, product.b, product.c, len(product.c.shape) - 1
    depth, piece = a.shape[-1], max(256, 4 * min(c.shape[-2:]))
    if depth <= MAX_DEPTH and (depth < 4 * piece or c.size > 4096):
        return [product]
    piece = next((n for n in range(piece, piece // 2, -1) if depth % n == 0), piece)
    count, rest = divmod(depth, piece)
    if 0 < rest < MIN_DEPTH:
        count, rest = count - 1, rest + piece
    parts = allocate((count + bool(rest), *c.shape), c.buffer.dtype)

    def pieces(view: View, axis: int, start: int, number: int, extent: int) -> View:
        first, step = view.narrow(axis, start * piece, extent), view.strides[axis] * extent * (number > 1)
        return first._replace(shape=(number, *first.shape), strides=(step, *first.strides))

    steps: list[Product | Statement] = [
        Product(pieces(a, last, *span), pieces(b, last - 1, *span), parts.narrow(0, *span[:2]))
        for span in [(0, count, piece), (count, 1, rest)][: 1 + bool(rest)]
    ]
    steps.append(Statement(c.broadcast(parts.shape), load(parts), "add"))
    if product.addend:
        steps.append(Statement(c, apply("add", load(c), load(product.addend))))
    return steps


def _is_scattered(a: View, columns: int) -> bool:
    """Whether a transposed left operand would keep falling out of the cache, so that a copy pays."""
    step = a.strides[-1] * a.buffer.dtype.itemsize
    crowding = 1 if step % 512 else 4  # Such rows compete for a few cache sets.
    return (
        a.strides[-2] == 1
        and columns >= 128
        and not a.repeats
        and crowding * step * a.shape[-1] >= _SCATTERED_BYTES
    )


def product_calls(product: Product, may_split: bool, sign: int = 0, keeps: bool = False) -> list[Call]:
    """The calls that compute a product. With a ``sign``, they do so in place."""
    if _is_scattered(product.a, product.c.shape[-1]):
        copy = allocate(product.a.shape, product.a.buffer.dtype)
        if copying := transposing_call(product.a, copy, may_split):
            return [copying, _product_call(replace(product, a=copy), may_split, sign, keeps)]
    return [_product_call(product, may_split, sign, keeps)]


def _product_call(product: Product, may_split: bool, sign: int, keeps: bool) -> Call:
    a, b, c, addend = product.a, product.b, product.c, product.addend
    (rows, columns), depth, dtype = c.shape[-2:], a.shape[-1], a.buffer.dtype
    height, width = choose_tile(rows, columns, dtype)
    if sign:  # A factorisation has products of many shapes, which should share their code.
        height, width = min(rows, 6), min(columns, STRIP_VECTORS * MACHINE.lanes(dtype))
    is_transposed = columns > 1 and b.strides[-1] != 1
    packs = is_transposed or is_packed(b, rows)
    if is_transposed and depth < MACHINE.lanes(dtype):
        raise AssertionError(f"{b} is too shallow to pack")
    batch, problems = batch_axes([*product.reads, c], range(len(a.shape) - 2)), prod(a.shape[:-2])
    tiles, panels = -(-rows // height), -(-columns // width)
    work = (a.size / 2 + 2 * rows * problems) * -(-columns // MACHINE.lanes(dtype))
    tasks = count_tasks(work * may_split)
    # Tasks take whole rows if they can, as the loops before and after do, and so find them in their cache.
    shares = min(rows // _MIN_PACKED_ROWS, 2) if packs else min(-(-tasks // problems), tiles // 4, 8)
    blocks = max(-(-rows // _MAX_ROWS_IN_BLOCK), shares)
    blocks = min(blocks + (blocks % 2 if tasks > problems and (blocks > 1 or not packs) else 0), tiles)
    units = problems * blocks * panels
    sizes = GemmSizes(
        panels=panels,
        blocks=blocks,
        tiles=tiles,
        last_row=rows - height,
        last_column=columns - width,
        depth=depth,
        a_row=a.strides[-2],
        a_column=a.strides[-1],
        b_row=b.strides[-2],
        b_column=b.strides[-1],
        c_row=c.strides[-2],
        addend_row=addend.strides[-2] if addend else 0,
        sign=sign,
        keeps=keeps,
    )
    tasks, routine = min(tasks, units), Gemm(dtype, height, width, len(batch), bool(addend), bool(sign))
    panel = allocate((thread_count() if tasks > 1 else 1, depth * width * packs), dtype)
    packer = Pack(dtype, width, is_transposed) if packs else None
    numbers = [units, tasks, *sizes, *chain(*batch)]
    return Call(routine, product.reads, [c, panel], work, tasks, objects=[packer], numbers=numbers)


def transposing_call(source: View, target: View, may_split: bool) -> Call | None:
    """A copy between views that are contiguous along different axes, if both of those are long enough."""
    axes, dtype = batch_axes([source, target], range(len(source.shape))), source.buffer.dtype
    down, across = (next((row for row in axes if row[place] == 1), None) for place in (1, 2))
    if not down or not across or down is across or not across[1] or dtype.itemsize < 4:
        return None
    rows, columns, batch = down[0], across[0], [row for row in axes if row is not down and row is not across]
    if min(rows, columns) < MIN_TRANSPOSED:
        return None
    side = min(MACHINE.lanes(dtype), 1 << min(rows, columns).bit_length() - 1)
    blocks, strips, work = -(-columns // TRANSPOSED_COLUMNS), -(-rows // side), 4 * source.size / side
    units = blocks * strips * source.size // (rows * columns)
    tasks, batch = min(count_tasks(work * may_split), units), batch or [[1, 0, 0]]
    numbers = [units, tasks, blocks, strips, rows, columns, across[1], down[2], *chain(*batch)]
    return Call(Transpose(dtype.itemsize, side, len(batch)), [source], [target], work, tasks, numbers=numbers)
