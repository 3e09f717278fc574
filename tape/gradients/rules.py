"""Declaring the rules of built-in ops.

A rule is a formula whose parameters say what it reads; a tape keeps nothing else for it.

====================  ==============================================================================
``g``                 The upstream gradient; it always comes first. With several outputs it is a
                      tuple, with ``None`` for the unused ones. For an elementwise op or a reduction
                      it is any array that broadcasts against the input.
an input's name       That input: a tensor, an ndarray or a Python scalar.
``out``               The output, or the tuple of outputs.
``shape``             The shape of the input that the rule is for.
``shapes``            In a joint rule, the shapes of all inputs.
``needed``            In a joint rule, whether each input's gradient is wanted.
``exposed``           For an op that keeps masks, whether each input's gradient needs its mask.
any other name        The attribute of that name.
====================  ==============================================================================

A formula must work on ndarrays and on tensors, and must not modify what it is given. The backward
pass undoes broadcasting and casts. For complex values a formula is the plain transpose, ``g * f'(z)``
with no conjugate: the backward pass conjugates once at each end.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import ops, registry
from tape.backends.numpy_kernels import reduced_shape
from tape.dispatch import Family, Op
from tape.gradients.partials import Partial, Scattered, dense, expand, unbroadcast
from tape.ops.formulas import conjugate
from tape.tensors import Array

Formula = Callable[..., Any]
OUTPUT = -1
"""The position that stands for the output among those of the inputs."""


class Formulas:
    """The backward function of a built-in op: a formula for each input, or a joint one for all."""

    def __init__(self, op: Op, each: Sequence[Formula | None], joint: Formula | None) -> None:
        self.op = op
        self.each = each
        self.joint = joint

    def formula(self, position: int) -> Formula | None:
        """The formula that gives the gradient of one input; ``None`` if it is always zero."""
        return self.joint or (self.each[position] if position < len(self.each) else None)

    def reads(self, formula: Formula, count: int) -> list[int]:
        """The positions whose values ``formula`` reads, when the op has ``count`` inputs."""
        return [p for name in parameters(formula) for p in self._positions(name, count) or ()]

    def _positions(self, name: str, count: int) -> Sequence[int] | None:
        names = self.op.input_names
        if name in names:
            return [names.index(name)]
        if f"*{name}" in names:
            return range(len(names) - 1, count)
        return [OUTPUT] if name == "out" else None

    def bind(self, formula: Formula, count: int, kept: Sequence[int]) -> Formula:
        """``formula`` as a function of ``(g, saved, attrs, shape)``, where ``saved`` holds ``kept``.

        A joint formula takes ``(shapes, needed, exposed)`` as its ``shape``. The adapter is generated because
        it runs once per gradient, and looking names up each time would cost more than a small op.
        """
        slots = {position: slot for slot, position in enumerate(kept)}
        special = {"shape": "shape", "shapes": "shape[0]", "needed": "shape[1]", "exposed": "shape[2]"}
        arguments = ["g"]
        for name in parameters(formula):
            positions = self._positions(name, count)
            if positions is None:
                arguments.append(special.get(name, f"attrs[{name!r}]"))
            else:
                items = [f"saved[{slots[position]}]" for position in positions]
                arguments.append(f"[{', '.join(items)}]" if f"*{name}" in self.op.input_names else items[0])
        source = f"lambda g, saved, attrs, shape: formula({', '.join(arguments)})"
        code = compile(source, __file__ + " (adapter)", "eval")
        return eval(code, {"__name__": __name__, "formula": formula})  # type: ignore[no-any-return]

    def __call__(self, op: Any, *grads: Array) -> list[Array]:
        """Apply the formulas as a user's rule is applied, so that an override can build on them."""
        count = len(op.inputs)
        shapes = [np.shape(x) for x in op.inputs]
        needed = [position not in op.unneeded_gradients for position in range(count)]
        grad: Any = tuple(map(conjugate, grads)) if len(grads) > 1 else conjugate(grads[0])
        if self.op.family is Family.REDUCTION:
            grad = with_reduced_axes(grad, shapes[0], op.attrs["axis"])
        saved = [*op.inputs, op.outputs if len(grads) > 1 else op.outputs[0]]
        call: Formula = lambda f, shape: self.bind(f, count, [*range(count), OUTPUT])(
            grad, saved, op.attrs, shape
        )
        if self.joint:
            parts = call(self.joint, (shapes, needed, [False] * count))
        else:
            formulas = [self.formula(p) if needed[p] else None for p in range(count)]
            parts = [formula and call(formula, shape) for formula, shape in zip(formulas, shapes)]
        return [
            conjugate(self._fit(part, shape, op.outputs[0].shape)) if wanted and part is not None else None
            for part, shape, wanted in zip(parts, shapes, needed)
        ]

    def _fit(self, part: Any, shape: tuple[int, ...], output_shape: tuple[int, ...]) -> Array:
        if self.op.family is Family.REDUCTION or isinstance(part, Scattered):
            return dense(part, shape)
        if isinstance(part, Partial):
            part = part.dense(shape)
        return unbroadcast(
            expand(part, output_shape) if self.op.family is Family.ELEMENTWISE else part, shape
        )


def parameters(formula: Formula) -> Sequence[str]:
    """The names that ``formula`` asks for after ``g``."""
    return formula.__code__.co_varnames[1 : formula.__code__.co_argcount]


def with_reduced_axes(x: Array, shape: tuple[int, ...], axis: tuple[int, ...]) -> Array:
    """``x``, which has the shape of a reduction's output, made to broadcast against its input."""
    if len(x.shape) in (0, len(shape)):
        return x
    return ops.reshape(x, shape=reduced_shape(shape, axis, True))


def _op(op: Op | np.ufunc) -> Op:
    return op if isinstance(op, Op) else ops.UFUNCS[op]


def define(op: Op | np.ufunc, *formulas: Formula | None) -> None:
    """Give ``op`` one formula per input. ``None`` stands for an input with no gradient."""
    registry.built_in[_op(op).op_type] = Formulas(_op(op), formulas, None)


def define_joint(op: Op | np.ufunc, formula: Formula) -> None:
    """Give ``op`` a formula that returns a list of gradients, for inputs that share work."""
    registry.built_in[_op(op).op_type] = Formulas(_op(op), (), formula)
