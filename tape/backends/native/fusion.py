"""Drop the statements that nobody reads, and merge the rest into as few loops as their order allows."""

from collections import defaultdict
from dataclasses import dataclass, field
from math import prod

from tape.backends.native.stencils import merge_additions
from tape.backends.native.steps import Call, Product, Statement, Step
from tape.backends.native.views import Buffer, Shape, View, axis_order

_MAX_COST, _MAX_VIEWS = 200, 24  # Larger loops spill registers, and recur less often in unrolled programs.
_MAX_MOVED = 16
_SIBLINGS_FROM_SIZE = 512
_CACHED_SIZE = 16_384


@dataclass(eq=False, slots=True)
class Member:
    """A statement in a loop: ``views`` maps each of its views to that view in the loop's axes."""

    statement: Statement
    views: dict[View, View]


@dataclass(eq=False, slots=True)
class Group:
    """Statements that share one loop nest, or one other step. Groups run in order of ``time``."""

    time: float
    step: Call | Product | None = None
    shape: Shape = ()
    members: list[Member] = field(default_factory=list)
    needs: set[Group] = field(default_factory=set)
    cost: int = 0
    is_open: bool = False

    @property
    def can_fail(self) -> bool:
        """Whether it may reject the call."""
        return isinstance(self.step, Call) and self.step.can_fail

    def views(self) -> list[View]:
        """Every view that it reads or writes."""
        if self.step:
            return [*self.step.reads, *self.step.writes]
        return [view for member in self.members for view in member.views.values()]


def _live(steps: list[Step]) -> list[Step]:
    needed: set[Buffer] = set()
    kept = []
    for step in reversed(steps):
        is_read = any(view.buffer in needed or view.buffer.slot is not None for view in step.writes)
        if is_read or (isinstance(step, Call) and step.can_fail):
            needed.update([view.buffer for view in step.reads])
            kept.append(step)
    return kept[::-1]


def alone(statement: Statement, time: float = 0) -> Group:
    """A group of one statement, with its axes in the order of memory and none of length one."""
    target = statement.target
    is_ordered = statement.scatter is not None or statement.running is not None
    leaves = statement.value.leaves + (statement.scatter.leaves if statement.scatter else ())
    views = [view for view, _, _ in leaves] + [target]
    if is_ordered:
        axes = [axis for axis, extent in enumerate(target.shape) if extent > 1 and axis != statement.running]
        axes += [] if statement.running is None else [statement.running]
    else:
        axes = axis_order(target.shape, [target, *statement.reads])
    same = axes == list(range(len(target.shape)))
    member = Member(statement, {view: view if same else view.pick(axes) for view in views})
    return Group(
        time, None, member.views[target].shape, [member], set(), statement.value.cost, not is_ordered
    )


def _reshaped(members: list[Member], shape: Shape) -> list[Member] | None:
    result = []
    for member in members:
        views = {key: moved for key, view in member.views.items() if (moved := view.reshape(shape))}
        if len(views) < len(member.views):
            return None
        result.append(Member(member.statement, views))
    return result


def _is_safe_after(writer: Member, other: Member) -> bool:
    """Whether ``other`` touches what ``writer`` writes only within the same iteration."""
    written = writer.views[writer.statement.target]
    touched = [(view, op) for view, _, op in other.statement.value.leaves]
    for key, op in (*touched, (other.statement.target, other.statement.combine or "load")):
        if key.buffer is not written.buffer:
            continue
        if op != "load" or writer.statement.combine:
            return False
        view = other.views[key]
        if view != written:
            (low, high), (start, stop) = view.span(), written.span()
            if low <= stop and start <= high:
                return False
    return True


def _move_before(group: Group, needs: set[Group]) -> bool:
    """Reschedule what ``needs`` depends on to run before ``group``, if none of it depends on the group."""
    late = [need for need in needs if need.time >= group.time and need is not group]
    for item in late:
        if group in item.needs or len(late) > _MAX_MOVED or item.can_fail:
            return False
        late += [need for need in item.needs if need.time >= group.time and need not in late]
    for item in sorted(late, key=lambda item: item.time):
        earliest = max([group.time - 0.5, *(need.time for need in item.needs)])
        time = earliest + (group.time - earliest) / 8
        if not earliest < time < group.time:
            return False
        item.time = time
    return True


def _merge(group: Group, new: Group) -> bool:
    """Add the one statement of ``new`` to ``group``, if that keeps the program's meaning."""
    if (
        group.cost + new.cost > _MAX_COST
        or sum(len(m.views) for m in group.members + new.members) > _MAX_VIEWS
    ):
        return False
    shape, members, added = group.shape, group.members, new.members
    if new.shape != shape:
        if moved := _reshaped(added, shape):
            added = moved
        elif moved := _reshaped(members, new.shape):
            shape, members = new.shape, moved
        else:
            return False
        others = (view for member in members for view in member.views.values())
        if prod(shape) >= _CACHED_SIZE and set(added[0].views.values()).isdisjoint(others):
            return False  # They would go through an array in different orders, which no tiling can serve.
    if not all(_is_safe_after(m, added[0]) and _is_safe_after(added[0], m) for m in members):
        return False
    if not _move_before(group, new.needs):
        return False
    group.shape, group.members, group.cost = shape, members + added, group.cost + new.cost
    group.needs |= new.needs - {group}
    return True


def _join(new: Group, siblings: list[Group]) -> Group | None:
    """Merge into a loop of the same size that produces an operand, or that reads the same memory."""
    size = prod(new.shape)
    candidates = sorted(new.needs, key=lambda group: -group.time)[:3]
    for group in candidates + (siblings if size >= _SIBLINGS_FROM_SIZE else []):
        if group.is_open and prod(group.shape) == size and _merge(group, new):
            return group
    return None


def fuse(steps: list[Step]) -> list[Group]:
    """Group the steps, in an order that respects every read and write. The list is left with the live ones."""
    steps[:] = merge_additions(_live(steps))
    groups: list[Group] = []
    writer: dict[Buffer, Group] = {}
    readers: defaultdict[Buffer, list[Group]] = defaultdict(list)
    for time, step in enumerate(steps):
        reads, writes = [view.buffer for view in step.reads], [view.buffer for view in step.writes]
        new = alone(step, time) if isinstance(step, Statement) else Group(time, step)
        new.needs = {writer[buffer] for buffer in reads + writes if buffer in writer}
        for buffer in writes:
            new.needs.update(readers.pop(buffer, ()))
        siblings = [group for buffer in reads if buffer.size > 1 for group in readers[buffer][:-3:-1]]
        group = (new.is_open and _join(new, siblings)) or new
        if group is new:
            groups.append(new)
        for buffer in reads:
            if readers[buffer][-1:] != [group]:
                readers[buffer].append(group)
        writer.update(dict.fromkeys(writes, group))
    return sorted(groups, key=lambda group: group.time)
