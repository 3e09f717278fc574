"""JAX kernels for elementwise ops, reductions and changes of shape."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tape.backends.jax_backend.lowering import DType, Function, Kind, cast, kernel, loop_of, promoted, require


def ufunc_kernel(ufunc: np.ufunc) -> Callable[[Function], Function]:
    return kernel(ufunc.__name__, policy=loop_of(ufunc))


for _ufunc in vars(np).values():
    if isinstance(_ufunc, np.ufunc) and hasattr(jnp, _ufunc.__name__):
        ufunc_kernel(_ufunc)(getattr(jnp, _ufunc.__name__))


@ufunc_kernel(np.power)
@ufunc_kernel(np.float_power)
def _power(x: Any, y: Any) -> Any:
    if y.dtype.kind in "iu":  # NumPy refuses a negative exponent, and JAX reads only six bits of it
        require((y >= 0) & (y < 64))
    result = jnp.power(x, jnp.asarray(y))
    return jnp.where((x == 0) & (y.real > 0), 0, result) if x.dtype.kind == "c" else result


@ufunc_kernel(np.divide)
def _divide(x: Any, y: Any) -> Any:
    quotient = jnp.divide(x, y)
    if quotient.dtype.kind == "c":
        return quotient
    # XLA turns (a / b) / b into a / (b * b), which can underflow. This no-op stops it, and still fuses.
    limits = jnp.finfo(quotient.dtype)
    return lax.reduce_precision(quotient, limits.nexp, limits.nmant)


@ufunc_kernel(np.floor_divide)
def _floor_divide(x: Any, y: Any) -> Any:
    result = jnp.floor_divide(x, y)
    return jnp.where(y == 0, 0, result) if y.dtype.kind in "iu" else result


def _on_magnitudes(function: Any) -> Any:
    """JAX's Euclid never ends on the least signed integer, whose absolute value is negative."""
    return lambda *xs: function(*(cast(jnp.abs(x), f"u{x.dtype.itemsize}") for x in xs))


ufunc_kernel(np.gcd)(_on_magnitudes(jnp.gcd))
ufunc_kernel(np.lcm)(_on_magnitudes(jnp.lcm))


def _chooser(wins: Any, builtin: Any) -> Any:
    """On the CPU, XLA may fuse its own maximum and minimum into a library that skips NaN."""
    return lambda x, y: builtin(x, y) if x.dtype.kind in "biuc" else jnp.where(wins(x, y) | (x != x), x, y)


ufunc_kernel(np.maximum)(_chooser(jnp.greater, jnp.maximum))
ufunc_kernel(np.minimum)(_chooser(jnp.less, jnp.minimum))


@kernel("tanh_slope", policy=loop_of(np.cosh))
def _tanh_slope(x: Any) -> Any:
    if x.dtype.kind == "c":
        return jnp.square(1 / jnp.cosh(x))
    small = jnp.exp(-2 * jnp.abs(x))
    return 4 * small / jnp.square(1 + small)


def _selection(kinds: Sequence[Kind]) -> list[DType]:
    return [np.dtype(bool), *promoted(kinds[1:])]


kernel("where", policy=_selection)(jnp.where)
kernel("astype")(cast)
kernel("nan_to_num")(jnp.nan_to_num)
kernel("real")(jnp.real)
kernel("imag")(jnp.imag)
kernel("identity", "stop_gradient", "copy")(lambda x: x)


@kernel("complex", policy=promoted)
def _complex(x: Any, y: Any) -> Any:
    part = np.finfo(np.result_type(x.dtype, 1j)).dtype
    return lax.complex(*jnp.broadcast_arrays(cast(x, part), cast(y, part)))


@kernel("to_device")
def _to_device(x: Any, device: Any, source: Any, split: bool) -> Any:
    """A graph runs on one device, so a move changes at most how a value is laid out there."""
    mesh = next((end for end in (device, source) if hasattr(end, "sharded")), None)
    return x if mesh is None else lax.with_sharding_constraint(x, (mesh.sharded if split else mesh).sharding)


kernel("reshape")(lambda x, shape: jnp.reshape(x, shape))
kernel("transpose")(lambda x, axes: jnp.transpose(x, axes))
kernel("broadcast_to")(lambda x, shape: jnp.broadcast_to(x, shape))
kernel("concatenate", policy=promoted)(lambda *arrays, axis: jnp.concatenate(arrays, axis))
kernel("stack", policy=promoted)(lambda *arrays, axis: jnp.stack(arrays, axis))


def _accumulator(kinds: Sequence[Kind]) -> list[DType]:
    """Sums and products of small integers are taken in the widest type of their kind."""
    dtype = np.dtype(kinds[0])
    return [np.zeros(0, dtype).sum().dtype if dtype.kind in "biu" else dtype]


for _name in ("sum", "prod", "cumsum", "cumprod"):
    kernel(_name, policy=_accumulator)(getattr(jnp, _name))
for _name in ("any", "all", "argmax", "argmin"):
    kernel(_name)(getattr(jnp, _name))


def _extreme(reduce: Any, x: Any, **attrs: Any) -> Any:
    if x.dtype.kind in "biu":
        return reduce(x, **attrs)
    # On the CPU, XLA hands a large reduction to a library that skips NaN.
    return jnp.where(jnp.any(jnp.isnan(x), **attrs), cast(np.nan, x.dtype), reduce(x, **attrs))


kernel("max")(partial(_extreme, jnp.max))
kernel("min")(partial(_extreme, jnp.min))


@kernel("product_of_others")
def _product_of_others(x: Any, total: Any, axis: int) -> Any:
    x = jnp.moveaxis(x, axis, 0)
    before: Function = lambda x: jnp.cumprod(jnp.concatenate([jnp.ones_like(x[:1]), x[:-1]]), 0)
    return jnp.moveaxis(before(x) * before(x[::-1])[::-1], 0, axis)


@kernel("recurrence", policy=promoted)
def _recurrence(factor: Any, term: Any, axis: int) -> Any:
    factor, term = jnp.moveaxis(factor, axis, 0), jnp.moveaxis(term, axis, 0)
    factor = jnp.concatenate([jnp.ones_like(term[:1]), jnp.broadcast_to(factor, term[1:].shape)])
    compose = lambda first, then: (first[0] * then[0], first[1] * then[0] + then[1])
    return jnp.moveaxis(lax.associative_scan(compose, (factor, term))[1], 0, axis)


@kernel("convolve", policy=promoted)
def _convolve(a: Any, v: Any, mode: str) -> Any:
    if a.dtype.kind in "biu":  # JAX would round them to floats
        raise NotImplementedError
    return jnp.vectorize(partial(jnp.convolve, mode=mode), signature="(n),(m)->(k)")(a, v)


kernel("partition")(lambda x, kth, axis: jnp.sort(x, axis))


@kernel("argsort")
def _argsort(x: Any, axis: int, stable: bool) -> Any:
    return jnp.argsort(x, axis, stable=True)


@kernel("argpartition")
def _argpartition(x: Any, kth: Any, axis: int) -> Any:
    np.zeros(x.shape[axis], bool).partition(kth)  # NumPy's check of kth
    return jnp.argsort(x, axis, stable=True)  # a full sort is one of the valid partitions


@kernel("searchsorted", policy=promoted)
def _searchsorted(a: Any, v: Any, side: str) -> Any:
    search: Function = partial(jnp.searchsorted, side=side)
    if a.ndim > 1:  # under vmap
        search = jnp.vectorize(search, signature="(n),()->()")
    return cast(search(a, v), np.intp)
