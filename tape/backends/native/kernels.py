"""Turn each fused group into a call of a loop nest, described without reference to any buffer."""

from collections import Counter
from typing import Any

from tape.backends.native.emit.loops import Loops
from tape.backends.native.fusion import Group, Member, alone
from tape.backends.native.matrices import transposing_call
from tape.backends.native.nests import Body, Op, Store, arrange
from tape.backends.native.steps import Call, Expr, Statement, load
from tape.backends.native.views import Buffer, View


class _Numbering:
    """The ops of one loop body in order, each distinct one once."""

    def __init__(self) -> None:
        self.ops: dict[Op, int] = {}
        self.reads: dict[View, int] = {}
        self.written: dict[View, int] = {}

    def number(self, expr: Expr, member: Member) -> int:
        detail: Any = expr.detail
        if expr.view:
            view = member.views[expr.view]
            if expr.op == "load" and view in self.written:
                return self.written[view]
            detail = self.reads.setdefault(view, len(self.reads))
        args = tuple([self.number(arg, member) for arg in expr.args])
        return self.ops.setdefault(Op(expr.op, expr.dtype, args, detail), len(self.ops))


def _describe(group: Group, private: set[Buffer]) -> tuple[Body, list[View], list[View]]:
    """A group's body, with the views that it reads and writes. ``private`` buffers stay in registers."""
    numbering = _Numbering()
    stores: dict[View, Store] = {}
    for member in group.members:
        statement = member.statement
        target, value = member.views[statement.target], numbering.number(statement.value, member)
        scatter = numbering.number(statement.scatter, member) if statement.scatter else None
        numbering.written[target] = value
        if target.buffer not in private:
            stores[target] = Store(value, statement.combine, statement.running is not None, scatter)
    reads, writes = list(numbering.reads), list(stores)
    strides = tuple([view.strides for view in reads + writes])
    return Body(group.shape, strides, tuple(numbering.ops), tuple(stores.values())), reads, writes


def _overwritable(body: Body, reads: list[View], writes: list[View]) -> list[tuple[Buffer, Buffer]]:
    """Pairs of a result and an operand that is read only at the element being written."""
    counts = Counter([view.buffer for view in reads + writes])
    loaded = [reads[op.detail] for op in body.ops if op.name == "load"]
    return [
        (target.buffer, view.buffer)
        for target, store in zip(writes, body.stores)
        if not store.combine and store.scatter is None
        for view in loaded
        if view[1:] == target[1:]
        and counts[view.buffer] == counts[target.buffer] == 1
        and (view.buffer.size, view.buffer.nbytes) == (target.buffer.size, target.buffer.nbytes)
        and all(op.name != "gather" or reads[op.detail] != view for op in body.ops)
    ]


def _calls(group: Group, private: set[Buffer], copies: dict[Any, View]) -> list[Call]:
    body, reads, writes = _describe(group, private)
    if not writes:
        return []
    is_copy = [op.name for op in body.ops] == ["load"] and len(writes) == 1 and not body.stores[0].combine
    if is_copy and (call := transposing_call(reads[0], writes[0])):
        return [call]
    nest = arrange(body)
    before, after = [], []
    for index, strides, size in nest.repacked:
        view = reads[index]
        own = view._replace(shape=tuple(n if s else 1 for n, s in zip(view.shape, view.strides)))
        key = (view.buffer, view.offset, *sorted((n, s, t) for n, s, t in zip(*own[1:3], strides) if s))
        if view.buffer.version or key not in copies:
            copies[key] = View(Buffer(view.buffer.dtype, size), own.shape, strides)
            before += _calls(alone(Statement(copies[key], load(own))), set(), copies)
        reads[index] = View(copies[key].buffer, view.shape, strides)
    for index, strides, size in nest.partial:
        view = writes[index]
        writes[index] = View(Buffer(view.buffer.dtype, size * nest.tasks), view.shape, strides)
        shape = (nest.tasks, *(n if s else 1 for n, s in zip(view.shape, view.strides)))
        parts = load(View(writes[index].buffer, shape, (size, *strides)))
        total = View(view.buffer, shape, (0, *view.strides), view.offset)
        after += _calls(alone(Statement(total, parts, body.stores[index].combine)), set(), copies)
    pairs = _overwritable(body, reads, writes) if nest.work > 100 else []
    return [*before, Call(Loops(nest), reads, writes, nest.work, nest.tasks, may_overwrite=pairs), *after]


def make_calls(groups: list[Group]) -> list[Call]:
    """The calls that run the groups."""
    users: Counter[Buffer] = Counter()
    for group in groups:
        if group.call:
            users.update([view.buffer for view in (*group.call.reads, *group.call.writes)])
        users.update({view.buffer for member in group.members for view in member.views})
    private = {buffer for buffer, count in users.items() if count == 1 and buffer.slot is None}
    copies: dict[Any, View] = {}
    return [call for g in groups for call in ([g.call] if g.call else _calls(g, private, copies))]
