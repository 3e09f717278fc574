"""Naming the state in a nest, as modules, optimizers and checkpoints all do."""

from collections.abc import Iterable
from typing import Any

import optree

from tape import nests
from tape.random import Generator
from tape.variables import Variable

Steps = tuple[Any, ...]


def named_state(x: Any) -> dict[str, Variable] | None:
    """The variables of a module, an optimizer or a random generator. ``None`` for anything else."""
    if hasattr(type(x), "named_variables"):
        return x.named_variables()  # type: ignore[no-any-return]
    if isinstance(x, Generator):
        return {str(variable.name): variable for variable in x.variables}
    return None


def flatten(nest: Any) -> tuple[list[Any], nests.Structure]:
    """As ``nests.flatten``, but a module is a leaf even if it is a dataclass: its fields may not be all."""
    is_module = lambda x: hasattr(type(x), "named_variables")
    return optree.tree_flatten(nest, is_module, namespace=nests.flatten(nest)[1].namespace)


def paths(structure: nests.Structure) -> list[Steps]:
    """The keys, positions and field names that lead to each leaf."""
    return [tuple(getattr(step, "field", step.entry) for step in way) for way in structure.accessors()]


def dotted(steps: Iterable[Any]) -> str:
    return ".".join(map(str, steps))
