"""Stochastic gradient descent."""

from typing import Any

import numpy as np

from tape.errors import TapeValueError
from tape.optim.base import Optimizer, descent, in_range
from tape.tensors import Array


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
        self.momentum = in_range("momentum", momentum)
        self.dampening = in_range("dampening", dampening)
        self.weight_decay = in_range("weight_decay", weight_decay)
        self.nesterov = nesterov
        self.maximize = maximize
        if nesterov and (not momentum or dampening):
            raise TapeValueError("nesterov=True needs a positive momentum and no dampening.")
        super().__init__(variables, lr)

    def initial_state(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Array]:
        state: dict[str, Array] = {"momentum_buffer": np.zeros(shape, dtype)} if self.momentum else {}
        return state | ({"step": np.int32(0)} if self.momentum and self.dampening else {})

    def update(self, parameter: Array, gradient: Array, lr: Array, state: dict[str, Array]) -> Array:
        direction = descent(parameter, gradient, self.weight_decay, self.maximize)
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

    def _multiple(self, lr: Array) -> Array:
        if self.momentum or self.weight_decay or type(self).update is not SGD.update:
            return None
        return lr if self.maximize else -lr
