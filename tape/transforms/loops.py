"""``scan``: a loop that ``function`` compiles as a loop."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import nests, ops, views
from tape.compiler.recording import Recording
from tape.compiler.standins import Number, StandIn, is_plain, set_class
from tape.compiler.vigil import Vigil
from tape.context import local
from tape.creation import like
from tape.dispatch import as_operand
from tape.errors import TapeTypeError, TapeValueError
from tape.fingerprints import fingerprint
from tape.tensors import Array, Tensor, snapshot
from tape.transforms import loop_rules  # noqa: F401 - it defines the rules of the op
from tape.transforms.loop_bodies import StepRecorder, row

_TRIAL_STEPS = 5
"""Two steps in a row must agree within this many, or the loop is unrolled."""


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run ``carry, y = f(carry, x)`` for each row ``x`` of ``xs``. Returns the last carry and the stacked ``y``.

    It means what the Python loop means, so every transform applies, and ``f`` may close over tensors and
    variables. Inside ``function`` it becomes a loop in native code, whose compile time does not depend on
    its length.

    Args:
        f: The step. From the second step on, the carry keeps its shapes and dtypes.
        init: The first carry: an array, a number or a nest of them. It is not modified.
        xs: An array or a nest of arrays of one length, or ``None`` if ``length`` is given.
        length: The number of steps.
        reverse: Go from the last row to the first. Each ``y`` still lands in the row of its ``x``.

    >>> import numpy as np, tape
    >>> tape.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 1., 3.]))
    """
    loop = _Loop(f, init, xs, length, reverse)
    recording = next((r for r in local.context.recorders if isinstance(r, Recording)), None)
    if recording is not None and recording.obstacle is None and loop.length > _TRIAL_STEPS:
        loop.roll_up(recording)
    return loop.finish()


class _Loop:
    """A scan in progress."""

    def __init__(self, f: Callable[..., Any], init: Any, xs: Any, length: int | None, reverse: bool) -> None:
        self.f, self.reverse = f, bool(reverse)
        leaves, self.carry_structure = nests.flatten(init)
        self.carry = [x if _is_number(x) else _detached(x) for x in leaves]
        leaves, self.row_structure = nests.flatten(xs)
        self.xs = [*map(_detached, leaves)]
        self.length = _length(self.xs, length)
        self.positions = range(self.length)[:: -1 if reverse else 1]
        self.results: list[list[Array]] = []  # of the steps that have run one by one
        self.result_structure: Any = None
        self.stacks: list[Tensor] | None = None  # the results of all the later steps

    def step(self, carry: list[Array], rows: list[Array]) -> tuple[list[Array], list[Array]]:
        pair = self.f(self.carry_structure.unflatten(carry), self.row_structure.unflatten(rows))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TapeTypeError("The function given to scan must return a pair, (carry, y). y may be None.")
        after = nests.flatten_like(self.carry_structure, pair[0], "The carry that scan's function returns")
        after = [*map(_as_array, after)]
        for place, (old, new) in enumerate(zip(carry, after) if len(self.results) > 1 else ()):
            if old.shape != new.shape:
                name = nests.leaf_name("carry", self.carry_structure, place)
                raise TapeValueError(
                    f"scan's {name} changed shape from {old.shape} to {new.shape}. Keep it fixed."
                )
        if self.result_structure is None:
            self.result_structure = nests.flatten(pair[1])[1]
        results = nests.flatten_like(self.result_structure, pair[1], "Each y that scan's function returns")
        return after, [*map(_detached, results)]

    def advance(self) -> None:
        self.carry, results = self.step(self.carry, row(self.xs, self.positions[len(self.results)]))
        self.results.append(results)

    def roll_up(self, recording: Recording) -> None:
        """Run steps until two in a row agree, and then all from the first of those as one op."""
        if any(map(_is_number, self.carry)):
            self.advance()  # a Python number has no dtype until it has met an array
        previous: Any = None
        while len(self.results) < _TRIAL_STEPS:
            recorder = StepRecorder(self.carry, row(self.xs, self.positions[len(self.results)]))
            with Vigil(recording.reads, self.f) as vigil:
                self.carry, results = recorder.run(self.step)
            self.results.append(results)
            if not recorder.is_repeatable or recording.obstacle:
                return
            identities = [x._key for x in recorder.operands()[1]], [*recorder.written]
            outline = fingerprint(recorder.as_graph()), identities, [*map(is_plain, (*self.carry, *results))]
            if previous and previous[0] == outline and recorder.keeps_types() and previous[1].holds():
                self._repeat(previous[2])
                return
            previous = outline, vigil, recorder

    def _repeat(self, recorder: StepRecorder) -> None:
        done = len(self.results) - 2
        rest = slice(self.length - done) if self.reverse else slice(done, None)
        xs = [ops.getitem(x, index=(rest,)) for x in self.xs] if done else self.xs
        try:
            outputs = recorder.repeat(xs, self.length - done, self.reverse)
        except Exception:
            return  # a step takes another branch, or fails: the Python finds out which
        count, written = len(self.carry), [target for target, _ in recorder.written.values()]
        self.carry = [*map(_like_a_step, outputs, self.carry)]
        for target, value in zip(written, outputs[count:]):
            views.replace(target, _like_a_step(value, target))
        self.stacks = [*map(_like_a_step, outputs[count + len(written) :], self.results[-1])]
        del self.results[done:]

    def finish(self) -> tuple[Any, Any]:
        while self.stacks is None and len(self.results) < self.length:
            self.advance()
        if not self.length:  # one step on zeros tells the shapes of the results
            rows = [like(np.zeros(x.shape[1:], x.dtype), x) for x in self.xs]
            _, results = self.step([x if _is_number(x) else _detached(x) for x in self.carry], rows)
            self.stacks = [like(np.zeros((0, *y.shape), y.dtype), y) for y in results]
        order = slice(None, None, -1 if self.reverse else 1)
        stacks = [ops.stack(*column, axis=0) for column in zip(*self.results[order])]
        if self.stacks is not None:
            join = lambda *parts: ops.concatenate(*parts[order], axis=0)
            stacks = [*map(join, stacks, self.stacks)] if self.results else self.stacks
        carry = self.carry_structure.unflatten(map(_as_array, self.carry))
        return carry, self.result_structure.unflatten(stacks)


def _is_number(x: Any) -> bool:
    return type(x) in (bool, int, float, complex, Number)


def _as_array(x: Any) -> Array:
    if type(x) is Number:
        return ops.copy(x)
    return np.array(x)[()] if _is_number(x) else as_operand(x)


def _detached(x: Any) -> Array:
    """The value of ``x``, safe from writes to ``x`` and the other way round."""
    x = _as_array(x)
    return snapshot(x) if type(x) is Tensor and not is_plain(x) else ops.copy(x)


def _length(xs: Sequence[Array], length: int | None) -> int:
    if not all(x.shape for x in xs):
        raise TapeValueError(
            "Each array in scan's xs needs a first axis to loop over. A list is a nest here."
        )
    lengths = {x.shape[0] for x in xs} | (set() if length is None else {operator.index(length)})
    if len(lengths) != 1 or min(lengths) < 0:
        raise TapeValueError(
            f"scan needs one length, from the first axes of xs or from length=, but got {sorted(lengths)}."
        )
    return lengths.pop()


def _like_a_step(output: Array, model: Array) -> Array:
    """An output of the op, as the kind of value that a step gave."""
    output = like(output, model)
    if not output.shape and isinstance(output._data, np.ndarray | np.generic):
        is_array = isinstance(model._data if isinstance(model, Tensor) else model, np.ndarray)
        output._data = np.asarray(output._data) if is_array else np.asarray(output._data)[()]
    set_class(output, StandIn if is_plain(model) else Tensor)
    return output
