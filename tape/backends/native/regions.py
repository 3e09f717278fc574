"""Find regions: runs of large loops and products that can go through their arrays together, row by row.

A member's rows lie along one of its axes. It may depend on another member only through a buffer that both
cut up alike: the buffer is a series of periods, and the same fraction of each belongs to the same rows.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import islice, tee
from math import gcd, sqrt
from typing import NamedTuple

from tape.backends.native.fusion import Group
from tape.backends.native.kernels import count_users
from tape.backends.native.matrices import is_packed
from tape.backends.native.steps import Product
from tape.backends.native.views import Buffer, View

MIN_TILES = 4
_FROM_BYTES = 96 * 1024  # A region starts only at a step that moves this much.
_CACHED_BYTES = 256 * 1024
_TILE_FITS_BYTES = 1 << 20
_MAX_PIECES, _PIECE_BYTES = 128, 4096
_MAX_SKIPPED = 40
_MAX_SIZE_RATIO = 4096  # A far smaller step would leave each tile only a sliver.
_MAX_COPIES_BYTES = 1 << 20
_MAX_HELD_BYTES = 4 << 20  # Steps that wait for the end of a region keep its results alive.


class Cut(NamedTuple):
    """One way to see a group as rows."""

    axis: int
    rows: int
    grain: int  # Tiles of a multiple of this many rows fill their vectors.
    max_tiles: int
    nbytes: int  # Of the operands that move along the axis.
    summed: int  # The bytes of the reductions along it, of which each task has a copy.
    periods: dict[Buffer, int]  # Zero for a buffer that the axis does not cut up cleanly.
    written: frozenset[Buffer]


@dataclass
class Region:
    """Groups, each with its cut. ``rows`` divides the rows of every member."""

    members: dict[Group, Cut] = field(default_factory=dict)
    rows: int = 0
    max_tiles: int = 1 << 62
    periods: dict[Buffer, int] = field(default_factory=dict)
    written: set[Buffer] = field(default_factory=set)
    shared_bytes: int = 0  # What members hand to one another, and so keep out of main memory.
    summed: int = 0

    def add(self, group: Group, cut: Cut) -> bool:
        """Take a group in, if its rows match those of the members that it shares memory with."""
        rows, shared = gcd(self.rows, cut.rows), 0
        for buffer, period in cut.periods.items():
            if period and self.periods.get(buffer) == period:
                shared += buffer.nbytes
            elif buffer in self.periods and (buffer in self.written or buffer in cut.written):
                return False
        if rows < MIN_TILES or (self.members and not shared):
            return False
        self.members[group], self.rows, self.max_tiles = cut, rows, min(self.max_tiles, cut.max_tiles)
        self.periods |= {b: p if self.periods.get(b, p) == p else 0 for b, p in cut.periods.items()}
        self.written |= cut.written
        self.shared_bytes += shared
        self.summed += cut.summed
        return True

    @property
    def most_tiles(self) -> int:
        return min(self.rows, self.max_tiles)

    def local(self, users: Counter[Buffer]) -> set[Buffer]:
        """The buffers that only members touch, and that so shrink to one tile."""
        inside = count_users(list(self.members))
        return {b for b in self.written if inside[b] == users[b] and b.slot is None and self.periods[b]}

    def should_end(self, users: Counter[Buffer]) -> bool:
        """Whether its tasks' copies of sums outweigh the results that an end here would have to store."""
        if (copies := MIN_TILES * self.summed) < _MAX_COPIES_BYTES:
            return False
        stored = self.written - self.local(users)
        return copies > 2 * sum(buffer.nbytes for buffer in stored if self.periods[buffer])


_Grown = tuple[list[Group], Region, list[Group]]


def _distinct_bytes(view: View) -> int:
    """The size of a view without its repeats."""
    nbytes = view.buffer.dtype.itemsize
    for extent, stride in zip(view.shape, view.strides):
        nbytes *= extent if stride else 1
    return nbytes


def _period(view: View, axis: int) -> int:
    stride = view.strides[axis]
    period = stride * view.shape[axis]
    if stride <= 0 or view.buffer.size % period:
        return 0
    within = [a for a, other in enumerate(view.strides) if a != axis and other % period]
    low, high = view._replace(offset=view.offset % period).pick(within).span()
    return period if low >= 0 and high < stride else 0


def _cut(
    axis: int, reads: list[View], writes: list[View], gathered: set[Buffer], min_rows: int
) -> Cut | None:
    """Views are given over the same axes, and a write that does not move along ``axis`` is a reduction."""
    rows, periods = writes[0].shape[axis], dict.fromkeys(gathered, 0)
    for view in reads + writes:
        period = _period(view, axis)
        periods[view.buffer] = period if periods.get(view.buffer, period) == period else 0
    if any(view.strides[axis] and not periods[view.buffer] for view in writes):
        return None
    nbytes = sum(_distinct_bytes(view) for view in reads + writes if view.strides[axis])
    # What stays put is read or written again by every tile, so tiles must be large beside it.
    reread = sum(_distinct_bytes(view) for view in reads if not view.strides[axis])
    rewritten = sum(_distinct_bytes(view) for view in writes if not view.strides[axis])
    max_tiles = min(rows // min_rows, nbytes // (2 * rewritten + 2 * reread * (reread > _CACHED_BYTES) + 1))
    if max_tiles < MIN_TILES:
        return None
    grain = 16 if min_rows > 1 or len(writes[0].shape) == 1 else 1
    return Cut(
        axis, rows, grain, max_tiles, nbytes, rewritten, periods, frozenset(view.buffer for view in writes)
    )


def _fewest_rows(views: list[View], axis: int, is_running: bool) -> int:
    """A cut across contiguous memory must leave pieces that fill vectors, and if they are many, whole pages.

    A running sum has no other axis to cut.
    """
    crossed = [v for v in views if len(v.shape) > 1 and v.strides[axis] == 1 and not v.repeats]
    rows = 64 if crossed else 1
    if is_running:
        return rows
    for view in crossed:
        if view.buffer.nbytes > _TILE_FITS_BYTES and view.size > _MAX_PIECES * view.shape[axis]:
            rows = max(rows, _PIECE_BYTES // view.buffer.dtype.itemsize)
    return rows


def _cuts(group: Group) -> list[Cut]:
    if isinstance(group.step, Product):
        product, (a, b, c, *addend) = group.step, group.step.cubes()
        rows = 128 if is_packed(product.b, product.c.shape[-2]) else 24
        min_rows = [1] * (len(c.shape) - 3) + [rows, 0 if addend else 64, 64]
        cuts = [_cut(axis, [a, b, *addend], [c], set(), n) for axis, n in enumerate(min_rows) if n]
        return [cut for cut in cuts if cut]
    if group.step or group.members[0].statement.scatter:
        return []
    leaves = [(m.views[view], op) for m in group.members for view, _, op in m.statement.value.leaves]
    writes = list({member.views[member.statement.target]: None for member in group.members})
    reads = list({view: None for view, op in leaves if op != "position"})
    gathered, cuts = {view.buffer for view, op in leaves if op == "gather"}, []
    is_running = group.members[0].statement.running is not None
    for axis in range(len(group.shape) - is_running):
        if not any(view.strides[axis] for view, op in leaves if op == "position"):
            cuts.append(_cut(axis, reads, writes, gathered, _fewest_rows(reads + writes, axis, is_running)))
    return [cut for cut in cuts if cut]


def _adopt(region: Region, group: Group, before: list[Group], cuts: Callable[[Group], list[Cut]]) -> None:
    """Take in skipped groups that only a new member is waiting for, such as the zeros that it adds to."""
    for need in [need for need in before if need in group.needs and _nbytes(need) * 2 > _nbytes(group)]:
        is_awaited = any(need in other.needs for other in (*before, *region.members) if other is not group)
        if not is_awaited and any(region.add(need, cut) for cut in cuts(need)):
            before.remove(need)
            region.members[group] = region.members.pop(group)


def _grow(
    first: Group,
    cut: Cut,
    following: Iterable[Group | Region],
    cuts: Callable[[Group], list[Cut]],
    users: Counter[Buffer],
) -> _Grown:
    """A region, with the groups that it skips and that must run before it and after it."""
    region, skipped = Region(), 0
    before: list[Group] = []
    after: dict[Group, None] = {}
    held: set[Buffer] = set()
    region.add(first, cut)
    for group in following:
        is_full = sum(buffer.nbytes for buffer in held) > max(_MAX_HELD_BYTES, 2 * cut.nbytes)
        if isinstance(group, Region) or skipped > _MAX_SKIPPED or is_full:
            break
        # A step that can fail may be guarded by an earlier one.
        is_late = (group.can_fail and any(other.can_fail for other in after)) or any(
            need in after for need in group.needs
        )
        may_join = not is_late and _nbytes(group) * _MAX_SIZE_RATIO > cut.nbytes
        if may_join and any(region.add(group, option) for option in cuts(group)):
            skipped = 0
            _adopt(region, group, before, cuts)
            if region.members[group].summed and region.should_end(users):
                break
            continue
        skipped += 1
        if is_late or any(need in region.members for need in group.needs):
            after[group] = None
            held |= {view.buffer for view in group.views()} & region.written
        else:
            before.append(group)
    return before, region, list(after)


class _Search:
    """Chooses among the regions that could start at a group."""

    def __init__(self, users: Counter[Buffer]) -> None:
        self.users, self.cuts = users, cache(_cuts)

    def best(self, first: Group | Region, following: Iterable[Group | Region]) -> _Grown | None:
        if not isinstance(first, Group) or _nbytes(first) < _FROM_BYTES:
            return None
        cuts = self.cuts(first)
        options = [
            _grow(first, cut, rest, self.cuts, self.users)
            for cut, rest in zip(cuts, tee(following, len(cuts)))
        ]
        options = [option for option in options if option[1].shared_bytes >= 2 * _FROM_BYTES]
        return max(options, key=lambda option: self._worth(option[1]), default=None)

    def _worth(self, region: Region) -> float:
        """The traffic that a region saves, less as its tiles outgrow the cache."""
        saved = region.shared_bytes + 2 * sum(buffer.nbytes for buffer in region.local(self.users))
        tile = max(cut.nbytes for cut in region.members.values()) / region.most_tiles
        return saved / sqrt(max(1, tile / _TILE_FITS_BYTES))

    def _held(self, region: Region, buffer: Buffer) -> int:
        """How many bytes of a buffer must exist at once."""
        return buffer.nbytes // (region.most_tiles if buffer in region.local(self.users) else 1)

    def better_start(self, region: Region, waiting: deque[Group | Region]) -> int | None:
        """The place of a member that should start a region, if earlier ones force a poor cut on it."""
        written = [(g, b) for g, cut in region.members.items() for b in cut.periods if b in cut.written]
        writer, largest = max(written, key=lambda pair: pair[1].nbytes)
        if (held := self._held(region, largest)) <= _TILE_FITS_BYTES or writer not in waiting:
            return None
        place = waiting.index(writer)
        rival = self.best(writer, islice(waiting, place + 1, None))
        return place if rival and 2 * self._held(rival[1], largest) <= held else None


def find_regions(groups: list[Group], users: Counter[Buffer]) -> list[Group | Region]:
    """The groups in an order that can be run, some of them gathered into regions."""
    search = _Search(users)
    waiting: deque[Group | Region] = deque(groups)
    done: list[Group | Region] = []
    while waiting:
        group = waiting.popleft()
        best = search.best(group, waiting)
        if best and (place := search.better_start(best[1], waiting)) is not None:
            best = search.best(group, islice(waiting, place))
        if best is None:
            done.append(group)
            continue
        before, region, after = best
        for _ in range(len(before) + len(region.members) - 1 + len(after)):
            waiting.popleft()
        waiting.extendleft(reversed([*before, region, *after]))
    return done


def _nbytes(group: Group) -> int:
    """The size of the largest array that a group goes through."""
    return max((view.size * view.buffer.dtype.itemsize for view in group.views()), default=0)
