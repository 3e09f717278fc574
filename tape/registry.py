"""The gradient registry: ``op_type`` to backward function, with overrides scoped to a thread."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from tape.context import local
from tape.errors import NoGradientError, TapeTypeError, TapeValueError

BackwardFunction = Callable[..., Any]
"""Called as ``rule(op, *grads)`` with one gradient per output; returns one gradient per input."""

built_in: dict[str, BackwardFunction] = {}
registered: dict[str, BackwardFunction] = {}
built_in_ops: set[str] = set()
user_ops: set[str] = set()

_SYNONYMS = {"round": "rint", "around": "rint", "amax": "max", "amin": "min"}

version = 0
"""Grows with each registration, so that compiled code can tell that its rules are out of date."""


on_first_miss: list[Callable[[], Any]] = []
"""Loaders of the rules that need SciPy, which is too slow to import up front."""


def load_everything() -> bool:
    """Load the ops and rules that are left until needed. Returns whether there were any."""
    loaders = on_first_miss[:]
    for load in loaders:
        load()
    on_first_miss.clear()
    return bool(loaders)


def _resolved(name: str, rule: Any) -> str:
    """The op type that ``name`` means, which may be another of NumPy's names for the op."""
    if not callable(rule):
        raise TapeTypeError(f"The rule for {name!r} must be a function of (op, grad), not {rule!r}.")
    if name in user_ops:
        return name
    op_type = _SYNONYMS.get(name) or getattr(getattr(np, name, None), "__name__", name)
    if op_type not in built_in_ops and not (load_everything() and op_type in built_in_ops):
        raise TapeValueError(
            f"There is no op {name!r}. If it is a function that Tape composes of other ops, wrap it with "
            "tape.custom_gradient; for a kernel of your own, call tape.register_op first."
        )
    return op_type


def register_gradient[Rule: BackwardFunction](op_type: str) -> Callable[[Rule], Rule]:
    """Decorate the backward function of an op made by ``register_op``, replacing any earlier one.

    The function takes ``op`` (with ``op_type``, ``inputs``, ``outputs``, ``attrs`` and
    ``unneeded_gradients``) and one gradient per output. It returns one gradient per input.
    """
    if not isinstance(op_type, str):
        raise TapeTypeError('register_gradient takes the name of an op: write @register_gradient("name").')
    if op_type in built_in_ops and op_type not in user_ops:
        raise TapeValueError(
            f"{op_type!r} is a built-in op. To replace its rule for a while, "
            f"use `with tape.override_gradient({{{op_type!r}: rule}}):`."
        )

    def register(rule: Rule) -> Rule:
        global version
        registered[op_type] = rule
        version += 1
        return rule

    return register


@contextmanager
def override_gradient(rules: Mapping[str, BackwardFunction]) -> Iterator[None]:
    """Use other backward functions for the ops that this thread runs inside the block.

    >>> import numpy as np, tape
    >>> with tape.override_gradient({"rint": lambda op, grad: [grad]}):
    ...     print(tape.grad(lambda x: np.rint(x) * 3)(0.4))
    3.0
    """
    rules = {_resolved(name, rule): rule for name, rule in rules.items()}
    context = local.context
    previous = context.overrides
    context.overrides = {**previous, **rules}
    try:
        yield
    finally:
        context.overrides = previous


def lookup(op_type: str) -> BackwardFunction:
    """The backward function in force for ``op_type`` on this thread."""
    if op_type not in user_ops and op_type not in built_in_ops:
        load_everything()
    for rules in (local.context.overrides, registered if op_type in user_ops else built_in):
        if op_type in rules:
            return rules[op_type]
    raise NoGradientError(
        f"The op {op_type!r} has no gradient rule. Give it one with @tape.register_gradient({op_type!r}), "
        "or pass its inputs through tape.stop_gradient."
    )


def list_op_types() -> list[str]:
    """The op types that have a backward function, in alphabetical order."""
    load_everything()
    return sorted({*built_in, *registered})
