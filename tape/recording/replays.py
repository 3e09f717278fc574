"""Backward passes that recur, as in a training loop, turned into straight-line Python.

The function that is written makes the same NumPy calls as the pass, without its bookkeeping, and
computes into large arrays that are no longer needed. It is used only if it gives the same bits, so
results do not depend on how many steps have gone before.
"""

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tape import ops
from tape.backends.heap import hold_heap
from tape.context import Exit, Recorder, local
from tape.dispatch import INFIX, PLAIN_TYPES, Op
from tape.gradients.partials import Scattered, dense
from tape.gradients.rules import OUTPUT
from tape.recording.backward import BackwardPass, Seeds
from tape.recording.sums import Pieces
from tape.recording.trace import Entry, Handles, Trace
from tape.tensors import Tensor, wrap

_SIGHTINGS = 3  # of a pass before it is written out, which costs as much as some twenty passes
_MOST_ENTRIES = 100_000  # in all the passes that are remembered
_LARGE = 16_384  # bytes; below this, reusing or freeing an array early gains nothing


@dataclass
class _Known:
    entries: list[Entry]
    largest: int  # the bytes of the largest value
    sightings: int = 1
    replay: Callable[..., Any] | None = None


_known: dict[Any, _Known] = {}


def reverse(trace: Trace, sources: Collection[int], seeds: Seeds) -> dict[int, Any] | None:
    """What a backward pass that consumes ``trace`` would find, or ``None`` if it has to be run."""
    entries = trace.entries
    values = []
    key: tuple[Any, ...] = (len(entries), entries[len(entries) // 2][0], entries[1][2], *sources, None)
    for node, seed in seeds:
        values.append(seed._data if isinstance(seed, Tensor) else seed)
        key += (node,)
    if len(entries) > _MOST_ENTRIES // 4 or not PLAIN_TYPES.issuperset(map(type, values)):
        return None
    known = _known.get(key)
    if known is None or not _same(known.entries, entries):
        if sum(other[0] for other in tuple(_known)) > _MOST_ENTRIES or len(_known) > 256:
            _known.clear()
        _known[key] = _Known(entries, trace.largest())
        return None
    hold_heap(known.largest)
    if known.replay is not None:
        return known.replay(trace.saved, *values)  # type: ignore[no-any-return]
    known.sightings += 1
    if known.sightings != _SIGHTINGS:
        return None
    expected = BackwardPass(trace, sources, consume=False).run(seeds)
    replay = _write(trace, sources, [(node, value) for (node, _), value in zip(seeds, values)])
    if replay is not None and _bits(replay(list(trace.saved), *values), trace) == _bits(expected, trace):
        known.replay = replay
    return expected


def _same(old: list[Entry], new: list[Entry]) -> bool:
    try:
        return old == new
    except ValueError:  # an attribute is an array
        return False


@np.errstate(all="ignore")
def _bits(found: dict[int, Any], trace: Trace) -> dict[int, Any]:
    def bits(x: Any, shape: Any) -> Any:
        if isinstance(x, Pieces) and x.is_sparse():
            return [bits(piece.value, piece.value.shape) for piece in x.pieces]
        return hash((dense(x, shape) + 0).tobytes())  # adding 0 drops the sign of a zero

    return {node: bits(x, trace.entries[node][2]) for node, x in found.items()}


def _write(trace: Trace, sources: Collection[int], seeds: Seeds) -> Callable[..., Any] | None:
    if any(plan is not None and plan.users for plan, *_ in trace.entries):
        return None
    writer = _Writer()
    shadow = writer.shadow(trace)
    inputs = [(node, writer.given(value, f"seed{i}", True)) for i, (node, value) in enumerate(seeds)]
    with local.context.only((writer,)), np.errstate(all="ignore"):
        found = BackwardPass(shadow, sources, consume=False).run(inputs)
        results = {node: writer.result(x, trace.entries[node][2]) for node, x in found.items()}
    return None if writer.branched else writer.function(len(seeds), results)


@dataclass
class _Step:
    op: Op
    arguments: list[str]
    attrs: str
    targets: list[str]


class _Writer(Recorder):
    """Watches one backward pass on tensors. Only names of its own making enter the text that it writes."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        self.layouts: dict[str, Any] = {}  # of the large arrays
        self.namespace: dict[str, Any] = {"__name__": __name__, "references": sys.getrefcount, "SOLE": _SOLE}
        self.loads: list[str] = []
        self.checks: list[str] = []
        self.steps: list[_Step] = []
        self.returned: set[str] = set()
        self.transposes: dict[Any, str] = {}
        self.branched = False

    def constant(self, value: Any) -> str:
        name = f"c{len(self.namespace)}"
        self.namespace[name] = (
            value.copy() if isinstance(value, np.ndarray) and value.flags.writeable else value
        )
        return name

    def name(self, x: Any) -> str:
        if isinstance(x, Tensor) and x._key in self.names:
            return self.names[x._key]
        return self.constant(getattr(x, "_data", x))

    def declare(self, tensor: Tensor) -> str:
        name = self.names.setdefault(tensor._key, f"v{len(self.names)}")
        if (data := tensor._data).nbytes >= _LARGE:
            self.layouts[name] = data.shape, data.strides, data.dtype
        return name

    def given(self, value: Any, place: str, check: bool) -> Any:
        """An input of the function. What the entries do not pin down about it is checked on each call."""
        if isinstance(value, tuple):
            return tuple(self.given(x, f"{place}[{i}]", check) for i, x in enumerate(value))
        if not isinstance(value, np.ndarray | np.generic):  # a rule may branch on a Python scalar
            self.checks.append(
                f"type({place}) is {self.constant(type(value))} and {place} == {self.constant(value)}"
            )
            return value
        name = self.declare(tensor := wrap(value))
        self.loads.append(f"{name} = {place}")
        if check:
            kind, shape, dtype = map(self.constant, (type(value), value.shape, value.dtype))
            self.checks.append(
                f"type({name}) is {kind} and {name}.shape == {shape} and {name}.dtype == {dtype}"
            )
        return tensor

    def shadow(self, trace: Trace) -> Trace:
        """``trace`` with an input of the function in place of each saved value."""
        shadow, tracked = Trace(), {}
        shadow.entries, shadow.leaves, shadow.saved = trace.entries, trace.leaves, [None] * len(trace.saved)
        for node, ((plan, parents, shape, *_), saved) in enumerate(zip(trace.entries, trace.saved)):
            if saved is None:
                continue
            values = []
            for slot, position in enumerate(plan.kept):
                source = node if position == OUTPUT else parents[position]
                if not source or source not in tracked:
                    check = not source or isinstance(shape, list)
                    tracked[source] = self.given(saved[slot], f"saved[{node}][{slot}]", check)
                values.append(tracked[source])
            shadow.saved[node] = Handles([*values, saved[-1]] if plan.reads_shapes else values)
            if plan.reads_shapes:
                self.checks.append(f"saved[{node}][-1] == {self.constant(saved[-1])}")
        return shadow

    def record(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any], output: Any) -> None:
        arguments = list(map(self.name, inputs))
        keywords = "".join(f", {name}={self.constant(value)}" for name, value in attrs.items())
        if op.eager in INFIX and output.shape:  # NumPy converts a Python scalar anew on each call
            converted = [np.array(x, output.dtype) if type(x) in (int, float) else x for x in inputs]
            arguments = list(map(self.name, converted))
        elif op is ops.transpose:  # as of a weight that every step of a loop uses
            signature = (arguments[0], attrs["axes"])
            if self.transposes.setdefault(signature, name := self.declare(output)) != name:
                self.names[output._key] = self.transposes[signature]
                return
        targets = [*map(self.declare, output), ""] if isinstance(output, tuple) else [self.declare(output)]
        self.steps.append(_Step(op, arguments, keywords, targets))

    def exiting(self, tensor: Tensor, how: Exit) -> None:
        self.branched = True

    def result(self, gradient: Any, shape: Any) -> str:
        def returned(x: Any) -> str:
            self.returned.add(name := self.name(x))
            return name

        if not (isinstance(gradient, Pieces) and gradient.is_sparse()):
            return returned(dense(gradient, shape))
        pieces = [
            f"{self.constant(Scattered)}({returned(p.value)}, {self.constant(p.index)}, "
            f"[{', '.join(map(returned, p.arrays))}])"
            for p in gradient.pieces
        ]
        spec = f"{self.constant(shape)}, {self.constant(gradient.dtype)}"
        return f"{self.constant(Pieces)}([{', '.join(pieces)}], {spec}, False)"

    def function(self, seeds: int, results: dict[int, str]) -> Callable[..., Any]:
        lines: list[str] = []
        live = set(self.returned)
        for step in reversed(self.steps):
            if not live.isdisjoint(step.targets):
                dying = [
                    name for name in dict.fromkeys(step.arguments) if name[0] == "v" and name not in live
                ]
                lines += [f"del {name}" for name in dying if name in self.layouts]
                lines.append(f"{', '.join(step.targets)} = {self.call(step, dying)}")
                live.update(step.arguments)
        body = [
            *self.loads,
            *(f"if not ({check}): return None" for check in self.checks),
            "saved.clear()",
            *reversed(lines),
            f"return {{{', '.join(f'{node}: {text}' for node, text in results.items())}}}",
        ]
        header = f"def replay(saved, {''.join(f'seed{i}, ' for i in range(seeds))}):"
        exec(compile("\n    ".join([header, *body]), __file__ + " (replay)", "exec"), self.namespace)
        return np.errstate(all="ignore")(self.namespace.pop("replay"))  # type: ignore[no-any-return]

    def call(self, step: _Step, dying: list[str]) -> str:
        op, arguments = step.op, ", ".join(step.arguments) + step.attrs
        first, layout = step.arguments[0], self.layouts.get(step.targets[0])
        if op.in_place or op.destroys:
            fresh = f"{self.constant(op.kernel)}({arguments})"
            in_place = f"{self.constant((op.in_place or op).eager)}({arguments})"
            return f"{in_place} if {_is_spare(first)} else {fresh}" if first in dying else fresh
        spare = [name for name in dying if layout and self.layouts.get(name) == layout]
        if spare and isinstance(op.kernel, np.ufunc) and not op.kernel.signature and op.kernel.nout == 1:
            out = "".join(f"{name} if {_is_spare(name)} else " for name in spare)
            return f"{self.constant(op.kernel)}({arguments}, out={out}None)"
        if op.eager in INFIX and not isinstance(self.namespace.get(first), complex):
            return f"{first} {INFIX[op.eager]} {step.arguments[1]}"
        return f"{self.constant(op.kernel if op.eager in INFIX else op.eager)}({arguments})"


def _is_spare(name: str) -> str:
    """The test that nothing but the local ``name`` can see an array."""
    return f"references({name}) == SOLE and {name}.base is None and {name}.flags.writeable"


def _sole_count() -> int:
    local_name = object()
    return sys.getrefcount(local_name)  # whether the argument counts depends on Python's version


_SOLE = _sole_count()
