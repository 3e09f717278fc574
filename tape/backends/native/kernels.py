"""Turn each fused group into a call of a loop nest, described without reference to any buffer."""

from collections import Counter
from typing import Any

from tape.backends.native.emit.loops import Loops
from tape.backends.native.fusion import Group, Member, alone
from tape.backends.native.matrices import product_calls, split_depth, transposing_call
from tape.backends.native.nests import Body, Op, Store, arrange
from tape.backends.native.steps import Call, Expr, Product, Statement, load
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


def _describe(group: Group, users: Counter[Buffer]) -> tuple[Body, list[View], list[View]]:
    """A group's body, with the views that it reads and writes. What it alone uses stays in registers."""
    numbering = _Numbering()
    stores: dict[View, Store] = {}
    for member in group.members:
        statement = member.statement
        target, value = member.views[statement.target], numbering.number(statement.value, member)
        scatter = numbering.number(statement.scatter, member) if statement.scatter else None
        numbering.written[target] = value
        if users[target.buffer] != 1 or target.buffer.slot is not None:
            stores[target] = Store(
                value, statement.combine, statement.running is not None, scatter, statement.is_apart
            )
    reads, writes = list(numbering.reads), list(stores)
    strides = tuple([view.strides for view in reads + writes])
    return Body(group.shape, strides, tuple(numbering.ops), tuple(stores.values())), reads, writes


def _overwritable(body: Body, reads: list[View], writes: list[View]) -> list[tuple[Buffer, Buffer]]:
    """Pairs of a whole result and a whole operand that is read only at the element being written."""
    counts = Counter([view.buffer for view in reads + writes])
    loaded = [reads[op.detail] for op in body.ops if op.name == "load"]
    return [
        (target.buffer, view.buffer)
        for target, store in zip(writes, body.stores)
        if not store.combine and store.scatter is None
        for view in loaded
        if view[1:] == target[1:]
        and counts[view.buffer] == counts[target.buffer] == 1
        and view.size == view.buffer.size == target.buffer.size
        and view.buffer.nbytes == target.buffer.nbytes
        and all(op.name != "gather" or reads[op.detail] != view for op in body.ops)
    ]


def _loop_calls(group: Group, users: Counter[Buffer], copies: dict[Any, View], may_split: bool) -> list[Call]:
    body, reads, writes = _describe(group, users)
    if not writes:
        return []
    is_copy = [op.name for op in body.ops] == ["load"] and len(writes) == 1 and not body.stores[0].combine
    if is_copy and (call := transposing_call(reads[0], writes[0], may_split)):
        return [call]
    nest = arrange(body, may_split)
    before, after = [], []
    for index, strides, size in nest.repacked:
        view = reads[index]
        own = view._replace(shape=tuple(n if s else 1 for n, s in zip(view.shape, view.strides)))
        key = (view.buffer, view.offset, *sorted((n, s, t) for n, s, t in zip(*own[1:3], strides) if s))
        if view.buffer.version or key not in copies:
            copies[key] = View(Buffer(view.buffer.dtype, size), own.shape, strides)
            before += _loop_calls(alone(Statement(copies[key], load(own))), Counter(), copies, may_split)
        reads[index] = View(copies[key].buffer, view.shape, strides)
    for index, strides, size in nest.partial:
        view = writes[index]
        writes[index] = View(Buffer(view.buffer.dtype, size * nest.tasks), view.shape, strides)
        shape = (nest.tasks, *(n if s else 1 for n, s in zip(view.shape, view.strides)))
        parts = load(View(writes[index].buffer, shape, (size, *strides)))
        total = View(view.buffer, shape, (0, *view.strides), view.offset)
        after += _loop_calls(
            alone(Statement(total, parts, body.stores[index].combine)), Counter(), copies, may_split
        )
    pairs = _overwritable(body, reads, writes) if nest.work > 100 else []
    return [*before, Call(Loops(nest), reads, writes, nest.work, nest.tasks, may_overwrite=pairs), *after]


def count_users(groups: list[Group]) -> Counter[Buffer]:
    """How many groups touch each buffer."""
    return Counter([buffer for group in groups for buffer in {view.buffer for view in group.views()}])


def make_calls(
    groups: list[Group], users: Counter[Buffer], copies: dict[Any, View], may_split: bool = True
) -> list[Call]:
    """The calls that run the groups. ``copies`` remembers the operands that have been repacked."""
    calls = []
    for group in groups:
        if isinstance(group.step, Product):
            for step in split_depth(group.step):
                if isinstance(step, Product):
                    calls += product_calls(step, may_split)
                else:
                    calls += _loop_calls(alone(step), Counter(), copies, may_split)
        else:
            calls += [group.step] if group.step else _loop_calls(group, users, copies, may_split)
    return calls
