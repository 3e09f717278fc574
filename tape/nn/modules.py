"""``Module``: an object that finds the variables among its attributes."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from types import MethodType
from typing import Any, Self

import numpy as np

from tape.context import Recorder, local
from tape.errors import TapeTypeError, TapeValueError, user_line
from tape.nn._state import Steps, dotted, flatten, named_state, paths
from tape.variables import Variable


class Module:
    """A base for models. Set variables, modules and nests of them as attributes, and define ``forward``.

    >>> import numpy as np, tape
    >>> class Scale(tape.nn.Module):
    ...     def __init__(self):
    ...         self.weight = tape.Variable(2.0)
    ...     def forward(self, x):
    ...         return self.weight * x
    >>> model = Scale()
    >>> print(model(3.0), model.call_with({"weight": 10.0}, 3.0))
    6.0 30.0
    """

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes."""
        raise TapeTypeError(f"{type(self).__name__} cannot be called, because it defines no forward method.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def named_variables(self) -> dict[str, Variable]:
        """Every variable by its dotted path, in the order of the attributes. A shared one appears once."""
        named: dict[str, Variable] = {}
        for steps, variable in _find(self, (), set()):
            name = dotted(steps)
            if named.setdefault(name, variable) is not variable:
                raise TapeValueError(f"Two variables of this module have the path {name!r}. Rename one.")
        return named

    @property
    def variables(self) -> list[Variable]:
        """Every variable, including running statistics and the state of random generators."""
        return [variable for _, variable in _find(self, (), set())]

    @property
    def trainable_variables(self) -> list[Variable]:
        """The variables to differentiate by and to give to an optimizer."""
        return [variable for variable in self.variables if variable.trainable]

    def call_with(self, parameters: Mapping[str, Any] | Sequence[Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a copy of the module in which ``parameters`` stand in for its variables.

        Gradients flow to ``parameters``, and the module's own stay as they are.

        Args:
            parameters: A list with an item for each of ``trainable_variables``, or a dict with some of
                the keys of ``named_variables()``.
        """
        named = self.named_variables()
        copies, replaced = {}, {}
        for name, value in _by_name(named, parameters).items():
            if np.shape(value) != named[name].shape:
                raise TapeValueError(
                    f"The value for {name!r} has shape {np.shape(value)}, but the variable has shape "
                    f"{named[name].shape}."
                )
            copies[id(named[name])], replaced[id(named[name])] = value, name
        for value in copies.values():
            replaced.pop(id(value), None)
        twin: Self = _substitute(self, copies)
        watchdog, context = _Watchdog(replaced), local.context
        context.push(watchdog)
        try:
            return twin(*args, **kwargs)
        finally:
            context.pop(watchdog)


class _Watchdog(Recorder):
    """Refuses a use of a variable that was replaced, which would cut its stand-in off from the gradient."""

    def __init__(self, names: dict[int, str]) -> None:
        self.names = names

    def record(self, op: Any, inputs: Sequence[Any], attrs: dict[str, Any], output: Any) -> None:
        for x in inputs:
            if id(x) in self.names:
                raise TapeValueError(
                    f"call_with replaced {self.names[id(x)]!r}, but {user_line()} reached the original "
                    "variable through a closure, a global or an argument. Read it from `self` in a method."
                )


def _children(x: Any) -> list[tuple[Steps, Any]]:
    named = vars(x) if isinstance(x, Module) else named_state(x)
    if named is not None:
        return [((name,), child) for name, child in named.items()]
    leaves, structure = flatten(x)
    return [] if structure.is_leaf() else list(zip(paths(structure), leaves))


def _find(x: Any, steps: Steps, seen: set[int]) -> Iterator[tuple[Steps, Variable]]:
    if id(x) in seen:
        return
    seen.add(id(x))
    if isinstance(x, Variable):
        yield steps, x
        return
    if isinstance(x, set | frozenset) and any(isinstance(item, Variable | Module) for item in x):
        raise TapeTypeError(
            f"The attribute {steps[-1]!r} is a set, which has no order. Use a list or a dict."
        )
    for further, child in _children(x):
        yield from _find(child, steps + further, seen)


def _by_name(named: dict[str, Variable], parameters: Mapping[str, Any] | Sequence[Any]) -> Mapping[str, Any]:
    if isinstance(parameters, Mapping):
        if unknown := [name for name in parameters if name not in named]:
            raise TapeValueError(f"The module has no variable {unknown[0]!r}. It has {list(named)}.")
        return parameters
    names = [name for name, variable in named.items() if variable.trainable]
    if not isinstance(parameters, list | tuple) or len(parameters) != len(names):
        raise TapeValueError(f"call_with takes a dict, or a list with a value for each of {names}.")
    return dict(zip(names, parameters))


def _substitute(x: Any, copies: dict[int, Any]) -> Any:
    """``x`` with each object that has an entry in ``copies`` replaced. Modules and nests are copied."""
    if id(x) in copies:
        return copies[id(x)]
    if isinstance(x, Module):
        twin = copies[id(x)] = copy.copy(x)
        vars(twin).update({name: _substitute(value, copies) for name, value in vars(x).items()})
        return twin
    if isinstance(x, MethodType) and isinstance(x.__self__, Module):
        return MethodType(x.__func__, _substitute(x.__self__, copies))
    leaves, structure = flatten(x)
    changed = leaves if structure.is_leaf() else [_substitute(leaf, copies) for leaf in leaves]
    return x if all(a is b for a, b in zip(leaves, changed)) else structure.unflatten(changed)
