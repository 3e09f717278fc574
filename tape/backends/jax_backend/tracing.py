"""The device on which Tape's ops become part of a JAX trace."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tape.backends.base import Backend
from tape.backends.jax_backend import device, lowering  # noqa: F401 - it loads the kernels
from tape.errors import UnsupportedError, user_line

constants_read: ContextVar[set[int] | None] = ContextVar("constants_read", default=None)
"""While it holds a set, that collects a hash of each operand which does not come from JAX."""


class TracingBackend(Backend):
    """Its buffers are JAX's tracers and arrays, and ndarrays for what does not depend on them."""

    def __init__(self, name: str, exporting: bool) -> None:
        self.name = name
        self.exporting = exporting

    def from_numpy(self, array: np.ndarray[Any, Any]) -> Any:
        return np.array(array)

    def to_numpy(self, buffer: Any) -> np.ndarray[Any, Any]:
        if isinstance(buffer, jax.core.Tracer):
            raise UnsupportedError(
                f"{user_line()} needs a value, which is not known while JAX traces the function. "
                "Use np.where in place of `if`, and tape.scan for a loop."
            )
        return np.asarray(buffer)

    def adopts(self, other: Backend) -> bool:
        return True

    def run(
        self, op_type: str, kernel: Callable[..., Any], inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> Any:
        if (seen := constants_read.get()) is not None:
            seen.update(hash(np.asarray(x).tobytes()) for x in inputs if not isinstance(x, jax.Array))
        if not any(isinstance(x, jax.Array) for x in inputs):
            return super().run(op_type, kernel, inputs, attrs)
        abstract = any(isinstance(x, jax.core.Tracer) for x in inputs)
        private = [np.array(x) if isinstance(x, np.ndarray) else x for x in inputs]
        try:
            with lowering.tracing() as conditions:
                result = lowering.lower(op_type, kernel, private, attrs)
        except Exception:
            if lowering.has_users_kernel(kernel):
                raise
            if abstract:
                return self._call_back(op_type, kernel, private, attrs)
            return jax.tree.map(jnp.asarray, super().run(op_type, kernel, inputs, attrs))
        for condition in conditions:
            if isinstance(condition, jax.core.Tracer):
                lowering.require(condition)
            elif not condition:
                return jax.tree.map(jnp.asarray, super().run(op_type, kernel, inputs, attrs))
        return result

    def _call_back(
        self, op_type: str, kernel: Callable[..., Any], inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> Any:
        """Have the traced program call the NumPy kernel."""
        if op_type in lowering.DATA_SHAPED:
            raise UnsupportedError(
                f"The shape of {op_type!r} at {user_line()} depends on the data, which JAX cannot trace. "
                "Keep the shape fixed, with np.where in place of a boolean index."
            )
        traced = {place: x for place, x in enumerate(inputs) if isinstance(x, jax.Array)}

        def on_host(arrays: Sequence[Any]) -> Any:
            given = dict(zip(traced, arrays))
            return kernel(*(given.get(place, x) for place, x in enumerate(inputs)), **attrs)

        with np.errstate(all="ignore"):  # this finds the types of the results, or NumPy's own error
            example = on_host([_stand_in(x) for x in traced.values()])
        if self.exporting:
            raise UnsupportedError(
                f"{op_type!r} at {user_line()} runs only as NumPy code, which an exported function cannot "
                "hold. Compose it from other functions, or give it a jax_kernel in tape.register_op."
            )
        structure: Any
        results, structure = jax.tree.flatten(example)
        types = [jax.ShapeDtypeStruct(np.shape(x), jnp.result_type(np.asarray(x))) for x in results]
        return structure.unflatten(
            _callback(lambda xs: jax.tree.leaves(on_host(xs)), list(traced.values()), types)
        )


def _stand_in(x: Any) -> np.ndarray[Any, Any]:
    """A value that most kernels accept: a valid index, or a positive definite matrix."""
    if x.dtype.kind in "iu":
        return np.zeros(x.shape, x.dtype)
    return ((np.ones(x.shape) + (np.eye(*x.shape[-2:]) if x.ndim > 1 else 0)) / 4).astype(x.dtype)  # type: ignore[no-any-return]


def _callback(
    function: Callable[[list[Any]], Sequence[Any]], arrays: list[Any], types: list[Any]
) -> list[Any]:
    """``jax.pure_callback`` on bytes: its thread is in 32-bit mode, and would round a float64."""
    given = [(x.shape, x.dtype) for x in arrays]

    def on_bytes(*raw: Any) -> list[Any]:
        results = function(
            [np.asarray(x).view(dtype).reshape(shape) for x, (shape, dtype) in zip(raw, given)]
        )
        return [np.array(x, t.dtype).reshape(-1).view(np.uint8) for x, t in zip(results, types)]

    sizes = [jax.ShapeDtypeStruct((t.size * t.dtype.itemsize,), np.uint8) for t in types]
    raw = jax.pure_callback(
        on_bytes, sizes, *(x.ravel().view(np.uint8) for x in arrays), vmap_method="sequential"
    )
    return [x.view(t.dtype).reshape(t.shape) for x, t in zip(raw, types)]


TRACED = TracingBackend("jax:traced", exporting=False)
EXPORTED = TracingBackend("jax:exported", exporting=True)


def spoiled(x: Any, holds: Any) -> Any:
    """``x`` if the conditions held. A traced program cannot raise, so otherwise NaN or the least integer."""
    if holds is None:
        return jnp.asarray(x)
    bad = False if x.dtype == bool else np.iinfo(x.dtype).min if x.dtype.kind in "iu" else np.nan
    return jnp.where(holds, x, lowering.cast(bad, x.dtype))
