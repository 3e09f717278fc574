"""Turn groups and regions into calls. A region becomes a small program that runs once for each tile of rows.

Its temporaries shrink to one tile and stay in the cache, and threads meet only at its end.
"""

from collections import Counter
from dataclasses import dataclass, field
from math import prod

import numpy as np

from tape.backends.cores import thread_count
from tape.backends.native.arena import place_buffers
from tape.backends.native.emit.arithmetic import identity
from tape.backends.native.emit.control import Tiles
from tape.backends.native.fusion import Group, Member, alone
from tape.backends.native.kernels import count_users, make_calls
from tape.backends.native.matrices import MIN_DEPTH
from tape.backends.native.nests import MAX_TASKS
from tape.backends.native.regions import MIN_TILES, Region, find_regions
from tape.backends.native.steps import (
    FIRST_SLOT,
    NOWHERE,
    Call,
    Product,
    Program,
    Statement,
    apply,
    literal,
    load,
)
from tape.backends.native.views import Buffer, View, allocate, axis_order

_TILE_BYTES = 96 * 1024  # What the heaviest member moves for one tile.
_USUAL_TASKS = 8


def _tile_rows(region: Region) -> int:
    """Rows in a tile: if possible a divisor of all the rows, since a remainder needs code of its own."""
    heaviest, limit = max(cut.nbytes for cut in region.members.values()), region.most_tiles
    ideal = region.rows / min(max(heaviest // _TILE_BYTES, _USUAL_TASKS), limit)
    grains = {(cut.rows // region.rows, cut.grain) for cut in region.members.values()}

    def misfit(rows: int) -> float:
        tiles = region.rows // rows
        waste = max(-rows * each % grain / (rows * each) for each, grain in grains)
        return max(rows / ideal, ideal / rows) + 4 * min(waste, 0.5) + 4 * (tiles % 2) / tiles

    near = range(
        max(-(-region.rows // limit), int(ideal / 2)), min(int(ideal * 2), region.rows // MIN_TILES) + 1
    )
    return min(
        [rows for rows in near if region.rows % rows == 0] or near or [region.rows // MIN_TILES], key=misfit
    )


@dataclass
class _Tiler:
    """Makes the program for tiles of ``rows`` rows from row ``start`` on."""

    region: Region
    local: set[Buffer]
    sums: dict[View, tuple[View, str]]  # For each reduction over the rows: the tasks' parts, and its op.
    accumulates: bool  # Whether a task has more than one tile.
    start: int
    rows: int
    buffers: dict[tuple[Buffer, int], Buffer] = field(default_factory=dict)
    operands: list[tuple[View, int, int]] = field(default_factory=list)  # With steps by tile and by task.

    def _outside(self, buffer: Buffer, row: int, task: int = 0) -> Buffer:
        """The tile's own name for a buffer of the enclosing program."""
        if (buffer, row) not in self.buffers:
            slot = FIRST_SLOT + len(self.operands)
            self.buffers[buffer, row] = Buffer(buffer.dtype, buffer.size, slot=slot, version=buffer.version)
            self.operands.append((View(buffer, (), ()), row * self.rows, task))
        return self.buffers[buffer, row]

    def _shrink(self, number: int, period: int) -> int:
        return number // period * (period // self.region.rows * self.rows)

    def _narrow(self, view: View, axis: int) -> View:
        buffer, each = view.buffer, view.shape[axis] // self.region.rows
        row, view = view.strides[axis] * each, view.narrow(axis, 0, each * self.rows)
        if buffer is NOWHERE:
            return view
        if buffer not in self.local:
            return view._replace(buffer=self._outside(buffer, row), offset=view.offset + row * self.start)
        period = self.region.periods[buffer]
        small = Buffer(buffer.dtype, self._shrink(buffer.size, period), version=buffer.version)
        strides = tuple(s if s % period else self._shrink(s, period) for s in view.strides)
        offset = self._shrink(view.offset, period) + view.offset % period
        return View(self.buffers.setdefault((buffer, 0), small), view.shape, strides, offset)

    def _part(self, view: View, axis: int, later: list[Group]) -> View:
        """A member's view for one tile. A reduction over the rows goes to the task's own part."""
        if view not in self.sums:
            return self._narrow(view, axis)
        parts, combine = self.sums[view]
        total = View(self._outside(parts.buffer, 0, parts.strides[0]), parts.shape[1:], parts.strides[1:])
        own = total._replace(buffer=Buffer(total.buffer.dtype, total.size)) if self.accumulates else total
        if self.accumulates:
            later.append(alone(Statement(total, apply(combine, load(own), load(total)))))
        return own.broadcast(view.narrow(axis, 0, view.shape[axis] // self.region.rows * self.rows).shape)

    def _groups(self, group: Group, axis: int) -> list[Group]:
        later: list[Group] = []
        if isinstance(group.step, Product):
            cubes = [self._part(view, axis, later) for view in group.step.cubes()]
            return [Group(0, Product.from_cubes(cubes)), *later]
        parts = {view: self._part(view, axis, later) for view in dict.fromkeys(group.views())}
        shape = next(iter(parts.values())).shape
        axes = [a for a, extent in enumerate(shape) if extent > 1]
        members = [
            Member(member.statement, {key: parts[view].pick(axes) for key, view in member.views.items()})
            for member in group.members
        ]
        return [Group(0, None, tuple(shape[a] for a in axes), members), *later]

    def call(self, tiles: int, tasks: int) -> Call:
        members = self.region.members.items()
        groups = [new for group, cut in members for new in self._groups(group, cut.axis)]
        calls = make_calls(groups, count_users(groups), {}, may_split=False)
        program = Program(calls, *place_buffers(calls), [])
        arenas = allocate((program.arena_bytes * min(tasks, thread_count()),), np.dtype(np.uint8))
        by_task = program.arena_bytes * (tasks < thread_count())
        numbers = [program.arena_bytes - by_task, by_task, tiles, tasks]
        numbers += [step * view.buffer.dtype.itemsize for view, *steps in self.operands for step in steps]
        views = [view for view, _, _ in self.operands]
        return Call(
            Tiles(len(views)), views, [arenas], tiles * program.work, tasks, False, [program], numbers
        )


def _results(group: Group) -> list[tuple[View, str | None]]:
    if isinstance(group.step, Product):
        return [(group.step.cubes()[2], "add")]
    return [(m.views[m.statement.target], m.statement.combine) for m in group.members]


def _region_calls(region: Region, users: Counter[Buffer]) -> list[Call]:
    rows, local = _tile_rows(region), region.local(users)
    tiles, rest = divmod(region.rows, rows)
    if 0 < rest < MIN_DEPTH:  # Too few for a product to pack, so they join the last tile.
        tiles, rest = tiles - 1, rest + rows
    reductions = {
        view: combine
        for group, cut in region.members.items()
        for view, combine in _results(group)
        if combine and not view.strides[cut.axis]
    }
    # Each task has a part of every reduction over the rows, which are joined afterwards.
    kept = {view: tuple(n if s else 1 for n, s in zip(view.shape, view.strides)) for view in reductions}
    tasks = min(tiles, MAX_TASKS if sum(map(prod, kept.values())) < 4096 else _USUAL_TASKS)
    accumulates, sums, before, after = tasks < tiles or rest > 0, {}, [], []
    for view, combine in reductions.items():
        dtype, total = view.buffer.dtype, view._replace(shape=kept[view])
        order = [0, *(axis + 1 for axis in axis_order(total.shape, [total]))]
        parts = allocate((tasks, *total.shape), dtype, order)
        sums[view] = parts, combine
        before += [alone(Statement(parts, literal(identity(combine, dtype), dtype)))] * accumulates
        after.append(alone(Statement(total.broadcast(parts.shape), load(parts), combine)))
    calls = [_Tiler(region, local, sums, accumulates, 0, rows).call(tiles, tasks)]
    if rest:
        calls.append(_Tiler(region, local, sums, accumulates, tiles * rows, rest).call(1, 1))
    return [*make_calls(before, users, {}), *calls, *make_calls(after, users, {})]


def plan_calls(groups: list[Group]) -> list[Call]:
    """The calls that run the groups."""
    users, calls = count_users(groups), []
    copies: dict[object, View] = {}
    for item in find_regions(groups, users):
        calls += _region_calls(item, users) if isinstance(item, Region) else make_calls([item], users, copies)
    return calls
