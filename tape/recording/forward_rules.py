"""The tangent of an op's output, derived from its family and its backward rule."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tape import ops, registry
from tape.dispatch import Family, Op, apply, overwrite
from tape.errors import NoGradientError
from tape.gradients.partials import Masked, both, cast, dense, expand, select, zeros
from tape.gradients.rules import OUTPUT
from tape.recording import sums
from tape.recording.operations import Operation, call_rule, private, rule_name, rule_of
from tape.recording.plans import Plan
from tape.recording.sums import opened
from tape.recording.transposition import Transposed
from tape.tensors import Array, Tensor, is_inexact, snapshot

Attrs = dict[str, Any]


def push_forward(
    plan: Plan, inputs: Sequence[Any], attrs: Attrs, output: Any, tangents: list[Any]
) -> list[Any]:
    """The tangent of each output. ``None`` is zero, and an exception stands for one that does not exist.

    Like a gradient in the backward pass, a tangent may be ``Masked``, and need only broadcast to its shape.
    """
    family = plan.op.family
    if plan.users or family is Family.GENERAL or isinstance(output, tuple):
        return _by_transposition(
            plan, inputs, attrs, output if isinstance(output, tuple) else (output,), tangents
        )
    if family is Family.ELEMENTWISE or family is Family.REDUCTION:
        value, mask = _by_formulas(plan, inputs, attrs, output, tangents)
    elif family is Family.BILINEAR:
        value, mask = _bilinear(plan.op, inputs, attrs, tangents), None
    else:
        value, mask = _linear(plan.op, inputs, attrs, output, tangents)
    if value is None:
        return [None]
    value = cast(value, output.dtype)
    return [value if mask is None else Masked(value, mask)]


def _by_formulas(plan: Plan, inputs: Sequence[Any], attrs: Attrs, output: Tensor, tangents: list[Any]) -> Any:
    """An elementwise op's Jacobian is diagonal, so its backward formulas are also its forward ones."""
    saved = [output if position == OUTPUT else inputs[position] for position in plan.kept]
    total = None
    for position, formula in plan.steps:
        value, mask = opened(tangents[position])
        part, own = opened(formula(value, saved, attrs, inputs[position].shape))
        if part is not None:
            mask = both(mask, own)
            part = part if mask is None else Masked(part, mask)
            total = part if total is None else sums.add(total, part)
    value, mask = opened(total)
    if plan.elementwise or value is None:
        return value, mask
    shape = inputs[0].shape
    value = ops.sum(expand(select(value, mask), shape), **attrs)
    return value, mask if mask is None else ops.any(expand(mask, shape), **attrs)


def _bilinear(op: Op, inputs: Sequence[Any], attrs: Attrs, tangents: list[Any]) -> Array:
    (x, y), (dx, dy) = inputs, tangents
    left = dx if dx is None else apply(op, (dense(dx, x.shape), y), attrs)
    right = dy if dy is None else apply(op, (x, dense(dy, y.shape)), attrs)
    return right if left is None else left if right is None else left + right


def _linear(op: Op, inputs: Sequence[Any], attrs: Attrs, output: Tensor, tangents: list[Any]) -> Any:
    """Apply the op to the tangents; and if it only moves elements, to their masks as well."""
    formulas: Any = registry.built_in[op.op_type]
    values, masks, masked = list(inputs), list(inputs), False
    for position, x in enumerate(inputs):
        if formulas.formula(position):
            shape, (value, mask) = getattr(x, "shape", ()), opened(tangents[position])
            masked = masked or value is None or mask is not None
            if value is not None and (op.family is not Family.MOVE or op.op_type == "add_at"):
                value = select(value, mask)
            values[position] = zeros(shape, output.dtype) if value is None else expand(value, shape)
            masks[position] = expand(np.bool_(value is not None) if mask is None else mask, shape)

    def run(operands: list[Any]) -> Array:
        if op.destroys:  # the input's old value is gone, so its tangent can be written in place too
            return overwrite(getattr(ops, op.op_type), *operands, **attrs)
        return apply(op, operands, attrs)

    return run(values), run(masks) if masked and op.family is Family.MOVE else None


def _by_transposition(
    plan: Plan, inputs: Sequence[Any], attrs: Attrs, outputs: Sequence[Tensor], tangents: list[Any]
) -> list[Any]:
    op_type = plan.op.op_type
    operands = private(inputs, outputs[0])
    operation = Operation(op_type, plan.unneeded, dict(attrs), operands, tuple(map(snapshot, outputs)))
    keeps_masks = plan.op.keeps_masks and not plan.users
    seeds = [t if t is None or keeps_masks else dense(t, x.shape) for t, x in zip(tangents, inputs)]

    def attempt(places: list[int]) -> dict[int, Any]:
        def backward(stand_ins: list[Tensor]) -> list[Array]:
            given = dict(zip(places, stand_ins))
            return call_rule(rule, operation, [given.get(place) for place in range(len(outputs))])

        try:
            rule = rule_of(plan, {}) if plan.users else registry.built_in[op_type]
            blame = rule_name(rule, operation) if plan.users else None
            transposed = Transposed(backward, [outputs[p] for p in places], blame)
            return dict(zip(places, transposed.push_forward(seeds, keeps_masks)))
        except NoGradientError as error:
            if plan.users or len(places) == 1:
                return dict.fromkeys(places, error)
            # Some outputs may have a derivative all the same, as an SVD's singular values do.
            return {place: attempt([place])[place] for place in places}

    found = attempt([place for place, y in enumerate(outputs) if is_inexact(y.dtype)])
    return [found.get(place) for place in range(len(outputs))]
