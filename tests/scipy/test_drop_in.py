"""Changing the import line is the whole port."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy
from numpy.testing.overrides import get_overridable_numpy_array_functions

import tape
import tape.scipy
from tape.errors import NoGradientError, TapeLinAlgError, TapeTypeError, TapeValueError, UnsupportedError
from tape.numpy._protocols import FUNCTIONS
from tape.scipy import fft, linalg, special, stats
from tests.op_table import positive, values
from tests.support import directional


def test_scipy_loads_only_when_one_of_its_ufuncs_meets_a_tensor():
    program = (
        "import sys, tape; assert 'scipy' not in sys.modules\n"
        "from scipy.special import expit; print(tape.grad(expit)(0.0))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "0.25\n"


def test_every_function_of_numpy_linalg_and_fft_is_covered():
    listed = [
        f for f in get_overridable_numpy_array_functions() if f.__module__ in ("numpy.linalg", "numpy.fft")
    ]
    assert len(listed) > 40
    assert [f.__name__ for f in listed if f not in FUNCTIONS] == []


@pytest.mark.parametrize("name", ["special", "linalg", "stats", "fft"])
def test_every_public_name_is_there(name):
    ours, theirs = getattr(tape.scipy, name), getattr(scipy, name)
    assert [item for item in theirs.__all__ if hasattr(theirs, item) and not hasattr(ours, item)] == []


def test_other_subpackages_are_scipys():
    from tape.scipy.integrate import quad

    from tape.scipy import optimize

    assert optimize.minimize is scipy.optimize.minimize
    assert quad is scipy.integrate.quad


def test_without_tensors_results_are_scipys_own():
    x = positive(4)
    assert type(special.logsumexp(x)) is np.float64
    assert type(linalg.expm(np.eye(2))) is np.ndarray
    assert stats.gamma(2, scale=3).mean() == 6
    assert stats.skewnorm(1).cdf(0) == scipy.stats.skewnorm(1).cdf(0)
    assert isinstance(stats.gamma, stats.rv_continuous)
    assert stats.norm.fit(x) == scipy.stats.norm.fit(x)
    assert stats.t(3).rvs(random_state=1) == scipy.stats.t(3).rvs(random_state=1)
    assert stats.kstest(x, stats.norm(1).cdf) == scipy.stats.kstest(x, scipy.stats.norm(1).cdf)
    assert stats.multivariate_normal([0, 1], seed=1).rvs().shape == (2,)
    assert stats.fit(stats.expon, x, {"scale": (0.1, 9)}).params.scale == pytest.approx(x.mean(), rel=1e-2)


def test_tensors_are_found_in_lists_and_keywords():
    assert tape.grad(lambda t: tape.numpy.linalg.det([[t, 1], [2, t]]))(3.0) == pytest.approx(6)
    assert tape.grad(lambda t: special.logsumexp([t, t]))(3.0) == pytest.approx(1)
    assert tape.grad(lambda t: special.expit([t, t]).sum())(0.0) == pytest.approx(0.5)
    assert tape.grad(lambda m: stats.norm.logpdf(x=1.0, loc=m))(0.0) == 1
    assert tape.grad(lambda m: stats.norm(loc=m).logpdf(x=1.0))(0.0) == 1


def test_a_frozen_distribution_follows_its_variables():
    mean = tape.Variable(0.0)
    prior = stats.norm(mean, 2)
    mean.assign(3.0)
    with tape.GradientTape() as t:
        log = prior.logpdf(5.0)
    assert t.gradient(log, mean).item() == 0.5
    assert prior.mean() == 3


def test_functions_and_distributions_can_be_pickled():
    for item in (special.logsumexp, linalg.expm, fft.dct, stats.norm, stats.dirichlet, tape.numpy.fft.rfft):
        assert pickle.loads(pickle.dumps(item)) is item
    assert pickle.loads(pickle.dumps(stats.norm(1, 2))).cdf(1) == 0.5
    assert pickle.loads(pickle.dumps(stats.norm.cdf))(0) == 0.5


def test_out_receives_a_transform():
    def energy(x):
        out = tape.numpy.zeros(4, complex)
        np.fft.fft(x, out=out)
        return np.sum(abs(out) ** 2)

    np.testing.assert_allclose(tape.grad(energy)(values(4)), 8 * values(4))


def survival_model(np, scipy, theta):
    """Censored lifetimes with a Matérn prior and a Markov chain, written with no thought of Tape."""
    times, shape, scale = positive(6), np.exp(theta[0]), np.exp(theta[1])
    lifetime = scipy.stats.gamma(shape, scale=scale)
    log = np.sum(np.where(times > 1.5, lifetime.logsf(1.5), lifetime.logpdf(times)))
    distance = abs(times[:, None] - times) / scale + 1e-9
    kernel = distance**shape * scipy.special.kv(shape, distance) / scipy.special.gamma(shape) + np.eye(6)
    log += scipy.stats.multivariate_normal(np.zeros(6), kernel).logpdf(times)
    log -= times @ scipy.linalg.cho_solve(scipy.linalg.cho_factor(kernel), scipy.fft.dct(times * scale))
    return log + np.log(scipy.linalg.expm(np.array([[-shape, shape], [scale, -scale]]))[0, 1])


def test_a_scipy_program_is_ported_by_its_imports():
    theta = np.array([0.4, -0.2])
    plain = lambda theta: survival_model(np, scipy, theta)
    step = tape.value_and_grad(lambda theta: survival_model(tape.numpy, tape.scipy, theta))
    compiled = tape.function(step)
    for value, gradient in (step(theta), compiled(theta), compiled(theta), compiled(theta)):
        assert value == pytest.approx(plain(theta), rel=1e-12)
        np.testing.assert_allclose(
            gradient, [directional(plain, [theta], [e])[0] for e in np.eye(2)], rtol=1e-7
        )


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda a: np.linalg.inv(a[:1]), TapeLinAlgError, r"same length, but the shape is \(1, 2\)"),
        (lambda a: np.linalg.inv(a), TapeLinAlgError, "Singular"),
        (lambda a: linalg.cholesky(-a), TapeLinAlgError, "not positive definite"),
        (lambda a: np.linalg.norm(a, 3), TapeValueError, "Invalid norm order 3"),
        (lambda a: np.linalg.qr(a, "raw"), UnsupportedError, "raw"),
        (lambda a: np.fft.fft(a, 0), TapeValueError, "must be positive"),
        (lambda a: np.fft.rfft(a * 1j), TapeTypeError, "real part"),
        (lambda a: fft.dct(a, 7), TapeValueError, "Invalid type 7"),
        (lambda a: linalg.solve(a, np.ones(3)), TapeValueError, "incompatible"),
        (lambda a: linalg.qr(a, pivoting=True), UnsupportedError, "pivoting"),
        (lambda a: linalg.schur(a), UnsupportedError, "scipy.linalg.schur"),
        (lambda a: special.struve(0, a), UnsupportedError, "struve"),
        (lambda a: stats.norm(a).entropy(), UnsupportedError, "entropy"),
        (lambda a: stats.skewnorm.logpdf(a, 1), UnsupportedError, "skewnorm.logpdf"),
        (lambda a: stats.norm.logpdf(a * 1j), TapeTypeError, "real numbers"),
        (lambda a: special.spherical_jn(a, 1.0).sum(), NoGradientError, "integer order"),
        (lambda a: stats.gamma.logpdf(a), TapeTypeError, "'a'"),
        (lambda a: stats.multivariate_normal.logpdf(a, np.ones(3), a), TapeValueError, "does not go with"),
    ],
)
def test_errors_name_their_cause(f, error, message):
    with pytest.raises(error, match=message):
        tape.grad(f)(np.ones((2, 2)))
