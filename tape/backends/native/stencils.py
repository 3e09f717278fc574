"""Add overlapping slices to a large array in one pass, as the gradient of a stencil asks for.

The part that all the slices cover takes the sum of their terms. What is left of each is a few thin slabs.
"""

from collections.abc import Iterator
from functools import reduce
from math import prod

from tape.backends.native.steps import Expr, Statement, Step, apply, load
from tape.backends.native.views import Buffer, View

_FROM_BYTES = 1 << 16  # Slabs are more code to compile, and a pass over a smaller array is cheap.
_MAX_TERMS = 8

Box = list[range]


def merge_additions(steps: list[Step]) -> list[Step]:
    """The steps, with each run of such additions replaced at the place of its last."""
    runs: list[list[Statement]] = []
    latest: dict[Buffer, list[Statement]] = {}
    for step in steps:
        is_addition = isinstance(step, Statement) and _is_addition(step)
        run = latest.get(step.writes[0].buffer, []) if is_addition else []
        for view in (*step.reads, *step.writes) if latest else ():
            latest.pop(view.buffer, None)
        if is_addition:
            assert isinstance(step, Statement)
            if not (0 < len(run) < _MAX_TERMS and _shared([*run, step])):
                runs.append(run := [])
            run.append(step)
            latest[step.target.buffer] = run
    replaced: dict[Step, list[Statement]] = {}
    for run in runs:
        if shared := len(run) > 1 and _shared(run):
            replaced.update((step, []) for step in run)
            replaced[run[-1]] += _merged(run, shared)
    return [new for step in steps for new in replaced.get(step, (step,))] if replaced else steps


def _is_addition(step: Statement) -> bool:
    """Whether it is ``target += term``, with a term that is the same wherever in the program it is computed."""
    target, value = step.target, step.value
    if target.buffer.nbytes < _FROM_BYTES or value.op != "add" or step.combine or step.scatter:
        return False
    old, term = value.args
    is_apart = all(view.buffer is not target.buffer for view in term.views)
    is_forward = min(target.strides, default=0) > 0
    return old.op == "load" and old.view == target and is_forward and is_apart and term.is_current


def _box(view: View) -> tuple[Box, int]:
    """Where a view lies on the grid of its strides, and the grid's own offset."""
    starts, rest = {}, view.offset
    for axis in sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis]):
        starts[axis], rest = divmod(rest, view.strides[axis])
    return [range(starts[axis], starts[axis] + extent) for axis, extent in enumerate(view.shape)], rest


def _shared(run: list[Statement]) -> Box | None:
    """The part that all the targets cover, if that is most of each."""
    boxes, offsets = zip(*(_box(step.target) for step in run))
    if len({(step.target.strides, offset) for step, offset in zip(run, offsets)}) > 1:
        return None
    shared = [range(max(r.start for r in spans), min(r.stop for r in spans)) for spans in zip(*boxes)]
    size = prod(map(len, shared))
    is_worth_it = size * run[0].target.buffer.dtype.itemsize >= _FROM_BYTES
    return shared if is_worth_it and all(4 * size > 3 * step.target.size for step in run) else None


def _within(step: Statement, part: Box) -> tuple[View, Expr]:
    """The target and the term of an addition, for a part of its box."""
    box, _ = _box(step.target)

    def narrowed(view: View) -> View:
        for axis, (whole, span) in enumerate(zip(box, part)):
            view = view.narrow(axis, span.start - whole.start, len(span))
        return view

    term = step.value.args[1].through(narrowed)
    assert term
    return narrowed(step.target), term


def _merged(run: list[Statement], shared: Box) -> Iterator[Statement]:
    parts = [_within(step, shared) for step in run]
    yield _adding(parts[0][0], *(term for _, term in parts))
    for step in run:
        box, _ = _box(step.target)
        for axis, (whole, inner) in enumerate(zip(box, shared)):
            for span in filter(None, (range(whole.start, inner.start), range(inner.stop, whole.stop))):
                yield _adding(*_within(step, [*shared[:axis], span, *box[axis + 1 :]]))


def _adding(target: View, *terms: Expr) -> Statement:
    return Statement(target, reduce(lambda total, term: apply("add", total, term), terms, load(target)))
