"""Running a backward pass once on stand-ins for its saved values, for a translator to watch."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tape import ops
from tape.context import Exit, Recorder, local
from tape.gradients.partials import Scattered, dense
from tape.gradients.rules import OUTPUT
from tape.graph import inverse
from tape.recording.backward import BackwardPass, Seeds
from tape.recording.sums import Pieces
from tape.recording.trace import Handles, Trace
from tape.tensors import Array, Tensor, wrap

Run = Callable[[list[Any]], Sequence[Any] | None]


def memory_order(array: Any) -> tuple[int, ...]:
    """The transposition, if any, that puts an array in C order. Native code takes that without a copy."""
    order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return order if not array.flags.c_contiguous and array.transpose(order).flags.c_contiguous else ()


class Translator(Recorder):
    """Turns the ops that it sees into a function of arrays."""

    consumes = False  # the function empties the list that it is given, and never returns None
    has_branched = False

    def exiting(self, tensor: Tensor, how: Exit) -> None:
        self.has_branched |= how is not Exit.RESULT

    def add_input(self, tensor: Tensor) -> Tensor:
        """Make ``tensor`` the function's next input, and return it."""
        raise NotImplementedError

    def add_array(self, array: Any, order: tuple[int, ...]) -> Tensor:
        """A tensor for the next input. With an ``order``, the function takes the array transposed by it."""
        if not order:
            return self.add_input(wrap(array))
        in_order = self.add_input(wrap(array.transpose(order)))
        return ops.transpose(in_order, axes=inverse(order))  # type: ignore[no-any-return]

    def finish(self, outputs: Sequence[Array]) -> Run | None:
        """The function, unless the translation is no use."""
        raise NotImplementedError


@dataclass(slots=True)
class Replay:
    """A backward pass as a function of a trace's saved values and its seeds."""

    gather: Callable[..., list[Any] | None]
    run: Run
    consumes: bool
    sources: list[int]  # the first outputs are their gradients
    sparse: dict[int, Pieces]  # the others fill these, which have slices in place of arrays

    def __call__(self, saved: list[Any], seeds: Sequence[Any]) -> dict[int, Any] | None:
        inputs = self.gather(saved, seeds)
        if inputs is None:
            return None
        if self.consumes:
            saved.clear()
        outputs = self.run(inputs)
        if outputs is None:
            return None
        found = dict(zip(self.sources, outputs))
        for node, form in self.sparse.items():
            pieces = [Scattered(outputs[p.value], p.index, outputs[p.arrays]) for p in form.pieces]  # type: ignore[call-overload]
            found[node] = Pieces(pieces, form.shape, form.dtype, False)
        return found


def rehearse(translator: Translator, trace: Trace, sources: Collection[int], seeds: Seeds) -> Replay | None:
    """The pass as ``translator`` renders it. There is none if it has a user's rule, which may do anything."""
    if any(plan is not None and plan.users for plan, *_ in trace.entries):
        return None
    inputs = _Inputs(translator)
    with local.context.only((translator,)), np.errstate(all="ignore"):
        shadow = inputs.shadow(trace)
        seeds = [(node, inputs.given(seed, f"seeds[{i}]", True)) for i, (node, seed) in enumerate(seeds)]
        found = BackwardPass(shadow, sources, consume=False).run(seeds)
        sparse = {node: x for node, x in found.items() if isinstance(x, Pieces) and x.is_sparse()}
        whole = [node for node in found if node not in sparse]
        outputs = [dense(found[node], trace.entries[node][2]) for node in whole]
    for piece in (piece for pieces in sparse.values() for piece in pieces.pieces):
        start = len(outputs)
        outputs += [piece.value, *piece.arrays]
        piece.value, piece.arrays = start, slice(start + 1, len(outputs))  # type: ignore[assignment]
    run = None if translator.has_branched else translator.finish(outputs)
    return run and Replay(inputs.gatherer(), run, translator.consumes, whole, sparse)


class _Inputs:
    """The arrays that a pass reads, and the checks on whatever the entries do not pin down about them."""

    def __init__(self, translator: Translator) -> None:
        self.translator = translator
        self.places: list[str] = []
        self.checks: list[str] = []
        self.expected: list[Any] = []

    def require(self, expression: str, value: Any) -> None:
        self.checks.append(f"{expression} == expected[{len(self.expected)}]")
        self.expected.append(value)

    def given(self, value: Any, place: str, check: bool) -> Any:
        if isinstance(value, tuple):
            return tuple(self.given(x, f"{place}[{i}]", check) for i, x in enumerate(value))
        if check:
            self.require(f"type({place})", type(value))
        if not isinstance(value, np.ndarray | np.generic):  # a rule may branch on a Python scalar
            self.require(place, value)
            return value
        if check:
            self.require(f"{place}.shape", value.shape)
            self.require(f"{place}.dtype", value.dtype)
        order = memory_order(value)
        self.places.append(f"{place}.transpose({order})" if order else place)
        return self.translator.add_array(value, order)

    def shadow(self, trace: Trace) -> Trace:
        """``trace`` with an input in place of each saved array."""
        shadow, tracked = Trace(), {}
        shadow.entries, shadow.leaves, shadow.saved = trace.entries, trace.leaves, [None] * len(trace.saved)
        for node, ((plan, parents, shape, *_), saved) in enumerate(zip(trace.entries, trace.saved)):
            if saved is None:
                continue
            values = Handles()
            for slot, position in enumerate(plan.kept):
                source = node if position == OUTPUT else parents[position]
                if not source or source not in tracked:
                    check = not source or isinstance(shape, list)
                    tracked[source] = self.given(saved[slot], f"saved[{node}][{slot}]", check)
                values.append(tracked[source])
            if plan.reads_shapes:
                self.require(f"saved[{node}][-1]", saved[-1])
                values.append(saved[-1])
            shadow.saved[node] = values
        return shadow

    def gatherer(self) -> Callable[..., list[Any] | None]:
        source = f"lambda saved, seeds: [{', '.join(self.places)}] if {' and '.join(self.checks)} else None"
        code = compile(source, f"{__file__} (gather)", "eval")
        return eval(code, {"__name__": __name__, "expected": self.expected})  # type: ignore[no-any-return]
