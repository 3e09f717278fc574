"""JAX's functions as Tape's ops."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tape import nests
from tape.dispatch import Op
from tape.tensors import Tensor, is_inexact

Flat = Callable[..., Sequence[Any]]
"""A function from JAX's arrays to a list of them."""

_OPERANDS = (Tensor, np.ndarray, np.generic, jax.Array, float, complex)


def _op(op_type: str, flat: Flat) -> Callable[..., tuple[Any, ...]]:
    """``flat`` as an op. Its rule is an op that is made the same way, so derivatives go to any order."""

    def jax_kernel(*arrays: Any) -> Any:
        outputs = tuple(flat(*arrays))
        return outputs[0] if len(outputs) == 1 else outputs

    jitted = jax.jit(jax_kernel)

    def kernel(*arrays: Any) -> Any:
        with jax.enable_x64(True):
            return jax.tree.map(np.array, jitted(*arrays))

    @functools.cache
    def gradient_op(count: int, needed: tuple[int, ...]) -> Callable[..., tuple[Any, ...]]:
        return _op(f"{op_type}_gradient", _pullback(flat, count, needed))

    def rule(call: Any, *grads: Any) -> list[Any]:
        count = len(call.inputs)
        needed = tuple(place for place in range(count) if place not in call.unneeded_gradients)
        weights = [g for g, y in zip(grads, call.outputs) if is_inexact(y.dtype)]
        found = dict(zip(needed, gradient_op(count, needed)(*call.inputs, *weights)))
        return [found.get(place) for place in range(count)]

    kernel.jax_kernel = jax_kernel  # type: ignore[attr-defined]
    op = Op(op_type, kernel, built_in=False)
    op.rule = rule
    return lambda *inputs: outputs if isinstance(outputs := op(*inputs), tuple) else (outputs,)


def _pullback(flat: Flat, count: int, needed: Sequence[int]) -> Flat:
    """From ``count`` inputs and the gradients of the inexact outputs to those of the ``needed`` inputs."""

    def pull(*arrays: Any) -> list[Any]:
        def of_needed(*chosen: Any) -> list[Any]:
            given = dict(zip(needed, chosen))
            outputs = flat(*(given.get(place, x) for place, x in enumerate(arrays[:count])))
            return [y for y in outputs if is_inexact(y.dtype)]

        outputs, pull_back = jax.vjp(of_needed, *(arrays[place] for place in needed))
        # JAX's complex gradient is the conjugate of Tape's.
        weights = [jnp.conj(g).astype(y.dtype) for g, y in zip(arrays[count:], outputs)]
        return [jnp.conj(g) for g in pull_back(weights)]

    return pull


class _Signature:
    """The op for calls that have one nesting, and the same arguments apart from their arrays."""

    def __init__(self, f: Callable[..., Any], structure: nests.Structure, fixed: dict[int, Any]) -> None:
        self.result: Any = None

        def flat(*arrays: Any) -> list[Any]:
            remaining = iter(arrays)
            leaves = [fixed[i] if i in fixed else next(remaining) for i in range(structure.num_leaves)]
            args, kwargs = structure.unflatten(leaves)
            outputs, self.result = jax.tree.flatten(f(*args, **kwargs))
            return [jnp.asarray(y) for y in outputs]

        self.op = _op(f"jax.{getattr(f, '__name__', type(f).__name__)}", flat)


def from_jax(f: Callable[..., Any]) -> Callable[..., Any]:
    @functools.cache
    def signature_of(structure: nests.Structure, fixed: tuple[tuple[int, type, Any], ...]) -> _Signature:
        return _Signature(f, structure, {place: x for place, _, x in fixed})

    def for_tape(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = nests.flatten((args, kwargs))
        # While `function` records, an int is a tensor too. Reading it guards the call on its value.
        leaves = [int(x) if isinstance(x, int) and isinstance(x, Tensor) else x for x in leaves]
        fixed = {place: x for place, x in enumerate(leaves) if not isinstance(x, _OPERANDS)}
        typed: Any = tuple((place, type(x), x) for place, x in fixed.items())  # keeps 1 and True apart
        signature = signature_of(structure, typed)
        outputs = signature.op(*(x for place, x in enumerate(leaves) if place not in fixed))
        return signature.result.unflatten(outputs)

    return for_tape
