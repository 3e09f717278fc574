"""Optimizers, with PyTorch's argument names and numerics.

Everything that a step changes, and the learning rate, lives in variables on the parameters' device.
So ``tape.function`` compiles the update along with the rest of the step, and a checkpoint holds it all.
"""

import math
import numbers
from collections.abc import Callable, Iterator, Sequence, ValuesView
from contextlib import nullcontext
from typing import Any

import numpy as np

from tape import nests, ops, views
from tape.context import local, no_gradients
from tape.creation import as_tensor, like
from tape.dispatch import as_operand
from tape.errors import TapeTypeError, TapeValueError
from tape.gradients.partials import cast
from tape.nn._state import dotted, paths
from tape.recording.sums import Pieces
from tape.tensors import Array, Deferred, Placed, Tensor, is_inexact
from tape.variables import Variable

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "clip_by_global_norm"]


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
                if self._moves_only_rows(gradient):
                    scale = self._row_scale(rates[kind])
                    for piece in gradient.recipe.pieces:
                        delta = cast(scale * piece.value, parameter.dtype)
                        row_updates.append((parameter, piece.index, piece.arrays, delta))
                else:
                    writes += self._next_values(place, gradient, rates[kind], _raw if raw else _same)
            for update in row_updates:
                views.write(*update, op=ops.add_at)  # type: ignore[misc]
        for variable, value in writes:
            views.replace(variable, value)

    def _moves_only_rows(self, gradient: Array) -> bool:
        """Whether ``gradient`` is still sparse, and the update is ``_row_scale`` times it."""
        return False

    def _row_scale(self, lr: Array) -> Array:
        raise NotImplementedError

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
                gradient = leaves[place] = as_operand(gradient)
                if not hasattr(gradient, "shape"):
                    gradient = leaves[place] = np.asarray(gradient)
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


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum.

    Without momentum and weight decay, the step for an embedding touches only the rows that were used.

    >>> import tape
    >>> w = tape.Variable([1.0, 2.0])
    >>> opt = tape.optim.SGD([w], lr=0.25)
    >>> with tape.GradientTape() as t:
    ...     loss = w @ w
    >>> opt.step(t.gradient(loss, [w]))
    >>> w
    Variable([0.5, 1. ], dtype=float64)
    """

    def __init__(
        self,
        variables: Any,
        lr: Any = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        self.momentum = _in_range("momentum", momentum)
        self.dampening = _in_range("dampening", dampening)
        self.weight_decay = _in_range("weight_decay", weight_decay)
        self.nesterov = nesterov
        self.maximize = maximize
        if nesterov and (not momentum or dampening):
            raise TapeValueError("nesterov=True needs a positive momentum and no dampening.")
        super().__init__(variables, lr)

    def initial_state(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Array]:
        state: dict[str, Array] = {"momentum_buffer": np.zeros(shape, dtype)} if self.momentum else {}
        return state | ({"step": np.int32(0)} if self.momentum and self.dampening else {})

    def update(self, parameter: Array, gradient: Array, lr: Array, state: dict[str, Array]) -> Array:
        direction = _descent(self, parameter, gradient, self.weight_decay)
        if self.momentum:
            if len(state) < 1 + bool(self.dampening):
                raise TapeValueError(
                    "Momentum and dampening need state. Pass them when you make the optimizer."
                )
            if self.dampening:  # the first gradient enters whole
                direction = np.where(state["step"] == 0, direction, (1 - self.dampening) * direction)
                state["step"] = state["step"] + 1
            buffer = self.momentum * state["momentum_buffer"]
            buffer += direction
            state["momentum_buffer"] = buffer
            direction = direction + self.momentum * buffer if self.nesterov else buffer
        moved = direction * -lr
        moved += parameter
        return moved

    def _moves_only_rows(self, gradient: Array) -> bool:
        sparse = type(gradient) is Deferred and isinstance(gradient.recipe, Pieces)
        return sparse and not self.momentum and not self.weight_decay

    def _row_scale(self, lr: Array) -> Array:
        return lr if self.maximize else -lr


class Adam(Optimizer):
    """Adam. Its ``weight_decay`` is added to the gradient; ``AdamW`` shrinks the parameters directly.

    >>> import tape
    >>> w = tape.Variable(1.0)
    >>> tape.optim.Adam(w, lr=0.1).step(123.0)
    >>> print(f"{w:.3f}")
    0.900
    """

    def __init__(
        self,
        variables: Any,
        lr: Any = 1e-3,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        if np.shape(betas) != (2,):
            raise TapeValueError(f"betas must be a pair such as (0.9, 0.999), not {betas!r}.")
        self.betas = tuple(_in_range(f"betas[{i}]", beta, 1) for i, beta in enumerate(betas))
        self.eps = _in_range("eps", eps)
        self.weight_decay = _in_range("weight_decay", weight_decay)
        self.amsgrad = amsgrad
        self.maximize = maximize
        self.decoupled_weight_decay = decoupled_weight_decay
        super().__init__(variables, lr)

    def initial_state(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Array]:
        names = ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * self.amsgrad
        return {"step": np.int32(0), **dict.fromkeys(names, np.zeros(shape, dtype))}

    def update(self, parameter: Array, gradient: Array, lr: Array, state: dict[str, Array]) -> Array:
        decay = self.weight_decay
        if decay and self.decoupled_weight_decay:
            parameter, decay = parameter * (1 - lr * decay), 0
        gradient = _descent(self, parameter, gradient, decay)
        step = state.pop("step") + 1
        if gradient.dtype.kind != "c":
            moved = self._change(gradient, lr, step, state)
        else:  # the real and imaginary parts are separate parameters
            real, imag = ({name: part(x) for name, x in state.items()} for part in (np.real, np.imag))
            moved = (
                self._change(gradient.real, lr, step, real) + self._change(gradient.imag, lr, step, imag) * 1j
            )
            state.update({name: real[name] + imag[name] * 1j for name in real})
        state["step"] = step
        moved += parameter
        return moved

    def _change(self, gradient: Array, lr: Array, step: Array, state: dict[str, Array]) -> Array:
        # Each `+=` and `*=` is on a fresh array, which saves a temporary in an eager step.
        first, second = self.betas
        mean = gradient - state["exp_avg"]
        mean *= 1 - first
        mean += state["exp_avg"]
        square = gradient * (1 - second)
        square *= gradient
        square += second * state["exp_avg_sq"]
        state["exp_avg"], state["exp_avg_sq"] = mean, square
        if self.amsgrad:
            square = state["max_exp_avg_sq"] = np.maximum(state["max_exp_avg_sq"], square)
        count = step.astype(lr.dtype)
        root = np.sqrt(_one_minus_power(second, count))
        scale = np.sqrt(square)
        scale += self.eps * root
        change = mean / scale
        change *= -lr * root / _one_minus_power(first, count)
        return change


class AdamW(Adam):
    """Adam, with each parameter multiplied by ``1 - lr * weight_decay`` before its update."""

    def __init__(
        self,
        variables: Any,
        lr: Any = 1e-3,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            variables, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True
        )


def clip_by_global_norm(gradients: Any, max_norm: Any) -> tuple[Any, Tensor]:
    """Scale a nest of gradients so that their joint norm is at most ``max_norm``.

    Returns the scaled nest and the norm that it had. The factor is PyTorch's,
    ``min(1, max_norm / (norm + 1e-6))``.

    >>> import tape
    >>> clipped, norm = tape.optim.clip_by_global_norm([tape.tensor(3.0), tape.tensor(4.0)], 1.0)
    >>> print(f"{norm} {clipped[0]:.2f} {clipped[1]:.2f}")
    5.0 0.60 0.80
    """
    if not isinstance(max_norm, Tensor) and not max_norm >= 0:
        raise TapeValueError(f"max_norm must not be negative, but it is {max_norm!r}.")
    leaves, structure = nests.flatten(gradients)
    leaves = [as_tensor(leaf) for leaf in leaves]
    total: Array = as_tensor(sum(map(_squared_norm, leaves), 0.0))
    norm = np.where(total == 0, 0, np.sqrt(total))
    factor = np.minimum(max_norm / (norm + 1e-6), 1)
    factors = {dtype: factor.astype(dtype) for dtype in {x.dtype for x in leaves} if is_inexact(dtype)}
    return structure.unflatten([x * factors.get(x.dtype, factor) for x in leaves]), norm  # type: ignore[return-value]


def _squared_norm(x: Array) -> Array:
    # In float64: the gradients that most need clipping are those whose squares overflow float32.
    flat = cast(abs(x) if x.dtype.kind == "c" else x, np.dtype(np.float64)).reshape(-1)
    return flat @ flat


def _descent(optimizer: SGD | Adam, parameter: Array, gradient: Array, decay: float) -> Array:
    if optimizer.maximize:
        gradient = -gradient
    return gradient + decay * parameter if decay else gradient


def _one_minus_power(beta: float, count: Array) -> Array:
    """``1 - beta**count`` without the cancellation that would cost float32 half its digits."""
    return -np.expm1(count * math.log(beta)) if beta else count / count


def _working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Half-precision parameters get float32 state, in which Adam's ``eps`` and squares do not vanish."""
    return np.promote_types(dtype, np.float32)


def _in_range(name: str, value: float, limit: float = math.inf) -> float:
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
