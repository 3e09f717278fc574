"""Rows for scipy.linalg and scipy.fft. With no tensor among the arguments, each function is SciPy's own."""

from functools import partial

import numpy as np

from tape.scipy import fft, linalg
from tests.op_table import Row, complexes, values
from tests.op_table.linalg import DEFINITE, SQUARE, TALL, WIDE, definite, each, general

COMPLEX = definite(3, 3, make=complexes)
HERMITIAN = (COMPLEX + COMPLEX.conj().T) / 2
SYSTEMS = [(definite(3, 3), values(3)), (COMPLEX, values(3, 2)), (definite(2, 3, 3), complexes(3, 2))]
PIVOTED = each(values(4, 4), complexes(2, 3, 3))
SMALL = each(values(3, 3), complexes(2, 2, 2), np.zeros((2, 2)))


def row(name, samples, edges=(), dynamic=False, **keywords):
    label = ", ".join(f"{key}={value}" for key, value in keywords.items())
    function = partial(getattr(linalg, name), **keywords)
    return Row(f"scipy.linalg.{name}" + (label and f" ({label})"), function, samples, edges, dynamic=dynamic)


def up_to_phase(*args, **keywords):
    w, v = linalg.eigh(*args, **keywords)
    return w, v * np.conj(v[..., :1, :])


def hermitian(f):
    """LAPACK's indefinite solvers are erratic if the diagonal is not real."""
    return lambda a, *rest: f(a - 1j * np.imag(a) * np.eye(a.shape[-1]), *rest)


STRUCTURES = ["sym", "pos", "diagonal", "tridiagonal", "upper triangular", "lower triangular"]
ROWS = [
    row("solve", SYSTEMS, [(definite(3, 3).astype(np.float32), values(3).astype(np.float32))]),
    row("solve", SYSTEMS[:1], transposed=True),
    *(row("solve", SYSTEMS[::2], assume_a=structure) for structure in STRUCTURES),
    Row(
        "scipy.linalg.solve (her)", hermitian(partial(linalg.solve, assume_a="her", lower=True)), SYSTEMS[1:2]
    ),
    row("solve_triangular", [*SYSTEMS, (general(50, 50) + 20 * np.eye(50), values(50, 2))]),
    row("solve_triangular", SYSTEMS, trans="C", lower=True),
    row("solve_triangular", SYSTEMS, trans=1, unit_diagonal=True),
    row("inv", SQUARE),
    Row(
        "scipy.linalg (scalars)",
        lambda a: [linalg.solve(a, a + 1), linalg.expm(a), linalg.cholesky(a)],
        each(np.array(2.0)),
    ),
    row("det", SQUARE, each(np.eye(2, dtype=np.float32))),
    row("cholesky", DEFINITE),
    row("cholesky", DEFINITE, lower=True),
    Row("scipy.linalg.cho_solve", lambda a, b: linalg.cho_solve(linalg.cho_factor(a), b), SYSTEMS[:2]),
    Row("scipy.linalg.cho_solve (lower)", lambda c, b: linalg.cho_solve((c, True), b), SYSTEMS[:1]),
    row("lu_factor", PIVOTED),
    row("lu", PIVOTED + TALL + WIDE),
    row("lu", PIVOTED, permute_l=True),
    row("lu", PIVOTED, p_indices=True),
    *(
        Row(
            f"scipy.linalg.lu_solve (trans={trans})",
            lambda a, b, trans=trans: linalg.lu_solve(linalg.lu_factor(a), b, trans),
            [(values(4, 4), values(4)), (complexes(3, 3), values(3, 2))],
        )
        for trans in (0, 1, 2)
    ),
    row("expm", SMALL, each(values(3, 3).astype(np.float32), np.eye(2, dtype=int))),
    row("sqrtm", SQUARE + each(np.eye(3)), each(np.diag([4.0, -1])), dynamic=True),
    row("logm", SQUARE[::2], dynamic=True),
    row(
        "solve_sylvester", [(general(3, 3), general(2, 2), values(3, 2)), (COMPLEX, COMPLEX, complexes(3, 3))]
    ),
    row("solve_continuous_lyapunov", [(general(3, 3), values(3, 3)), (COMPLEX, complexes(3, 3))]),
    row("solve_discrete_lyapunov", [(values(3, 3) / 5, values(3, 3)), (COMPLEX / 20, complexes(3, 3))]),
    row("eig", each(complexes(3, 3)), each(np.diag([1.0, 2])), dynamic=True),
    row("eigvals", PIVOTED),
    Row("scipy.linalg.eigh", up_to_phase, DEFINITE),
    Row("scipy.linalg.eigh (subset)", partial(up_to_phase, lower=False, subset_by_index=(1, 2)), DEFINITE),
    *(
        Row(
            f"scipy.linalg.eigh (type={kind})",
            partial(up_to_phase, type=kind),
            [(values(3, 3), definite(3, 3))],
        )
        for kind in (1, 2, 3)
    ),
    row("eigvalsh", [*DEFINITE, (COMPLEX + 1, HERMITIAN)]),
    row("eigvalsh", each(values(4, 4)), dynamic=True, subset_by_value=(0, np.inf)),
    row("svd", TALL[:1], full_matrices=False),
    row("svdvals", WIDE),
    row("qr", each(values(4, 3)) + WIDE),
    row("qr", TALL, mode="economic"),
    row("qr", TALL[1:], mode="r"),
    row(
        "lstsq",
        [(values(5, 3), values(5)), (values(4, 2), values(4, 3)), (values(2, 4), values(2))],
        dynamic=True,
    ),
    row("pinv", TALL + WIDE),
    row("pinv", each(np.diag([5, 3, 1.0]) + values(3, 3) / 9), atol=2, return_rank=True),
    row("pinvh", DEFINITE),
    row("norm", each(values(4), complexes(2, 3))),
    row("block_diag", [(values(2, 3), values(), complexes(2)), (values(2, 1, 2), np.ones((2, 1), int))]),
    row("toeplitz", [(complexes(3),), (values(3), values(4))]),
    row("circulant", each(values(4), values(2, 3))),
]

SIGNALS = each(values(3, 4), complexes(2, 3))
for name in [
    "fft",
    "ifft",
    "irfft",
    "hfft",
    "fft2",
    "ifftn",
    "irfft2",
    "hfft2",
    "hfftn",
    "fftshift",
    "dctn",
    "idctn",
    "dstn",
    "idstn",
]:
    ROWS.append(Row(f"scipy.fft.{name}", getattr(fft, name), SIGNALS, each(values(2, 4).astype(np.float32))))
for name in ["rfft", "ihfft", "rfftn", "ihfft2", "ihfftn"]:
    ROWS.append(Row(f"scipy.fft.{name}", partial(getattr(fft, name), norm="forward"), SIGNALS[:1]))


def variants(transform, kind):
    options = [{}, {"norm": "ortho", "n": 5, "axis": 0}, {"norm": "forward", "orthogonalize": True, "n": 3}]
    return lambda x: [transform(x, kind, **keywords) for keywords in options]


ROWS += [
    Row(f"scipy.fft.{name} (type={kind})", variants(getattr(fft, name), kind), SIGNALS[:1])
    for name in ("dct", "idct", "dst", "idst")
    for kind in (1, 2, 3, 4)
]
