"""Functions that cross between Tape and JAX."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tape.backends.names import jax_module

Function = Callable[..., Any]


def to_jax(f: Function) -> Function:
    """``f`` as a function of JAX's arrays, for ``jax.jit``, ``jax.grad`` and ``jax.vmap``.

    Its derivatives are Tape's, custom rules included. Like any function that JAX transforms it must be
    pure, and what it reads besides its arguments is a constant.

    >>> import jax, numpy as np, tape
    >>> print(jax.grad(tape.to_jax(lambda x: np.where(x > 0, np.sqrt(x), 0)))(0.0))
    0.0
    """
    return functools.wraps(f, updated=())(jax_module("tape.interop.outbound", "tape.to_jax").to_jax(f))


def from_jax(f: Function) -> Function:
    """The JAX function ``f`` as an op of Tape's, with JAX's derivatives, on every device.

    >>> import jax, tape
    >>> print(tape.grad(tape.from_jax(jax.nn.softplus))(0.0))
    0.5
    """
    return functools.wraps(f, updated=())(jax_module("tape.interop.inbound", "tape.from_jax").from_jax(f))


def export(f: Function, *args: Any, platforms: Sequence[str] | None = None) -> bytes:
    """Serialise ``f`` for plain JAX, which runs it with ``jax.export.deserialize(data).call(...)``.

    Args:
        f: A function, or a derivative such as ``tape.grad(f)``. Variables are frozen at their values.
        args: An example or a ``TensorSpec`` for each argument, or nests of them.
        platforms: Where it will run, among ``"cpu"``, ``"cuda"``, ``"rocm"`` and ``"tpu"``. The default is
            JAX's present platform.
    """
    return jax_module("tape.interop.outbound", "tape.export").export(f, args, platforms)  # type: ignore[no-any-return]
