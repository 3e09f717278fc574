"""Tape's functions inside JAX's traces."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tape import nests, placement
from tape.backends.jax_backend import lowering
from tape.backends.jax_backend.tracing import EXPORTED, TRACED, TracingBackend, constants_read, spoiled
from tape.context import Recorder, local
from tape.creation import as_tensor
from tape.errors import TapeError, TapeTypeError, UnsupportedError, user_line
from tape.ops.formulas import conjugate
from tape.recording.gradient_tape import GradientTape
from tape.tensors import Placed, Tensor, is_inexact, next_key, snapshot, wrap

Flat = Callable[..., Sequence[Tensor]]
"""A function from tensors to a list of tensors."""


class _NoSideEffects(Recorder):
    """Keeps tracers out of the variables and tensors that outlive a trace."""

    def __init__(self) -> None:
        self.start = next_key()

    def writing(self, target: Any, value: Any) -> None:
        if target._key < self.start:
            raise UnsupportedError(
                f"{user_line()} changes a variable, tensor or random generator from outside the function, "
                "which a JAX function cannot do. Take the state as an argument and return the new one."
            )


def _trace(flat: Flat, arrays: Sequence[Any], backend: TracingBackend) -> list[Any]:
    """Run ``flat`` on JAX's arrays."""
    with local.context.only((_NoSideEffects(),)), placement.device(backend), lowering.tracing() as conditions:
        outputs = flat(*(wrap(Placed(backend, lowering.cast(x, x.dtype))) for x in arrays))
        buffers = [placement.to_device(y, backend)._data.buffer for y in outputs]
    holds = lowering.all_hold(conditions)
    return [spoiled(buffer, holds) for buffer in buffers]


def _pullback(flat: Flat, count: int) -> Flat:
    """From ``count`` inputs and the cotangents of the inexact outputs to those of the inexact inputs."""

    def pull(*tensors: Tensor) -> list[Tensor]:
        sources = [x for x in tensors[:count] if is_inexact(x.dtype)]
        with GradientTape(watch_accessed_variables=False) as recording:
            recording.watch(sources)
            outputs = [y for y in flat(*map(snapshot, tensors[:count])) if is_inexact(y.dtype)]
        # JAX's complex gradient is the conjugate of Tape's.
        gradients = recording.gradient(outputs, sources, [conjugate(g) for g in tensors[count:]])
        return [conjugate(g) for g in gradients]

    return pull


def _differentiable(flat: Flat) -> Callable[..., list[Any]]:
    """``flat`` for JAX. Its backward function is made the same way, so Tape's rules hold at any order."""
    call = jax.custom_vjp(lambda *arrays: _trace(flat, arrays, TRACED))

    def backward(arrays: Sequence[Any], cotangents: Sequence[Any]) -> tuple[Any, ...]:
        weights = [g for g in cotangents if g.dtype != jax.dtypes.float0]
        if not weights:
            return (None,) * len(arrays)
        gradients = iter(_differentiable(_pullback(flat, len(arrays)))(*arrays, *weights))
        return tuple(next(gradients) if is_inexact(x.dtype) else None for x in arrays)

    call.defvjp(lambda *arrays: (call(*arrays), arrays), backward)
    return call


class _Call:
    """One call of ``f`` as a flat function of the arrays among its arguments."""

    def __init__(self, f: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.f = f
        self.structure: Any
        self.leaves, self.structure = jax.tree.flatten((args, kwargs))
        self.places = [
            i for i, x in enumerate(self.leaves) if isinstance(x, jax.Array | np.ndarray | np.generic)
        ]
        self.arrays = [jnp.asarray(self.leaves[place]) for place in self.places]
        self.result: Any = None
        self.constants: set[int] | None = None

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        given = dict(zip(self.places, tensors))
        args, kwargs = self.structure.unflatten([given.get(i, x) for i, x in enumerate(self.leaves)])
        seen: set[int] = set()
        token = constants_read.set(seen)
        try:
            outputs, self.result = nests.flatten(self.f(*args, **kwargs))
        finally:
            constants_read.reset(token)
        if self.constants is None:
            self.constants = seen
        elif not self.constants <= seen:  # a run under a tape may read more
            raise UnsupportedError(
                f"The backward pass ran {getattr(self.f, '__name__', self.f)} again, and it read other values: "
                "it draws random numbers, or its state has changed. Pass those values as arguments."
            )
        return [as_tensor(y) for y in outputs]


def to_jax(f: Callable[..., Any]) -> Callable[..., Any]:
    def for_jax(*args: Any, **kwargs: Any) -> Any:
        call = _Call(f, args, kwargs)
        outputs = _differentiable(call)(*call.arrays)
        return call.result.unflatten(outputs)

    return for_jax


def export(f: Callable[..., Any], examples: Sequence[Any], platforms: Sequence[str] | None) -> bytes:
    def exported(*args: Any) -> Any:
        call = _Call(f, args, {})
        outputs = _trace(call, call.arrays, EXPORTED)
        return call.result.unflatten(outputs)

    with jax.enable_x64(True):
        types = jax.tree.map(_type_of, examples)
        try:
            program = jax.export.export(jax.jit(exported), platforms=platforms)(*types)
        except NotImplementedError as error:
            if isinstance(error, TapeError):
                raise
            raise UnsupportedError(f"JAX cannot export this function for {platforms}: {error}") from error
        try:
            return bytes(program.serialize())
        except ValueError as error:
            raise UnsupportedError(
                f"The arguments and results of an exported function must nest in lists, tuples and dicts: {error}"
            ) from None


def _type_of(x: Any) -> Any:
    if isinstance(x, bool | int | float | complex):
        x = np.asarray(x)
    if not hasattr(x, "shape") or not hasattr(x, "dtype"):
        raise TapeTypeError(
            f"export takes an array or a TensorSpec for each argument, not a {type(x).__name__}. "
            "Bind other arguments with functools.partial."
        )
    if None in x.shape:
        raise UnsupportedError(
            f"export needs every length of the shape {x.shape}. Export once for each size."
        )
    return jax.ShapeDtypeStruct(x.shape, x.dtype)
