"""The multivariate normal and the Dirichlet distribution."""

import math
from typing import Any

import numpy as np
from scipy import special as sp
from scipy import stats

from tape import ops
from tape.errors import TapeValueError
from tape.numpy import linalg
from tape.numpy._matrices import hermitian_from, substitute
from tape.ops.linalg import pinv
from tape.scipy.stats._distribution import Distribution, double, exp
from tape.tensors import Array

_LOG_2PI = math.log(2 * math.pi)
_RANK_CUTOFF = 1e6 * float(np.finfo(float).eps)  # SciPy's, relative to the largest eigenvalue


def _mean_and_covariance(mean: Any, cov: Any) -> tuple[Array, Array]:
    """The parameters as a vector and a matrix. A scalar or a vector ``cov`` is a diagonal."""
    cov = double(1.0 if cov is None else cov.covariance if isinstance(cov, stats.Covariance) else cov)
    mean = np.zeros(len(cov) if cov.ndim == 2 else 1) if mean is None else double(mean)
    n = mean.size
    if n == 1 and cov.size == 1:
        return mean.reshape(1), cov.reshape((1, 1))
    if mean.ndim != 1 or cov.shape not in ((), (n,), (n, n)):
        raise TapeValueError(f"A mean of shape {mean.shape} does not go with a cov of shape {cov.shape}.")
    return mean, cov if cov.ndim == 2 else cov * np.eye(n)


def _log_volume(factor: Array) -> Array:
    """The log of the normal density's denominator, from the Cholesky factor of the covariance."""
    return np.sum(np.log(np.diagonal(factor))) + len(factor) / 2 * _LOG_2PI


def _singular_logpdf(rows: Array, cov: Array) -> Array:
    """The density within the range of ``cov``, and zero outside it."""
    cov = hermitian_from(cov, lower=True)
    w, inverse = linalg.eigvalsh(ops.stop_gradient(cov)), pinv(cov, rtol=_RANK_CUTOFF)
    cutoff, null = _RANK_CUTOFF * np.max(abs(w)), np.eye(len(cov)) - inverse @ cov
    # Filling the null space in turns the product of the other eigenvalues into a determinant.
    rank, filler = np.sum(w > cutoff), w[-1]
    log_det = linalg.slogdet(cov + filler * null)[1] - (len(cov) - rank) * np.log(filler)
    log = -0.5 * (rank * _LOG_2PI + log_det + np.sum(rows @ inverse * rows, axis=1))
    outside = (linalg.norm(rows @ null, axis=1) > 1e3 * cutoff) & (rank < len(cov))
    return np.where(w[0] < -cutoff, np.nan, np.where(outside, -np.inf, log))


def _normal_logpdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
    mean, cov = _mean_and_covariance(mean, cov)
    x = double(x)
    centred = (x[..., None] if len(mean) == 1 and x.ndim < 2 else x) - mean
    if centred.shape[-1] != len(mean):
        raise TapeValueError(
            f"Points of shape {x.shape} do not have {len(mean)} components on their last axis."
        )
    rows = centred.reshape((-1, len(mean)))
    if allow_singular:
        log = _singular_logpdf(rows, cov)
    else:
        factor = linalg.cholesky(cov)
        # For many points, one product beats a solver that takes them as columns.
        white = (
            linalg.inv(factor) @ rows.T if len(rows) > len(mean) else substitute(factor, rows.T, lower=True)
        )
        log = -0.5 * np.sum(np.square(white), axis=0) - _log_volume(factor)
    return log.reshape([n for n in centred.shape[:-1] if n != 1])[()]


def _dirichlet_logpdf(x: Any, alpha: Any) -> Array:
    x, alpha = double(x), double(alpha)
    if alpha.ndim != 1 or not x.ndim or len(alpha) - len(x) not in (0, 1):
        raise TapeValueError(
            f"x of shape {x.shape} needs an entry for each of alpha {alpha.shape}, or one fewer."
        )
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, axis=0, keepdims=True)])
    terms = sp.xlogy(alpha.reshape((-1, *[1] * (x.ndim - 1))) - 1, x)
    log = np.sum(terms, axis=0) + sp.gammaln(np.sum(alpha)) - np.sum(sp.gammaln(alpha))
    on_simplex = (abs(np.sum(x, axis=0) - 1) <= 1e-6) & np.all(x >= 0, axis=0)
    return np.squeeze(np.where(on_simplex & np.all(alpha > 0), log, np.nan))[()]


class Multivariate(Distribution):
    """A distribution of vectors, of which only the density takes tensors."""

    def __init__(self, name: str, logpdf: Any) -> None:
        super().__init__(getattr(stats, name), name)
        self._offer("logpdf", logpdf)
        self._offer("pdf", lambda *args, **kwargs: exp(logpdf(*args, **kwargs))[()])


multivariate_normal = Multivariate("multivariate_normal", _normal_logpdf)
dirichlet = Multivariate("dirichlet", _dirichlet_logpdf)
