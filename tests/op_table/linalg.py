"""Rows for numpy.linalg."""

from functools import partial

import numpy as np
from numpy import linalg

from tests.op_table import Row, complexes, values


def general(*shape, seed=0):
    return values(*shape, seed=seed) + 4 * np.eye(*shape[-2:])


def definite(*shape, make=values):
    """Positive definite in either triangle, though the two triangles differ."""
    a = make(*shape)
    return a @ a.conj().mT / shape[-1] + 2 * np.eye(shape[-1]) + 0.1 * make(*shape, seed=1)


def each(*arrays):
    return [(a,) for a in arrays]


def real_spectrum(n):
    return np.diag(np.arange(n) * 2.0) + 0.1 * values(n, n)


def low_rank(f):
    return lambda x, y: f(x @ y)


SQUARE = each(general(4, 4), general(2, 3, 3), complexes(3, 3) + 3 * np.eye(3))
DEFINITE = each(definite(2, 3, 3), definite(4, 4, make=complexes))
TALL, WIDE = each(values(2, 5, 3), complexes(4, 2)), each(values(3, 5), complexes(2, 2, 3), complexes(2, 7))
ODD = each(
    np.array([[2, 1], [1, 3]]), definite(3, 3).astype(np.float32), np.zeros((0, 2, 2)), np.zeros((0, 0))
)
SINGULAR = each(*(np.outer(np.arange(1.0, n + 1), 2.0 ** np.arange(n)) for n in (2, 3, 4)), np.zeros((4, 4)))
FACTORS = [(values(4, 2), values(2, 3)), (complexes(3, 1), complexes(1, 4))]
VECTORS = each(values(5), complexes(4))

ROWS = [
    Row(
        "linalg.solve (stacks)",
        linalg.solve,
        [(general(2, 3, 3), values(3)), (general(3, 3), complexes(2, 3, 2)), (SQUARE[2][0], values(3, 1))],
    ),
    Row("linalg.inv", linalg.inv, SQUARE, ODD),
    Row("linalg.slogdet (stacks)", linalg.slogdet, SQUARE, ODD + SINGULAR),
    Row("linalg.det", linalg.det, SQUARE + each(values(1, 1), values(2, 2), complexes(2, 4, 4)), ODD),
    Row(
        "linalg.det (singular)",
        linalg.det,
        [*SINGULAR, (np.diag([1.0, 2, 3, 0]),), (np.diag([1j, 2, 0, 0]),)],
    ),
    Row("linalg.cholesky", linalg.cholesky, [*DEFINITE, (definite(50, 50),)], ODD),
    Row("linalg.cholesky (upper)", partial(linalg.cholesky, upper=True), DEFINITE),
    Row("linalg.qr", linalg.qr, SQUARE + TALL + WIDE, ODD),
    Row("linalg.qr (r)", partial(linalg.qr, mode="r"), TALL + WIDE),
    Row("linalg.qr (q)", lambda a: linalg.qr(a).Q, TALL + WIDE),
    Row("linalg.qr (complete)", partial(linalg.qr, mode="complete"), each(values(4, 3), values(2, 3)), TALL),
    Row("linalg.eigh", linalg.eigh, DEFINITE, ODD),
    Row("linalg.eigh (upper)", partial(linalg.eigh, UPLO="U"), DEFINITE),
    Row("linalg.eigvalsh", linalg.eigvalsh, DEFINITE, ODD),
    Row("linalg.eig", linalg.eig, each(complexes(3, 3))),
    Row("linalg.eig (of a real matrix)", linalg.eig, each(values(2, 3, 3), values(4, 4)), dynamic=True),
    Row("linalg.eig (real)", lambda a: [x.real for x in linalg.eig(a)], each(real_spectrum(3))),
    Row("linalg.eigvals", linalg.eigvals, each(values(4, 4), complexes(2, 3, 3))),
    Row("linalg.svd", partial(linalg.svd, full_matrices=False), SQUARE + TALL + WIDE, ODD, tolerance=1e-5),
    Row("linalg.svd (full)", linalg.svd, each(values(3, 3), values(4, 3), values(2, 2, 3)), TALL + WIDE),
    Row("linalg.svd (u)", lambda a: linalg.svd(a).U[..., :2], TALL + WIDE),
    Row("linalg.svd (vh)", lambda a: linalg.svd(a).Vh[..., :2, :], TALL + WIDE),
    Row("linalg.svd (hermitian)", lambda a: linalg.svd(a, hermitian=True), each(values(2, 3, 3))),
    Row("linalg.svd (values)", lambda a: linalg.svd(a, compute_uv=False, hermitian=True), each(values(3, 3))),
    Row("linalg.svdvals", linalg.svdvals, TALL + WIDE, ODD),
    Row("linalg.pinv", linalg.pinv, SQUARE + TALL + WIDE + each(np.eye(3)), ODD),
    Row("linalg.pinv (low rank)", low_rank(partial(linalg.pinv, rtol=None)), FACTORS),
    Row(
        "linalg.pinv (cutoff)", partial(linalg.pinv, rcond=0.3), each(np.diag([5, 3, 1.0]) + values(3, 3) / 9)
    ),
    Row("linalg.pinv (hermitian)", partial(linalg.pinv, hermitian=True), DEFINITE),
    Row(
        "linalg.lstsq",
        linalg.lstsq,
        [(values(5, 3), values(5)), (complexes(4, 2), values(4, 3)), (values(2, 4), complexes(2))],
        [(values(5, 2).astype(np.float32), values(5))],
    ),
    Row("linalg.matrix_rank", linalg.matrix_rank, [], SQUARE + SINGULAR + VECTORS),
    Row("linalg.matrix_rank (tol)", lambda a: linalg.matrix_rank(a, 3.0, hermitian=True), [], DEFINITE),
    Row("linalg.norm", linalg.norm, VECTORS + TALL, ODD + each(np.zeros(3), np.array(-2.0))),
    *(
        Row(f"linalg.norm (vector, {p})", partial(linalg.norm, ord=p), VECTORS, each(np.zeros(2, np.float32)))
        for p in (0, 1, 3, 0.5, -1, np.inf, -np.inf)
    ),
    *(
        Row(f"linalg.norm (matrix, {p})", partial(linalg.norm, ord=p, axis=(2, 0), keepdims=p == 2), TALL[:1])
        for p in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
    ),
    Row("linalg.vector_norm", partial(linalg.vector_norm, axis=(0, -1), ord=3, keepdims=True), TALL),
    Row("linalg.matrix_norm", partial(linalg.matrix_norm, ord="nuc"), TALL + WIDE),
    Row("linalg.cond", linalg.cond, SQUARE + TALL, each(np.zeros((2, 2)))),
    Row("linalg.cond (1)", partial(linalg.cond, p=1), SQUARE, SINGULAR),
    *(
        Row(
            f"linalg.matrix_power ({n})",
            partial(linalg.matrix_power, n=n),
            each(general(2, 3, 3) / 4),
            ODD[:2],
        )
        for n in (-2, 0, 1, 5)
    ),
    Row(
        "linalg.multi_dot",
        lambda *arrays: linalg.multi_dot(arrays),
        [(values(3), values(3, 4), values(4, 2), values(2)), (values(4, 1), complexes(1, 4), values(4, 2))],
    ),
    Row("linalg.tensorinv", partial(linalg.tensorinv, ind=1), each(general(6, 6).reshape(6, 2, 3))),
    Row(
        "linalg.tensorsolve",
        partial(linalg.tensorsolve, axes=(0,)),
        [(general(6, 6).reshape(6, 2, 3), values(2, 3))],
    ),
    Row("linalg.cross", partial(linalg.cross, axis=0), [(values(3, 2), complexes(3, 1))]),
    Row("linalg.outer", linalg.outer, [(values(3), complexes(2))]),
    Row("linalg.diagonal", partial(linalg.diagonal, offset=1), TALL),
    Row("linalg.trace", partial(linalg.trace, offset=-1), TALL),
    Row("linalg.matmul", linalg.matmul, [(values(2, 2, 3), complexes(3))]),
    Row("linalg.matrix_transpose", linalg.matrix_transpose, TALL),
    Row("linalg.tensordot", partial(linalg.tensordot, axes=1), [(values(2, 3), values(3, 4))]),
    Row("linalg.vecdot", partial(linalg.vecdot, axis=0), [(complexes(3, 2), complexes(3, 1))]),
]
