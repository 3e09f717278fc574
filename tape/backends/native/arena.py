"""Place temporary buffers in one block of memory, reusing the space of those that are dead."""

from bisect import bisect

from tape.backends.native.steps import ARENA_SLOT, Call
from tape.backends.native.views import Buffer

ALIGNMENT = 64


class _Space:
    """A first-fit allocator of offsets."""

    def __init__(self) -> None:
        self.size = 0
        self._holes: list[tuple[int, int]] = []

    def take(self, nbytes: int) -> int:
        for index, (start, stop) in enumerate(self._holes):
            if stop - start >= nbytes or stop == self.size:
                self._holes[index : index + 1] = [(start + nbytes, stop)] if stop - start > nbytes else []
                break
        else:
            start = self.size
        self.size = max(self.size, start + nbytes)
        return start

    def release(self, start: int, nbytes: int) -> None:
        holes, stop = self._holes, start + nbytes
        first = last = bisect(holes, (start, stop))
        if first and holes[first - 1][1] == start:
            first -= 1
            start = holes[first][0]
        if last < len(holes) and holes[last][0] == stop:
            stop = holes[last][1]
            last += 1
        holes[first:last] = [(start, stop)]


def _rounded(buffer: Buffer) -> int:
    return -(-max(buffer.nbytes, 1) // ALIGNMENT) * ALIGNMENT


def place_buffers(calls: list[Call]) -> tuple[dict[Buffer, tuple[int, int]], int]:
    """The slot and byte offset of each buffer that is not a constant, and the arena's size."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for time, call in enumerate(calls):
        for view in (*call.reads, *call.writes):
            if view.buffer.constant is None:
                first.setdefault(view.buffer, time)
                last[view.buffer] = time

    # A result that overwrites a dying operand is its heir: the two share memory.
    heirs: dict[Buffer, Buffer] = {}
    for time, call in enumerate(calls):
        for result, operand in call.may_overwrite:
            is_dying = last.get(operand) == time and operand.slot is None and operand not in heirs
            if is_dying and first[result] == time and result.version == 0:
                heirs[operand], first[result] = result, first[operand]

    events = []
    for buffer in first:
        if buffer.slot is None and buffer not in heirs:
            events += [(first[buffer], False, buffer), (last[buffer], True, buffer)]
    places = {buffer: (buffer.slot, 0) for buffer in first if buffer.slot is not None}
    space = _Space()
    for _, is_release, buffer in sorted(events, key=lambda event: event[:2]):
        if is_release:
            space.release(places[buffer][1], _rounded(buffer))
        else:
            places[buffer] = ARENA_SLOT, space.take(_rounded(buffer))
    for operand, heir in reversed(heirs.items()):
        places[operand] = places[heir]
    return places, space.size
