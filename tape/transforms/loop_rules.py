"""The derivative and the ``vmap`` rule of ``scan``, which replay the step's ops inside another scan.

What the Python loop discards must not poison its derivative here either. So a gradient that is absent stays
absent, and one that has a mask takes it along, as a second array.
"""

from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Any

import numpy as np

from tape import ops
from tape.creation import like
from tape.dispatch import Op
from tape.gradients.partials import Masked, dense, expand, zeros
from tape.gradients.rules import define_joint
from tape.ops.formulas import part
from tape.recording import batching_rules
from tape.recording.batching import BatchLevel
from tape.recording.private_tape import PrivateTape
from tape.recording.sums import add
from tape.tensors import Array, Tensor, is_inexact, wrap
from tape.transforms.loop_bodies import Body, Step, StepRecorder, own_if_plain, row, scan_op

_MOST_APART = 3
"""How many steps are reversed one by one, while the forms of the carries' gradients settle."""


def _scan_of(
    step: Step, carry: Sequence[Array], xs: Sequence[Array], length: int, reverse: bool, sums: int
) -> list[Tensor]:
    """A scan of a step that is known to do the same every time."""
    recorder = StepRecorder(carry, row(xs, length - 1 if reverse else 0))
    recorder.run(step)
    return recorder.repeat(xs, length, reverse, sums)


class _Form(Enum):
    ABSENT = 0
    PLAIN = 1
    MASKED = 2


def _forms(gradients: Sequence[Any]) -> list[_Form]:
    return [
        _Form.ABSENT if g is None else _Form.MASKED if type(g) is Masked else _Form.PLAIN for g in gradients
    ]


def _packed(gradients: Sequence[Any], forms: Sequence[_Form], models: Sequence[Array]) -> list[Array]:
    """Gradients of arrays like ``models``, each as the arrays of the given form."""
    arrays = []
    for gradient, form, x in zip(gradients, forms, models):
        if form is not _Form.ABSENT:
            arrays.append(zeros(x.shape, x.dtype) if gradient is None else dense(gradient, x.shape))
        if form is _Form.MASKED:
            mask = gradient.mask if type(gradient) is Masked else np.bool_(gradient is not None)
            arrays.append(expand(mask, x.shape))
    return arrays


def _unpacked(arrays: Iterator[Array], forms: Sequence[_Form]) -> list[Any]:
    def take(form: _Form) -> Any:
        return Masked(next(arrays), next(arrays)) if form is _Form.MASKED else next(arrays)

    return [None if form is _Form.ABSENT else take(form) for form in forms]


def _added(totals: Sequence[Any], terms: Sequence[Any]) -> list[Any]:
    return [b if a is None else a if b is None else add(a, b) for a, b in zip(totals, terms)]


class _Reversal:
    """A scan in the other direction, which carries the gradients of the carries and sums the shared ones."""

    def __init__(
        self, g: Any, operands: list[Tensor], out: Any, needed: list[bool], exposed: list[bool], body: Body,
        carries: int, sliced: int,
    ) -> None:  # fmt: skip
        self.body, self.operands, self.model = body, operands, out[0]
        self.carries, self.shared = carries, carries + sliced
        self.flowing = [p for p in range(carries) if is_inexact(operands[p].dtype)]
        self.summed = [p for p in range(self.shared, len(operands)) if needed[p]]
        self.rows = [p for p in range(carries, self.shared) if needed[p]]
        self.exposed = [True] * len(self.flowing) + [exposed[p] for p in (*self.summed, *self.rows)]
        self.result_forms = _forms(g[carries:])
        self.streams = [
            *out[len(out) - body.remembered :],
            *operands[carries : self.shared],
            *_packed(g[carries:], self.result_forms, out[carries:]),
        ]
        self.carry = [g[p] for p in self.flowing]
        self.totals: list[Any] = [None] * len(self.summed)
        self.blocks: list[tuple[int, list[Any]]] = []  # a number of steps, and the gradients of their rows

    def _own(self, arrays: Sequence[Array]) -> list[Tensor]:
        return [ops.identity(own_if_plain(like(x, self.model))) for x in arrays]

    def _at(self, places: Sequence[int]) -> list[Tensor]:
        return [self.operands[p] for p in places]

    def _step(self, carry: Sequence[Array], forms: Sequence[_Form], rows: Sequence[Array]) -> list[list[Any]]:
        """One step's gradients: of the carries that came in, of what all steps share, and of its rows."""
        remembered, seeded = self.body.remembered, self.body.remembered + self.shared - self.carries
        forgotten = [zeros(x.shape, x.dtype) for x in self.operands[remembered : self.carries]]
        inputs = self._own(
            [*rows[:remembered], *forgotten, *rows[remembered:seeded], *self.operands[self.shared :]]
        )
        with PrivateTape([inputs[p] for p in (*self.flowing, *self.summed, *self.rows)]) as recording:
            outputs = self.body.replay(inputs)
        given = _unpacked(iter(self._own([*carry, *rows[seeded:]])), [*forms, *self.result_forms])
        seeds = [
            (node, seed)
            for y, seed in zip([*(outputs[p] for p in self.flowing), *outputs[self.carries :]], given)
            if seed is not None and isinstance(y, Tensor) and (node := recording.target_node(y))
        ]
        found = iter(recording.request.with_masks(seeds, self.exposed))
        return [[next(found) for _ in group] for group in (self.flowing, self.summed, self.rows)]

    def run(self, length: int, reverse: bool) -> dict[int, Any]:
        for done, position in enumerate(range(length)[:: 1 if reverse else -1]):
            forms = _forms(self.carry) if done < _MOST_APART else [_Form.MASKED] * len(self.carry)
            start, rows = _packed(self.carry, forms, self._at(self.flowing)), row(self.streams, position)
            carry, terms, by_row = self._step(start, forms, rows)
            if done == _MOST_APART or _forms(carry) == forms:
                bounds = (done, None) if reverse else (length - done,)
                rest = [part(x, 0, *bounds) for x in self.streams] if done else self.streams
                self._repeat(rest, length - done, not reverse, forms, _forms(terms), _forms(by_row))
                break
            self.carry, self.totals = carry, _added(self.totals, terms)
            arrays = _packed(by_row, _forms(by_row), row(self._at(self.rows), position))
            self.blocks.append((1, _unpacked((x[None] for x in arrays), _forms(by_row))))
        joined = [self._joined(place, reverse) for place in range(len(self.rows))]
        return dict(zip((*self.flowing, *self.summed, *self.rows), (*self.carry, *self.totals, *joined)))

    def _repeat(
        self, streams: list[Array], length: int, reverse: bool, forms: list[_Form], sum_forms: list[_Form],
        row_forms: list[_Form],
    ) -> None:  # fmt: skip
        """Reverse all the remaining steps, which take and give gradients of these forms."""
        flowing, summed, rows = self._at(self.flowing), self._at(self.summed), row(self._at(self.rows), 0)
        start, nothing = _packed(self.carry, forms, flowing), _packed([None] * len(summed), sum_forms, summed)
        if not (start or nothing or any(form is not _Form.ABSENT for form in row_forms)):
            self.blocks.append((length, [None] * len(rows)))
            return

        def step(state: list[Array], given: list[Array]) -> tuple[list[Array], list[Array]]:
            carry, terms, by_row = self._step(state[: len(start)], forms, given)
            # Adding masks unites them. No total is selected by its mask, which a derivative would then need.
            totals = map(np.add, state[len(start) :], _packed(terms, sum_forms, summed))
            return [*_packed(carry, forms, flowing), *totals], _packed(by_row, row_forms, rows)

        state = [like(x, self.model) for x in (*start, *nothing)]
        results = iter(_scan_of(step, state, streams, length, reverse, len(nothing)))
        self.carry = _unpacked(results, forms)
        self.totals = _added(self.totals, _unpacked(results, sum_forms))
        self.blocks.append((length, _unpacked(results, row_forms)))

    def _joined(self, place: int, reverse: bool) -> Any:
        """The gradient of one sliced operand."""
        counts, blocks = zip(
            *[(count, found[place]) for count, found in self.blocks[:: 1 if reverse else -1]]
        )
        forms = set(_forms(blocks))
        if len(blocks) == 1 or forms == {_Form.ABSENT}:
            return blocks[0]
        is_masked = forms != {_Form.PLAIN} and self.exposed[place - len(self.rows)]
        form, x = [_Form.MASKED if is_masked else _Form.PLAIN], self.operands[self.rows[place]]
        packed = [
            _packed([block], form, [zeros((n, *x.shape[1:]), x.dtype)]) for n, block in zip(counts, blocks)
        ]
        return _unpacked((ops.concatenate(*column, axis=0) for column in zip(*packed)), form)[0]


def _backward(
    g: Any, operands: list[Array], out: Any, needed: list[bool], exposed: list[bool], body: Body, carries: int,
    sliced: int, length: int, reverse: bool,
) -> list[Any]:  # fmt: skip
    g, out = (x if isinstance(x, tuple) else (x,) for x in (g, out))
    operands = [x if isinstance(x, Tensor) else wrap(x) for x in operands]
    found = _Reversal(g, operands, out, needed, exposed, body, carries, sliced).run(length, reverse)
    return [found.get(position) for position in range(len(operands))]


def _swapped(x: Array) -> Array:
    return ops.transpose(x, axes=(1, 0, *range(2, x.ndim)))


def _batched(op: Op, inputs: list[Array], batched: Sequence[bool], attrs: dict[str, Any], size: int) -> Any:
    """A scan of the whole batch at once, in which every carry has the batch axis."""
    body, carries = attrs["body"], attrs["carries"]
    shared = carries + attrs["sliced"]

    def step(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
        with BatchLevel(size).entered() as level:
            operands = zip((*carry, *row, *inputs[shared:]), (*[True] * carries, *batched[carries:]))
            outputs = body.replay([level.batch(x) if inside else x for x, inside in operands])
        wholes = [level.unbatch(y) for y in outputs]
        return wholes[:carries], wholes[carries:]

    pairs = list(zip(inputs, batched))
    start = [x if inside else ops.broadcast_to(x, shape=(size, *x.shape)) for x, inside in pairs[:carries]]
    xs = [_swapped(x) if inside else x for x, inside in pairs[carries:shared]]
    results = _scan_of(step, start, xs, attrs["length"], attrs["reverse"], 0)
    outputs = (*results[:carries], *map(_swapped, results[carries:]))
    return outputs[0] if len(outputs) == 1 else outputs


define_joint(scan_op, _backward)
batching_rules.RULES["scan"] = _batched
