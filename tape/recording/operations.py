"""A recorded op as users see it, and the checks on what their rules return."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tape import registry
from tape.creation import like, tensor, used
from tape.errors import NoGradientError, TapeValueError
from tape.gradients.partials import unbroadcast
from tape.gradients.rules import OUTPUT
from tape.ops.formulas import conjugate
from tape.recording.plans import Plan
from tape.recording.trace import Trace, as_tensors
from tape.tensors import Array, Tensor, snapshot, wrap


@dataclass(frozen=True, eq=False)
class Operation:
    """One recorded op: an item of ``GradientTape.operations``, and the ``op`` that a rule is given."""

    op_type: str
    unneeded_gradients: frozenset[int]
    """The positions of the inputs whose gradient nobody wants."""
    attrs: dict[str, Any]
    inputs: tuple[Any, ...] = field(repr=False)
    outputs: tuple[Any, ...] = field(repr=False)


@dataclass(frozen=True, eq=False)
class NotKept:
    """Stands for an operand that no rule needed. Only a tracked one has a known shape and dtype."""

    op_type: str
    shape: tuple[int, ...] | None
    dtype: np.dtype[Any] | None

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise NoGradientError(
            f"The tape did not keep this operand of {self.op_type!r}. If an overriding rule reads it, "
            "open the override_gradient block before the op runs."
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __array__
    __pow__ = __neg__ = __abs__ = __lt__ = __le__ = __gt__ = __ge__ = __getitem__ = __array__


def describe(
    trace: Trace, node: int, saved: Any, unneeded: frozenset[int], keys: dict[int, int]
) -> Operation:
    """The entry at ``node``, given its saved list."""
    plan, parents, shape, dtype, attrs = trace.entries[node]
    op_type = plan.op.op_type
    kept = dict(zip(plan.kept, as_tensors(trace.entries[node], node, saved, keys))) if saved else {}
    missing: Callable[[int], NotKept] = lambda node: NotKept(
        op_type, *(trace.entries[node][2:4] if node else (None, None))
    )
    inputs = [kept[p] if p in kept else missing(parent) for p, parent in enumerate(parents)]
    several = isinstance(shape, list)
    if OUTPUT in kept:
        outputs = kept[OUTPUT] if several else (kept[OUTPUT],)
    else:
        outputs = [NotKept(op_type, *spec) for spec in (zip(shape, dtype) if several else [(shape, dtype)])]
    return Operation(op_type, unneeded, dict(attrs), private(inputs, outputs[0]), tuple(outputs))


def handle(x: Array, beside: Any) -> Tensor:
    """A handle to ``x`` that can be written without changing ``x``. A plain array joins ``beside``'s device."""
    if isinstance(x, Tensor):
        return snapshot(x)  # type: ignore[no-any-return]
    return like(x, beside) if isinstance(beside, Tensor) else wrap(x)


def private(inputs: Sequence[Any], output: Any) -> tuple[Any, ...]:
    """An op's inputs as a rule gets them: as tensors, the arrays cannot be changed for anyone else."""
    return tuple(handle(x, output) if isinstance(x, np.ndarray | Tensor) else x for x in inputs)


def rule_of(plan: Plan, overrides: Any) -> registry.BackwardFunction:
    """The user's rule for an entry. One that was in force when the op ran comes first."""
    return plan.rule or overrides.get(plan.op.op_type) or registry.lookup(plan.op.op_type)


def call_rule(rule: registry.BackwardFunction, op: Operation, grads: Sequence[Array]) -> list[Array]:
    """Call a user's rule, and check what it returns.

    The rule gets handles of its own, so it may write to them, and it sees complex gradients in the
    public convention.
    """
    handles = [g if g is None else handle(conjugate(g), y) for g, y in zip(grads, op.outputs)]
    parts = rule(op, *handles)
    if not isinstance(parts, list | tuple):
        parts = [parts]
    if len(parts) != len(op.inputs):
        raise TapeValueError(
            f"{rule_name(rule, op)} returned {len(parts)} gradient(s) for {len(op.inputs)} input(s). "
            "Return a list with one per input, and None for any that is unneeded."
        )
    return [
        None if part is None or position in op.unneeded_gradients else _checked(part, position, rule, op)
        for position, part in enumerate(parts)
    ]


def _checked(part: Any, position: int, rule: Any, op: Operation) -> Tensor:
    if type(part) is not Tensor:
        part = used(part)
    part = handle(part if isinstance(part, Tensor) else tensor(part, device="cpu")._data, op.inputs[position])
    shape = op.inputs[position].shape
    if part.shape != shape:
        if not _is_broadcast(part.shape, op):
            raise TapeValueError(
                f"{rule_name(rule, op)} returned a gradient of shape {part.shape} for input {position}, "
                f"which has shape {shape}. A gradient has the shape of its input."
            )
        part = unbroadcast(part, shape)
    return conjugate(part)  # type: ignore[no-any-return]


def _is_broadcast(shape: tuple[int, ...], op: Operation) -> bool:
    """Whether the op broadcasts its inputs to ``shape``, which its rule then need not undo."""
    shapes = [getattr(x, "shape", ()) for x in op.inputs]
    try:
        wide = np.broadcast_shapes(*(shape if known is None else known for known in shapes))
        return bool(shape == op.outputs[0].shape == wide)
    except ValueError:
        return False


def rule_name(rule: Any, op: Operation) -> str:
    """How an error message refers to a rule."""
    rule = inspect.unwrap(rule)
    code = getattr(rule, "__code__", None)
    where = f" at {code.co_filename}:{code.co_firstlineno}" if code else ""
    return f"The gradient rule of {op.op_type!r} ({getattr(rule, '__qualname__', rule)}{where})"
