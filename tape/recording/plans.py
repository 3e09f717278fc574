"""What to keep and what to call for an op, worked out once per set of unneeded inputs."""

from collections.abc import Sequence
from typing import Any

from tape import registry
from tape.dispatch import Family, Op
from tape.gradients.rules import OUTPUT, Formula, Formulas, parameters

_MOST_INPUTS, _MOST_PLANS = 1024, 1024  # for plans that are kept, as an op that joins arrays can have many


class Plan:
    """How to reverse ``op`` when the inputs at ``unneeded`` lead to nothing watched.

    With ``rule``, or for an op that is not built in, a user's function is called, and since there is
    no telling what it reads, everything is kept.
    """

    __slots__ = (
        "carries", "count", "elementwise", "joint", "kept", "op", "reads_shapes", "risky", "rule",
        "steps", "unneeded", "users",
    )  # fmt: skip

    def __init__(self, op: Op, needed: Sequence[Any], rule: registry.BackwardFunction | None = None) -> None:
        self.op = op
        self.count = count = len(needed)
        self.unneeded = frozenset(position for position, wanted in enumerate(needed) if not wanted)
        self.rule = rule or op.rule
        self.steps: list[tuple[int, Formula]] = []
        self.joint: Formula | None = None
        self.reads_shapes = False
        self.kept: Sequence[int] = [*range(count), OUTPUT]
        formulas = registry.built_in.get(op.op_type) if op.built_in and rule is None else None
        self.users = formulas is None
        if isinstance(formulas, Formulas):
            self._bind(formulas)
        family = Family.GENERAL if self.users else op.family
        self.elementwise = family is Family.ELEMENTWISE
        # Whether a mask passes through the op, and whether its rule could turn a zero into NaN.
        self.carries = family in (Family.ELEMENTWISE, Family.REDUCTION, Family.MOVE)
        self.risky = (self.carries and not op.linear) or (op.keeps_masks and not self.users)

    def _bind(self, formulas: Formulas) -> None:
        chosen = {
            position: formula
            for position in range(self.count)
            if position not in self.unneeded and (formula := formulas.formula(position))
        }
        reads = {p for formula in set(chosen.values()) for p in formulas.reads(formula, self.count)}
        if self.op.discards:  # the backward pass needs the indices to mask and clear
            reads.update(range(len(self.op.input_names) - 1, self.count))
        self.kept = sorted(reads)
        if formulas.joint:
            self.joint = formulas.bind(formulas.joint, self.count, self.kept)
            self.reads_shapes = "shapes" in parameters(formulas.joint)
        else:
            self.steps = [(p, formulas.bind(f, self.count, self.kept)) for p, f in chosen.items()]


def plan_for(op: Op, needed: Sequence[Any], overrides: Any) -> Plan:
    """The plan for one call, where ``needed`` has a true item for each input that needs a gradient."""
    if overrides and op.op_type in overrides:
        return Plan(op, needed, overrides[op.op_type])
    if len(needed) > _MOST_INPUTS:
        return Plan(op, needed)
    pattern = 1
    for wanted in needed:
        pattern += pattern + (1 if wanted else 0)
    plan = op.plans.get(pattern)
    if plan is None:
        if len(op.plans) > _MOST_PLANS:
            op.plans.clear()
        plan = op.plans[pattern] = Plan(op, needed)
    return plan
