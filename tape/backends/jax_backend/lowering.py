"""Stating one op in JAX's terms, with NumPy's dtypes and NumPy's conditions for success."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

DType = np.dtype[Any]
Kind = DType | type
"""A dtype, or the type of a Python scalar, which is weak."""

Function = Callable[..., Any]
Policy = Callable[[Sequence[Kind]], Sequence[DType]]
"""Gives the dtype in which an op takes each input. It raises for dtypes that the kernel cannot take."""

BFLOAT16, FLOAT16, FLOAT32 = np.dtype(jnp.bfloat16), np.dtype(np.float16), np.dtype(np.float32)


class Kernel(NamedTuple):
    """An op in JAX. ``function`` gets its inputs in the dtypes that ``policy`` chose."""

    function: Function
    policy: Policy


KERNELS: dict[str, Kernel] = {}
"""The kernels of built-in ops by ``op_type``. Other ops run on the host."""

DATA_SHAPED = {"nonzero"}
"""The ops whose result has a shape that depends on the data."""


def kind_of(x: Any) -> Kind:
    return x.dtype if hasattr(x, "dtype") else np.dtype(bool) if type(x) is bool else type(x)


def as_they_are(kinds: Sequence[Kind]) -> list[DType]:
    return [np.dtype(kind) for kind in kinds]


def _with_bfloat16(policy: Policy) -> Policy:
    """NumPy has few loops for bfloat16, so it is promoted as float16 is. The two together make float32."""

    def extended(kinds: Sequence[Kind]) -> Sequence[DType]:
        if not any(kind is BFLOAT16 for kind in kinds):
            return policy(kinds)
        half = FLOAT32 if any(kind is FLOAT16 for kind in kinds) else BFLOAT16
        resolved = policy([FLOAT16 if kind is BFLOAT16 else kind for kind in kinds])
        return [half if dtype == FLOAT16 else dtype for dtype in resolved]

    return extended


@_with_bfloat16
def promoted(kinds: Sequence[Kind]) -> list[DType]:
    return [np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))] * len(kinds)


def loop_of(ufunc: np.ufunc) -> Policy:
    """The dtypes of the loop that NumPy would choose: those of the inputs, and then those of the outputs."""
    return _with_bfloat16(lambda kinds: ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout)))


def kernel(*op_types: str, policy: Policy = as_they_are) -> Callable[[Function], Function]:
    """Decorate the JAX kernel of ``op_types``."""

    def register(function: Function) -> Function:
        KERNELS.update(dict.fromkeys(op_types, Kernel(function, policy)))
        return function

    return register


def cast(x: Any, dtype: Any) -> Any:
    """``x`` as ``dtype``. A constant stays a NumPy array, so that conditions on it are settled at once."""
    dtype = jax.dtypes.canonicalize_dtype(dtype)  # `to_jax` keeps its caller's 32-bit mode
    if not hasattr(x, "dtype"):
        return np.asarray(x, dtype)
    if x.dtype == dtype and not getattr(x, "weak_type", False):
        return x
    if x.dtype.kind == "c" and dtype.kind != "c":
        x = x != 0 if dtype.kind == "b" else x.real
    return jax.lax.convert_element_type(x, dtype) if isinstance(x, jax.Array) else x.astype(dtype)


def lower(op_type: str, definition: Function, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """Trace one op whose NumPy kernel is ``definition``. An exception means that JAX cannot do it."""
    if is_users(definition):
        if definition.jax_kernel is None:  # type: ignore[attr-defined]
            raise NotImplementedError(op_type)
        result = definition.jax_kernel(*inputs, **attrs)  # type: ignore[attr-defined]
        results = tuple(result) if isinstance(result, tuple | list) else result
        return jax.tree.map(lambda x: cast(x, jnp.result_type(x)), results)
    function, policy = KERNELS[op_type]
    dtypes = policy([kind_of(x) for x in inputs])
    result = function(*map(cast, inputs, dtypes), **attrs)
    if isinstance(result, tuple | list):
        return tuple(result)
    return cast(result, dtypes[-1]) if len(dtypes) > len(inputs) else result


def is_users(definition: Function) -> bool:
    return hasattr(definition, "jax_kernel")


def has_users_kernel(definition: Function) -> bool:
    """Whether a failure to trace the op is the user's to see, and no reason to run it on the host."""
    return getattr(definition, "jax_kernel", None) is not None


_conditions: ContextVar[list[Any]] = ContextVar("conditions")


def require(condition: Any) -> None:
    """Say that the result is NumPy's only if all of ``condition`` is true.

    XLA cannot raise. When a condition fails the work is redone on the host, where NumPy raises.
    """
    if isinstance(condition, jax.Array) or not np.all(condition):
        _conditions.get().append(jnp.all(condition))


@contextmanager
def tracing() -> Iterator[list[Any]]:
    """The setting in which kernels are traced. It collects their conditions."""
    token = _conditions.set([])
    try:
        # JAX's own default rounds the factors of a float32 product on GPUs and TPUs.
        precision = jax.config.jax_default_matmul_precision or "highest"
        with (
            jax.default_matmul_precision(precision),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            yield _conditions.get()
    finally:
        _conditions.reset(token)


def all_hold(conditions: Sequence[Any]) -> Any:
    """One flag for ``conditions``, or ``None`` if there is nothing to check."""
    return functools.reduce(jnp.logical_and, conditions) if conditions else None
