"""JAX kernels for stacks of matrices and Fourier transforms. Where LAPACK reports a failure, JAX gives NaN."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tape.backends.jax_backend.lowering import DType, Function, Kind, cast, kernel, promoted, require
from tape.backends.linalg_kernels import cofactor_by_svd, repeated


def _lapack(kinds: Sequence[Kind]) -> Sequence[DType]:
    """``np.linalg`` takes integers as float64, and refuses half precision."""
    dtypes = [np.dtype(float if np.dtype(kind).kind in "biu" else kind) for kind in kinds]
    if any(dtype.char not in "fdFD" for dtype in dtypes):
        raise NotImplementedError
    return promoted(dtypes)


def _can_fail(op_type: str, function: Function) -> None:
    @kernel(op_type, policy=_lapack)
    def checked(*inputs: Any, **attrs: Any) -> Any:
        result = function(*inputs, **attrs)
        for part in jax.tree.leaves(result):
            require(jnp.isfinite(part))
        return result


def _solve(a: Any, b: Any) -> Any:
    return jnp.linalg.solve(*_stacked_alike(a, b))


def _stacked_alike(a: Any, b: Any) -> list[Any]:
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return [jnp.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (a, b)]


def _solve_triangular(a: Any, b: Any, lower: bool) -> Any:
    return lax.linalg.triangular_solve(*_stacked_alike(a, b), left_side=True, lower=lower)


def _eig(a: Any) -> Any:
    if jax.default_backend() == "tpu":
        raise NotImplementedError
    return jnp.linalg.eig(a)


def _frechet(a: Any, e: Any, function: str) -> Any:
    if function != "expm":
        raise NotImplementedError
    a, e = jnp.broadcast_arrays(a, e)
    return jax.jvp(jax.scipy.linalg.expm, [a], [e])[1]


_can_fail("expm", jax.scipy.linalg.expm)
_can_fail("frechet", _frechet)
_can_fail("solve", _solve)
_can_fail("solve_triangular", _solve_triangular)
_can_fail("inv", jnp.linalg.inv)
_can_fail("pinv", jnp.linalg.pinv)
_can_fail("cholesky", lambda a: jnp.linalg.cholesky(a, symmetrize_input=False))
_can_fail("eig", _eig)
_can_fail("eigh", lambda a, **attrs: jnp.linalg.eigh(a, **attrs, symmetrize_input=False))
_can_fail("eigvalsh", lambda a, **attrs: jnp.linalg.eigvalsh(a, **attrs, symmetrize_input=False))
_can_fail("svd", jnp.linalg.svd)
_can_fail("svdvals", jnp.linalg.svdvals)
for _name in ("det", "slogdet", "qr"):
    kernel(_name, policy=_lapack)(getattr(jnp.linalg, _name))
kernel("lu_factor", policy=_lapack)(lambda a: lax.linalg.lu(a)[:2])
kernel("lu_permutation")(lambda a, length: cast(lax.linalg.lu_pivots_to_permutation(a, length), np.intp))
kernel("repeated")(repeated)
kernel("no_derivative")(lambda x, condition: x)


@kernel("cofactor", policy=_lapack)
def _cofactor(a: Any, *directions: Any) -> Any:
    a = jnp.asarray(a)
    if directions:
        return cofactor_by_svd(jnp, a, *directions)
    det = jnp.linalg.det(a)[..., None, None]
    quick = det * jnp.linalg.inv(a).mT
    is_sound = jnp.all(abs(det) >= jnp.finfo(det.dtype).tiny) & jnp.all(jnp.isfinite(quick))
    return lax.cond(is_sound, lambda: quick, lambda: cofactor_by_svd(jnp, a))


def _along_each(transform: Function, x: Any, axes: Sequence[int], norm: str) -> Any:
    """XLA transforms at most three axes at once."""
    x = cast(x, np.result_type(x.dtype, 1j))
    for start in range(0, len(axes), 3):
        x = transform(x, axes=axes[start : start + 3], norm=norm)
    return x


@kernel("fftn", policy=_lapack)
def _fftn(x: Any, axes: Sequence[int], norm: str) -> Any:
    return _along_each(jnp.fft.fftn, x, axes, norm)


@kernel("ifftn", policy=_lapack)
def _ifftn(x: Any, axes: Sequence[int], norm: str) -> Any:
    return _along_each(jnp.fft.ifftn, x, axes, norm)


@kernel("rfftn", policy=_lapack)
def _rfftn(x: Any, axes: Sequence[int], norm: str) -> Any:
    return _fftn(jnp.fft.rfft(x, axis=axes[-1], norm=norm), axes[:-1], norm)


@kernel("irfftn", policy=_lapack)
def _irfftn(x: Any, axes: Sequence[int], norm: str, n: int) -> Any:
    # NumPy ignores the imaginary part of the terms that must be real. cuFFT is undefined unless it is zero.
    x = jnp.moveaxis(_ifftn(x, axes[:-1], norm), axes[-1], -1)
    frequency = np.arange(x.shape[-1])
    x = jnp.where((frequency == 0) | (2 * frequency == n), x.real, x)
    return jnp.moveaxis(jnp.fft.irfft(x, n, norm=norm), -1, axes[-1])


@kernel("dct", policy=_lapack)
def _dct(x: Any, type: int, axis: int) -> Any:
    if type not in (2, 3) or x.dtype.kind == "c":
        raise NotImplementedError
    return (jax.scipy.fft.dct if type == 2 else jax.scipy.fft.idct)(x, axis=axis, norm="ortho")
