"""Ops whose kernel is the user's own."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tape import nests, registry
from tape.dispatch import Op, apply, as_operand, numeric
from tape.errors import TapeTypeError, TapeValueError
from tape.tensors import Tensor


class UserKernel:
    """Keeps a kernel from seeing memory that a tape has saved, or handing back memory that it will reuse."""

    def __init__(self, kernel: Callable[..., Any], jax_kernel: Callable[..., Any] | None) -> None:
        self.kernel = kernel
        self.jax_kernel = jax_kernel

    def __call__(self, *inputs: Any, **attrs: Any) -> Any:
        result = self.kernel(*(np.array(x) if hasattr(x, "dtype") else x for x in inputs), **attrs)
        outputs = list(result) if isinstance(result, tuple | list) else [result]
        del result
        for place, references in enumerate(list(map(sys.getrefcount, outputs))):
            y = outputs[place]
            if type(y) is not np.ndarray or y.base is not None or references > 2:
                y = np.array(y)
            outputs[place] = numeric(y, outputs[place]) if y.ndim else numeric(y, outputs[place])[()]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def register_op(
    op_type: str, kernel: Callable[..., Any], jax_kernel: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """Make an op of a pure function of ndarrays. Give it a rule with ``register_gradient``.

    The op's positional arguments are its inputs and its keyword arguments are attributes, which
    have no gradient. A kernel with several outputs returns a tuple. On a JAX device ``jax_kernel``
    runs in its place; without one, the op runs on the host.

    >>> import numpy as np, tape
    >>> softplus = tape.register_op("softplus", lambda x: np.logaddexp(x, 0))
    >>> @tape.register_gradient("softplus")
    ... def _(op, grad):
    ...     return [grad / (1 + np.exp(-op.inputs[0]))]
    >>> print(tape.grad(softplus)(0.0))
    0.5
    """
    if not isinstance(op_type, str) or not callable(kernel):
        raise TapeTypeError("register_op takes a name and a function of ndarrays.")
    if op_type in registry.built_in_ops and hasattr(np, op_type):
        raise TapeValueError(
            f"{op_type!r} is a built-in op. Choose another name, or replace its rule with override_gradient."
        )
    op = Op(op_type, UserKernel(kernel, jax_kernel), built_in=False)
    registry.user_ops.add(op_type)

    def call(*inputs: Any, **attrs: Any) -> Any:
        for name, value in attrs.items():
            if any(isinstance(leaf, Tensor) for leaf in nests.flatten(value)[0]):
                raise TapeTypeError(
                    f"The keyword argument {name!r} of {op_type} is an attribute, which has no gradient, so it "
                    "cannot be a tensor. Pass it by position, or as .numpy()."
                )
            if isinstance(value, np.ndarray):
                attrs[name] = value.copy()
        return apply(op, [as_operand(x) for x in inputs], attrs)

    call.__name__ = call.__qualname__ = op_type
    call.__doc__ = kernel.__doc__
    return call
