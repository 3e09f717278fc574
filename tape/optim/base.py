"""What every optimizer does: checking gradients, keeping state, and writing a step whole or not at all."""

import math
import numbers
from collections.abc import Callable, Iterator, ValuesView
from contextlib import nullcontext
from typing import Any

import numpy as np

from tape import nests, ops, views
from tape.context import local, no_gradients
from tape.creation import like
from tape.errors import TapeTypeError, TapeValueError
from tape.gradients.partials import cast
from tape.nn._state import dotted, paths
from tape.numpy._arguments import as_array
from tape.recording.sums import Pieces
from tape.tensors import Array, Deferred, Placed, Tensor, is_inexact
from tape.variables import Variable


class Optimizer:
    """The base of the optimizers. A subclass defines ``initial_state`` and ``update``.

    Args:
        variables: A variable, or a nest of them.
        lr: The learning rate. A 0-d ``Variable`` is shared, so that one can drive several optimizers.
    """

    def __init__(self, variables: Any, lr: Any) -> None:
        if isinstance(variables, Iterator | ValuesView):
            variables = list(variables)
        self._parameters, self._structure = nests.flatten(variables)
        self._check_parameters()
        self._dtypes = [_working_dtype(p.dtype) for p in self._parameters]
        self._states = [
            {
                name: Variable(value, trainable=False, name=name, device=p.device)
                for name, value in self.initial_state(p.shape, dtype).items()
            }
            for p, dtype in zip(self._parameters, self._dtypes)
        ]
        _check_rate(lr)
        real = np.finfo(np.result_type(*self._dtypes)).dtype
        self._lr = (
            lr if isinstance(lr, Variable) else Variable(lr, real, False, "lr", self._parameters[0].device)
        )

    def initial_state(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Array]:
        """The arrays to keep for a parameter, by name."""
        return {}

    def update(self, parameter: Array, gradient: Array, lr: Array, state: dict[str, Array]) -> Array:
        """Return the parameter's next value, and put the next state in ``state``.

        The arguments are tensors, or ndarrays when nothing is recording. None may be written to.
        """
        raise NotImplementedError

    @property
    def lr(self) -> Variable:
        """The learning rate. Setting it takes effect at the next step, compiled or not."""
        return self._lr

    @lr.setter
    def lr(self, value: Any) -> None:
        _check_rate(value)
        self._lr.assign(value)

    @property
    def variables(self) -> list[Variable]:
        """The optimizer's own state: the learning rate, and what it keeps for each parameter."""
        return list(self.named_variables().values())

    def named_variables(self) -> dict[str, Variable]:
        """``variables`` by their names in a checkpoint, such as ``"lr"`` and ``"0.exp_avg"``."""
        named = {"lr": self._lr}
        for path, state in zip(paths(self._structure), self._states):
            named.update({dotted((*path, name)): value for name, value in state.items()})
        return named

    def step(self, gradients: Any) -> None:
        """Update the parameters. ``gradients`` is nested like them; ``None`` skips one.

        Nothing is written until every new value has been computed, and no tape records the update.
        """
        context = local.context
        observed = context.is_observed()
        writes: list[tuple[Variable, Array]] = []
        row_updates: list[tuple[Any, ...]] = []
        with no_gradients() if context.open else nullcontext():
            rates: dict[Any, Array] = {}
            for place, gradient in enumerate(self._checked(gradients)):
                if gradient is None:
                    continue
                parameter, dtype = self._parameters[place], self._dtypes[place]
                raw = not observed and not isinstance(parameter._data, Placed)
                if (kind := (dtype, parameter.device)) not in rates:
                    rate = like(self._lr, parameter)
                    rates[kind] = cast(rate._data if raw else rate, np.finfo(dtype).dtype)
                is_sparse = type(gradient) is Deferred and isinstance(gradient.recipe, Pieces)
                if is_sparse and (scale := self._multiple(rates[kind])) is not None:
                    for piece in gradient.recipe.pieces:
                        delta = cast(scale * piece.value, parameter.dtype)
                        row_updates.append((parameter, piece.index, piece.arrays, delta))
                else:
                    writes += self._next_values(place, gradient, rates[kind], _raw if raw else _same)
            for update in row_updates:
                views.write(*update, op=ops.add_at)  # type: ignore[misc]
        for variable, value in writes:
            views.replace(variable, value)

    def _multiple(self, lr: Array) -> Array:
        """If a step only adds a multiple of the gradient, that number. A sparse gradient can then stay so."""
        return None

    def _next_values(
        self, place: int, gradient: Array, lr: Array, unwrap: Callable[[Array], Array]
    ) -> list[tuple[Variable, Array]]:
        parameter, dtype, kept = self._parameters[place], self._dtypes[place], self._states[place]
        if isinstance(parameter._data, Placed):
            gradient = like(gradient, parameter)
        state = {name: unwrap(variable) for name, variable in kept.items()}
        value = self.update(cast(unwrap(parameter), dtype), cast(unwrap(gradient), dtype), lr, state)
        pairs = [(parameter, value), *((variable, state[name]) for name, variable in kept.items())]
        return [(variable, cast(value, variable.dtype)) for variable, value in pairs]

    def _name(self, root: str, place: int) -> str:
        return nests.leaf_name(root, self._structure, place)

    def _check_parameters(self) -> None:
        if not self._parameters:
            raise TapeValueError("The optimizer got no variables. Pass the ones that it should update.")
        seen: dict[int, int] = {}
        for place, parameter in enumerate(self._parameters):
            if not isinstance(parameter, Variable):
                raise TapeTypeError(
                    f"{self._name('variables', place)} is a {type(parameter).__name__}, which an optimizer "
                    "cannot update. Pass a tape.Variable, or a module's .trainable_variables."
                )
            if not is_inexact(parameter.dtype):
                raise TapeTypeError(
                    f"{self._name('variables', place)} has dtype {parameter.dtype}, so it has no gradient. "
                    "Make it a float, or leave it out."
                )
            if (first := seen.setdefault(id(parameter), place)) != place:
                raise TapeValueError(
                    f"{self._name('variables', place)} is also {self._name('variables', first)}, and would "
                    "be updated twice in each step. List it once."
                )

    def _checked(self, gradients: Any) -> list[Array]:
        if type(gradients) in (list, tuple) and self._structure.type in (list, tuple):
            gradients = self._structure.type(gradients)
        leaves = nests.flatten_like(self._structure, gradients, "gradients")
        for place, (parameter, gradient) in enumerate(zip(self._parameters, leaves)):
            if gradient is None:
                continue
            if not isinstance(gradient, Tensor):
                gradient = leaves[place] = as_array(gradient)
            if gradient.shape != parameter.shape:
                raise TapeValueError(
                    f"{self._name('gradients', place)} has shape {gradient.shape}, but its variable has "
                    f"shape {parameter.shape}. Pass the gradients in the order of the variables."
                )
            if gradient.dtype.kind == "c" and parameter.dtype.kind != "c":
                raise TapeTypeError(
                    f"{self._name('gradients', place)} is complex, but its variable is {parameter.dtype}. "
                    "Pass its real part."
                )
            if type(gradient) is Tensor and gradient.device not in ("cpu", parameter.device):
                raise TapeValueError(
                    f"{self._name('gradients', place)} is on {gradient.device!r}, but its variable is on "
                    f"{parameter.device!r}. Move it with .to_device(...)."
                )
        return leaves


def descent(parameter: Array, gradient: Array, decay: float, maximize: bool) -> Array:
    """The direction to step against."""
    if maximize:
        gradient = -gradient
    return gradient + decay * parameter if decay else gradient


def _working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Half-precision parameters get float32 state, in which Adam's ``eps`` and squares do not vanish."""
    return np.promote_types(dtype, np.float32)


def in_range(name: str, value: float, limit: float = math.inf) -> float:
    if not 0 <= value < limit:
        raise TapeValueError(f"{name} must be at least 0 and less than {limit}, not {value!r}.")
    return float(value)  # a NumPy float64 would widen float32 parameters


def _check_rate(lr: Any) -> None:
    kinds: Any = (Tensor, np.ndarray, numbers.Real)
    if not isinstance(lr, kinds) or len(getattr(lr, "shape", ())):
        raise TapeTypeError(f"lr must be a number, not {lr!r}. For a schedule, set opt.lr before each step.")
    # Reading a tensor would make its device wait. A compiled function's number has no shape, and is checked.
    unread = isinstance(lr, Tensor) and hasattr(lr, "shape")
    if not unread and not 0 <= lr < math.inf:
        raise TapeValueError(f"lr must be finite and not negative, but it is {lr!r}.")


def _raw(x: Array) -> Array:
    return x._data if isinstance(x, Tensor) else x


def _same(x: Array) -> Array:
    return x
