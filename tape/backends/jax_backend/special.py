"""JAX kernels for SciPy's special functions.

Only those are here that agree with SciPy to rounding, at poles and limits too. The others run on the host.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import nn
from jax.scipy import special

from tape.backends.jax_backend.lowering import DType, Function, Kind, kernel, loop_of

_ROOT_HALF = 0.5**0.5


def _real(op_type: str, function: Function, typed_like: str = "") -> None:
    """Declare the kernel of one of SciPy's ufuncs, for real arguments."""
    loop = loop_of(getattr(scipy.special, typed_like or op_type))

    def policy(kinds: Sequence[Kind]) -> Sequence[DType]:
        dtypes = loop(kinds)
        if any(dtype.kind != "f" for dtype in dtypes):
            raise NotImplementedError
        return dtypes

    kernel(op_type, policy=policy)(function)


def _log_ndtr(x: Any) -> Any:
    left = jnp.log(special.erfcx(-x * _ROOT_HALF) / 2) - x * x / 2
    return jnp.where(x > 0, jnp.log1p(-special.ndtr(-x)), left)


def _trigamma(x: Any) -> Any:
    right = special.zeta(2.0, jnp.where(x < 0, 1 - x, x))
    reflected = (np.pi / jnp.sin(np.pi * (x - jnp.rint(x)))) ** 2 - right
    return jnp.where(x < 0, reflected, jnp.where(x == np.inf, 0, right))


def _rel_entr(x: Any, y: Any) -> Any:
    ratio = x / y
    log = jnp.where((ratio > 0.5) & (ratio < 2), jnp.log1p((x - y) / y), jnp.log(x) - jnp.log(y))
    outside = jnp.where(jnp.isnan(x) | jnp.isnan(y), np.nan, jnp.where((x == 0) & (y >= 0), 0, np.inf))
    return jnp.where((x > 0) & (y > 0), x * log, outside)


for _name in (
    "gamma", "gammasgn", "erf", "erfc", "erfcx", "erfinv", "dawsn", "ndtr", "ndtri", "expit", "logit", "spence",
    "xlogy", "xlog1py", "entr", "i0", "i1", "i0e", "i1e",
):  # fmt: skip
    _real(_name, getattr(special, _name))

_real("gammaln", lambda x: jnp.where(jnp.isinf(x), x, special.gammaln(x)))
_real("psi", lambda x: jnp.where(x == 0, -1 / x, special.digamma(x)))
_real("trigamma", _trigamma, typed_like="psi")
_real("log_ndtr", _log_ndtr)
_real("rel_entr", _rel_entr)
_real("log_expit", nn.log_sigmoid)
_real("exp10", lambda x: 10**x)
_real("cosm1", lambda x: -2 * jnp.sin(x / 2) ** 2)
_real("erfcinv", lambda x: -special.ndtri(x / 2) * _ROOT_HALF)
_real("exprel", lambda x: jnp.where(x == 0, 1, jnp.where(x == np.inf, x, jnp.expm1(x) / x)))
_real("huber", lambda d, r: jnp.where(d < 0, np.inf, jnp.where(abs(r) <= d, r * r / 2, d * (abs(r) - d / 2))))
