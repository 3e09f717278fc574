"""Adam and AdamW."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.errors import TapeValueError
from tape.optim.base import Optimizer, descent, in_range
from tape.tensors import Array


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
        self.betas = tuple(in_range(f"betas[{i}]", beta, 1) for i, beta in enumerate(betas))
        self.eps = in_range("eps", eps)
        self.weight_decay = in_range("weight_decay", weight_decay)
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
        gradient = descent(parameter, gradient, decay, self.maximize)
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


def _one_minus_power(beta: float, count: Array) -> Array:
    """``1 - beta**count`` without the cancellation that would cost float32 half its digits."""
    return -np.expm1(count * math.log(beta)) if beta else count / count
