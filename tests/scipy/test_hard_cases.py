"""Singular matrices, ties and zeros. Each gradient is taken in both modes, eager and compiled."""

import itertools

import numpy as np
import pytest
from numpy import linalg

import tape
from tape.errors import NoGradientError
from tape.scipy import linalg as scipy_linalg
from tape.scipy import special, stats
from tests.op_table import values

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def forward(f):
    def gradient(x):
        basis = np.eye(x.size).reshape(x.size, *x.shape)
        return np.stack([tape.jvp(f, (x,), (e,))[1] for e in basis]).reshape(x.shape)

    return gradient


def compiled(f):
    step = tape.function(tape.grad(f))
    return lambda x: [step(x), step(x), step(x)][-1]


@pytest.fixture(params=[tape.grad, forward, compiled], ids=["reverse", "forward", "compiled"])
def gradient(request):
    return lambda f, x: np.asarray(request.param(f)(np.array(x, float)))


def rotated(*diagonal):
    """A symmetric matrix whose repeated eigenvalues agree only to rounding."""
    q = linalg.qr(values(len(diagonal), len(diagonal))).Q
    return (q * diagonal) @ q.T


def folded(symmetric):
    """The gradient of a function that reads the lower triangle, from that of a symmetric argument."""
    return np.tril(symmetric) + np.tril(symmetric, -1)


def leibniz(a):
    """The determinant as a polynomial, which Tape differentiates with no matrix rule."""
    orders = np.array(list(itertools.permutations(range(len(a)))))
    return np.sum(linalg.det(np.eye(len(a))[orders]) * np.prod(a[np.arange(len(a)), orders], axis=1))


def reassembled_svd(a):
    u, s, vh = linalg.svd(a)
    return np.sum((u * s) @ vh)


def reassembled_eigh(a):
    w, v = linalg.eigh((a + a.T) / 2)
    return np.sum((v * w) @ v.T)


EXACT = {
    "det, singular": (linalg.det, [[1, 3], [2, 6]], [[6, -2], [-3, 1]]),
    "det, singular and larger": (linalg.det, np.diag([2, 3, 4, 0]), np.diag([0, 0, 0, 24])),
    "det, underflowing": (lambda a: linalg.det(a) * 1e300, 1e-100 * np.eye(4), np.eye(4)),
    "eigvalsh, repeated": (lambda a: np.sum(linalg.eigvalsh(a) ** 2), np.eye(2), 2 * np.eye(2)),
    "eigh, values only": (lambda a: np.sum(linalg.eigh(a)[0] ** 2), rotated(2, 2, 5), folded(2 * rotated(2, 2, 5))),
    "eigvals, repeated": (lambda a: np.sum(np.real(linalg.eigvals(a) ** 2)), np.eye(2), 2 * np.eye(2)),
    "eigh, ties unused": (lambda a: linalg.eigh(a)[1][0, 2], np.diag([1, 1, 3]), np.eye(3, k=-2) / 2),
    "svdvals, repeated": (lambda a: np.sum(linalg.svdvals(a) ** 2), np.eye(3, 2), 2 * np.eye(3, 2)),
    "svd, ties unused": (lambda a: linalg.svd(a).U[1, 0], np.diag([2, 0, 0]), np.outer([0, 0.5, 0], [1, 0, 0])),
    "svd, one zero": (reassembled_svd, np.diag([2, 0]), np.ones((2, 2))),
    "spectral norm, tied": (lambda a: linalg.norm(a, 2), np.eye(2), np.eye(2) / 2),
    "pinv, tied": (lambda a: np.sum(linalg.pinv(a, rcond=1e-3)), np.eye(2), -np.ones((2, 2))),
    "sqrtm, tied": (lambda a: np.sum(scipy_linalg.sqrtm(a)), np.eye(2), np.full((2, 2), 0.5)),
    "expm, defective": (lambda a: np.trace(scipy_linalg.expm(a)), [[0, 1], [0, 0]], [[1, 0], [1, 1]]),
    "norm squared at zero": (lambda x: linalg.norm(x) ** 2, np.zeros(3), np.zeros(3)),
    "norm of rows": (lambda x: np.sum(linalg.norm(x, axis=1)), [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
    **{f"norm {p} at zero": (lambda x, p=p: linalg.norm(x, p), np.zeros(2), np.zeros(2)) for p in (1, 3, 0.5, np.inf)},
    **{
        f"matrix norm {p} at zero": (lambda a, p=p: linalg.norm(a, p), np.zeros((2, 2)), np.zeros((2, 2)))
        for p in ("fro", "nuc", 2, 1)
    },
    "xlogy at zero": (lambda y: special.xlogy(0, y), 0, 0),
    "xlog1py at minus one": (lambda y: special.xlog1py(0, y), -1, 0),
    "rel_entr at zero": (lambda y: special.rel_entr(0, y), 0, 0),
    "kl_div at zero": (lambda y: special.kl_div(0, y), 0, 1),
    "boxcox at power zero": (lambda p: special.boxcox(np.e, p), 0, 0.5),
    "logsumexp of impossible states": (
        lambda x: special.logsumexp(special.logsumexp(x, axis=1)),
        [[-np.inf, -np.inf], [-np.inf, 1]],
        [[0, 0], [0, 1]],
    ),
    "logsumexp by a zero weight": (lambda b: special.logsumexp(np.log([2.0, 6]), b=b), [1, 0], [1, 3]),
    "log_softmax with a masked logit": (lambda x: special.log_softmax(x)[0], [0, 0, -np.inf], [0.5, -0.5, 0]),
    "cdf at infinity": (lambda s: np.sum(stats.norm.cdf([-np.inf, np.inf], scale=s)), 2, 0),
    "t.cdf at zero": (lambda x: stats.t.cdf(x, 1) + stats.t.logsf(x, 1), 0, -1 / np.pi),
    "laplace.cdf at zero": (stats.laplace.cdf, 0, 0.5),
    "density outside the support": (lambda a: np.sum(stats.gamma.pdf([-1.0, 0.0], a)), 2, 0),
    "poisson at a mean of zero": (lambda mu: np.sum(stats.poisson.pmf([0, 1, 2], mu) * [1, 10, 100]), 0, 9),
    "binom at p = 1": (lambda p: stats.binom.pmf(2, 3, p), 1, -3),
    "half-open truncnorm": (lambda s: stats.truncnorm.logpdf(0.0, 0, np.inf / s, scale=s), 2, -0.5),
}  # fmt: skip


@pytest.mark.parametrize("name", EXACT)
def test_exact_gradient(name, gradient):
    f, x, expected = EXACT[name]
    np.testing.assert_allclose(gradient(f, x), expected, atol=1e-12)


@pytest.mark.parametrize("f", [reassembled_svd, reassembled_eigh])
@pytest.mark.parametrize("a", [np.eye(2), np.zeros((2, 2)), rotated(1, 1, 4), rotated(0, 0, 4)])
def test_vectors_of_a_tie_never_give_a_wrong_finite_gradient(f, a, gradient):
    result = gradient(f, a)
    assert np.all(np.isnan(result) | np.isclose(result, 1))


def test_a_defective_eigenvalue_has_no_gradient(gradient):
    assert np.isnan(gradient(lambda a: np.sum(np.real(linalg.eigvals(a) ** 2)), [[1, 1], [0, 1]])).any()


def test_second_derivative_at_repeated_eigenvalues_is_right_or_nan():
    second = tape.hvp(lambda a: np.sum(linalg.eigvalsh(a) ** 2), (np.eye(2),), (np.ones((2, 2)),))
    assert np.all(np.isnan(second) | np.isclose(second, [[2, 0], [4, 2]]))


@pytest.mark.parametrize(("n", "rank"), [(2, 1), (3, 1), (4, 3), (4, 2), (4, 0), (5, 2)])
def test_higher_derivatives_of_a_singular_determinant(n, rank, gradient):
    a, ours, exact = values(n, rank) @ values(rank, n), linalg.det, leibniz
    for seed in range(3):
        np.testing.assert_allclose(gradient(ours, a), tape.grad(exact)(a), atol=1e-10)
        along = lambda f, e=values(n, n, seed=seed): lambda a: np.sum(tape.grad(f)(a) * e)  # noqa: B008
        ours, exact = along(ours), along(exact)


def test_mixed_derivative_of_xlogy_at_zero():
    assert tape.grad(lambda x: tape.grad(lambda y: special.xlogy(x, y))(4.0))(0.0) == 0.25


def test_a_missing_gradient_is_an_error_only_when_it_is_needed(gradient):
    assert gradient(lambda x: special.hyp1f1(tape.tensor(2.0), 4.0, x), 0) == 0.5
    with pytest.raises(NoGradientError, match="hyp1f1 has no gradient with respect to a"):
        gradient(lambda a: special.hyp1f1(a, 4.0, 1.0), 2)
