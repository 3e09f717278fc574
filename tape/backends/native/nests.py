"""Choose how to run a loop body: the vector axis and width, the order of loops, and the split into tasks."""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from tape.backends.native.machine import MACHINE
from tape.backends.native.steps import op_cost
from tape.backends.native.views import DType, Shape, dense_strides

_TASK_CYCLES = 4000  # Less than a few times this does not repay moving the data to another core.
MAX_TASKS = 64
_REPACK_FROM_REPEATS = 2
_FIRST_CACHE_BYTES = 32 * 1024
MIN_TRANSPOSED = 4
"""The shortest side of a block that is transposed in registers."""


class Op(NamedTuple):
    """One op of a body. ``args`` are the numbers of earlier ops; a leaf's ``detail`` is its operand's."""

    name: str
    dtype: DType
    args: tuple[int, ...]
    detail: Any


class Store(NamedTuple):
    """What a body writes to one operand. A running reduction goes along the last axis."""

    value: int
    combine: str | None
    running: bool
    scatter: int | None
    is_apart: bool


class Body(NamedTuple):
    """A fused loop. ``strides`` has a row for each operand that is read, then one for each store."""

    shape: Shape
    strides: tuple[Shape, ...]
    ops: tuple[Op, ...]
    stores: tuple[Store, ...]

    @property
    def targets(self) -> list[tuple[Store, Shape]]:
        """Each store with its strides."""
        return list(zip(self.stores, self.strides[-len(self.stores) :]))

    def dependence(self) -> list[frozenset[int]]:
        """For each op, the axes along which its value changes."""
        axes: list[frozenset[int]] = []
        for op in self.ops:
            own = self.strides[op.detail] if op.name in ("load", "gather", "position") else ()
            axes.append(frozenset(a for a, s in enumerate(own) if s).union(*(axes[arg] for arg in op.args)))
        return axes

    def pick(self, axes: list[int]) -> Body:
        """The body with its axes reordered."""
        strides = tuple(tuple(row[a] for a in axes) for row in self.strides)
        return self._replace(shape=tuple(self.shape[a] for a in axes), strides=strides)


class Nest(NamedTuple):
    """A body whose axes are in loop order, and how to run it."""

    body: Body
    vector: int | None
    width: int
    split: int | None  # Each task takes ``chunk`` indices of this axis.
    chunk: int
    tasks: int
    work: float
    # Each is an operand's number, the strides of the buffer that stands in for it, and that one's size.
    repacked: tuple[tuple[int, Shape, int], ...]  # Reads that are first copied to lie along the vector axis.
    partial: tuple[tuple[int, Shape, int], ...]  # Reductions of which each task makes a part.


def count_tasks(work: float) -> int:
    """How many tasks to cut some work into. It ignores the number of threads, and so do the results."""
    return 1 if work < 3.5 * _TASK_CYCLES else 1 << min(int(work // _TASK_CYCLES), MAX_TASKS).bit_length() - 1


def _coalesce(body: Body) -> tuple[Body, list[int]]:
    """Merge neighbouring axes that every operand walks as one. Also gives each old axis its new number."""
    last = len(body.shape) - 1
    running = any(store.running for store in body.stores)
    kept: list[int] = []
    shape, numbers, extent = [], [], 1
    for axis, length in enumerate(body.shape):
        numbers.append(len(kept))
        extent *= length
        is_free = axis < last - running
        if not (is_free and all(row[axis] == row[axis + 1] * body.shape[axis + 1] for row in body.strides)):
            kept.append(axis)
            shape.append(extent)
            extent = 1
    return body.pick(kept)._replace(shape=tuple(shape)), numbers


def _sequential_axes(body: Body) -> frozenset[int]:
    """The axes whose iterations must run one after another."""
    store = body.stores[0]
    if store.scatter is not None:
        return body.dependence()[store.scatter]
    return frozenset([len(body.shape) - 1] if store.running else [])


def _repeats(body: Body, strides: Shape) -> int:
    return prod(extent for extent, stride in zip(body.shape, strides) if not stride)


def _strided_cycles(stride: int, lanes: int) -> float:
    return abs(stride) if abs(stride) <= 4 else 1.5 * lanes


def _repacking_cycles(body: Body, op: Op, axis: int, lanes: int) -> float | None:
    """The cost, for each vector read, of copying an operand to lie along ``axis``, if that pays."""
    if op.name != "load" or body.strides[op.detail][axis] in (0, 1) or prod(body.shape) < 1024:
        return None
    if any(other.name == "gather" and other.detail == op.detail for other in body.ops):
        return None
    strides = body.strides[op.detail]
    direct, repeats = _strided_cycles(strides[axis], lanes), _repeats(body, strides)
    run = 1  # The elements that lie together in the operand.
    while run in strides and strides.index(run) != axis:
        run *= body.shape[strides.index(run)]
    sides = body.shape[axis], run
    if min(sides) >= MIN_TRANSPOSED and op.dtype.itemsize >= 4 and len(body.ops) > 1 and direct > 4:
        return 4 * lanes / min(*sides, lanes) / repeats
    return direct / repeats if repeats >= _REPACK_FROM_REPEATS else None


def _cycles(body: Body, axis: int | None, lanes: int) -> float:
    """A rough cost of the whole nest with vectors along ``axis``."""
    total = prod(body.shape)
    each = 1.0 + sum(op_cost(op.name) for op in body.ops) / 2

    def streaming(strides: Shape, dtype: DType) -> float:
        return 2 if total // _repeats(body, strides) * dtype.itemsize > _FIRST_CACHE_BYTES else 0.5

    if axis is None:  # memory is no faster for scalars
        moved = [(body.strides[op.detail], op.dtype) for op in body.ops if op.name == "load"]
        moved += 2 * [(strides, body.ops[store.value].dtype) for store, strides in body.targets]
        return total * (
            each + len(body.strides) / 2 + sum(streaming(*operand) - 0.5 for operand in moved) / lanes
        )
    extent, dependence, per_row = body.shape[axis], body.dependence(), 1.0
    used = min(lanes, extent)
    for op in body.ops:
        if op.name == "ufunc":
            each += 8 * used
        elif op.name == "gather" and axis in dependence[op.args[0]]:
            each += 1.5 * used
        elif op.name in ("load", "gather"):
            strides, repacking = body.strides[op.detail], _repacking_cycles(body, op, axis, lanes)
            each += streaming(strides, op.dtype) if strides[axis] else 0.25
            if strides[axis] not in (0, 1):
                each += _strided_cycles(strides[axis], used) if repacking is None else repacking
    for store, strides in body.targets:
        if strides[axis]:
            each += 2 * streaming(strides, body.ops[store.value].dtype) + (abs(strides[axis]) > 1) * 2 * min(
                abs(strides[axis]), used
            )
            each += used.bit_length() * (store.running and axis == len(body.shape) - 1)
        else:
            per_row += used.bit_length()
    return total / extent * (-(-extent // lanes) * each + per_row)


def _width(body: Body, extent: int, lanes: int) -> int:
    """Several registers at a time hide the latency of sums and polynomials, but lengthen the code."""
    cost = sum(op_cost(op.name) for op in body.ops)
    calls = any(op.name == "ufunc" for op in body.ops)
    reduces = any(store.combine for store in body.stores)
    most = 4 if (reduces and cost <= 8 and len(body.stores) <= 2) or (calls and cost <= 160) else 2
    if body.stores[0].running:
        most = 1 if body.strides[-1][-1] in (1, -1) else 2
    if extent <= lanes * most:
        return 1 << (extent - 1).bit_length()
    if prod(body.shape) * (cost + 4) < 30_000 or (cost > 120 and not calls):
        return lanes
    while most > 1 and -extent % (lanes * most) > extent / 8:
        most //= 2
    return lanes * most


def _loop_order(body: Body, vector: int | None, width: int) -> list[int]:
    """The vector axis goes innermost, but for reduced axes that can then accumulate in registers."""
    axes = [axis for axis in range(len(body.shape)) if axis != vector]
    if vector is None:
        return axes
    if body.stores[0].running:
        return [*axes, vector] if vector == len(axes) else [*axes[:-1], vector, axes[-1]]
    reductions = [strides for store, strides in body.targets if store.combine]
    inner = [axis for axis in axes if reductions and not any(strides[axis] for strides in reductions)]
    if not any(strides[vector] for strides in reductions):
        inner = [axis for axis in inner if axis > vector]
    while body.shape[vector] > width and prod(body.shape[axis] for axis in inner) > 32:
        inner.pop(0)
    return [axis for axis in axes if axis not in inner] + [vector] + inner


def _split(body: Body, vector: int | None, width: int, work: float) -> tuple[int | None, int, int]:
    """The axis to cut into tasks, the length of a piece, and their number."""
    if body.stores[0].is_apart:
        return 0, 1, body.shape[0]
    wanted, total, sequential = count_tasks(work), prod(body.shape), _sequential_axes(body)
    best: tuple[float, int | None, int, int] = (0.75, None, 0, 1)
    for axis, extent in enumerate(body.shape):
        if wanted == 1 or axis in sequential:
            continue
        unit = max(width, 64) if axis == vector else 1
        results = sum(
            total // _repeats(body, s) for store, s in body.targets if store.combine and not s[axis]
        )
        tasks = min(wanted, max(total // (16 * results), 2)) if results else wanted
        if results * 4 > total:
            continue
        chunk = -(-extent // (tasks * unit)) * unit
        tasks = -(-extent // chunk)
        # The longer half, with a preference for outer axes and for cutting one that overflows the cache.
        share = min(-(-tasks // 2) * chunk / extent, 1) + 0.05 * axis + 0.2 / tasks - 0.2 * (extent > 8192)
        if tasks > 1 and (best[1] is None or share < best[0]):
            best = share, axis, chunk, tasks
    return best[1:]


def _compact(shape: Shape, strides: Shape, order: list[int]) -> tuple[Shape, int]:
    """Dense strides for the axes that an operand moves along, and its size."""
    own = tuple(extent if stride else 1 for extent, stride in zip(shape, strides))
    return dense_strides(own, order), prod(own)


@lru_cache(maxsize=2048)
def arrange(given: Body, may_split: bool) -> Nest:
    """Plan the loops of a body."""
    body, numbers = _coalesce(given)
    lanes = MACHINE.lanes(max((op.dtype for op in body.ops), key=lambda dtype: dtype.itemsize))
    # Regrouping a running product could overflow where the product in order does not.
    blocked = () if body.stores[0].running and body.stores[0].combine == "add" else _sequential_axes(body)
    free = [axis for axis in reversed(range(len(body.shape))) if axis not in blocked]
    vector = min([*free, None], key=lambda axis: _cycles(body, axis, lanes))
    work = _cycles(body, vector, lanes)
    width = 1 if vector is None else _width(body, body.shape[vector], lanes)
    order = _loop_order(body, vector, width)
    innermost = vector
    body, vector = body.pick(order), None if vector is None else order.index(vector)
    split, chunk, tasks = _split(body, vector, width, work * may_split)

    rows, first_store = list(body.strides), len(body.strides) - len(body.stores)
    last_axis = {number: axis for axis, number in enumerate(numbers)}

    def replace(operand: int) -> tuple[Shape, int]:
        old = given.strides[operand]
        ranks = [(number == innermost, -abs(old[last_axis[number]]), number) for number in numbers]
        strides, size = _compact(given.shape, old, sorted(range(len(old)), key=ranks.__getitem__))
        rows[operand] = tuple(strides[last_axis[axis]] for axis in order)
        return strides, size

    repacked = [
        (op.detail, *replace(op.detail))
        for op in body.ops
        if vector is not None and _repacking_cycles(body, op, vector, lanes) is not None
    ]
    partial = []
    for index, (store, strides) in enumerate(body.targets):
        if split is not None and store.combine and not strides[split]:
            dense, size = replace(first_store + index)
            partial.append((index, dense, size if size == 1 else -(-size // 16) * 16))
    body = body._replace(strides=tuple(rows))
    return Nest(body, vector, width, split, chunk, tasks, work, tuple(repacked), tuple(partial))
