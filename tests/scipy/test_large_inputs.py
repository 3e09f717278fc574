"""Large inputs take other kernels than the op table's samples do."""

import numpy as np
import pytest
import scipy

import tape
from tape.errors import TapeLinAlgError
from tape.scipy import linalg, special
from tests.op_table import complexes, positive, values
from tests.support import assert_same


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_stacks_of_tiny_matrices(n, dtype):
    a, b = values(500, n, n).astype(dtype), values(500, n, 2).astype(dtype)
    a[0] = np.eye(n)[::-1]
    for f in (np.linalg.inv, np.linalg.slogdet, lambda a: np.linalg.solve(a, b)):
        assert_same(f(tape.tensor(a)), f(a), rtol=1e4 * np.finfo(dtype).eps)
    a[7] = 0
    assert np.linalg.slogdet(tape.tensor(a)).logabsdet[7] == -np.inf
    with pytest.raises(TapeLinAlgError, match="Singular"):
        np.linalg.inv(tape.tensor(a))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, int])
def test_special_functions_shared_between_threads(dtype):
    x = (3 * positive(3, 30_001)).astype(dtype)
    for name, others in [("gammaln", ()), ("expit", ()), ("xlogy", (2,)), ("beta", (positive(2, 1, 1),))]:
        assert_same(getattr(special, name)(*others, tape.tensor(x)), getattr(scipy.special, name)(*others, x))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vectorised_functions_at_extremes(dtype):
    x = np.repeat([-np.inf, -800, -30, -9, -1, 0, 1e-9, 2, 9, 30, 800, np.inf, np.nan], 500).astype(dtype)
    for name, others in [
        ("expit", ()),
        ("log_expit", ()),
        ("log_ndtr", ()),
        ("xlogy", (0,)),
        ("xlogy", (x,)),
    ]:
        actual, expected = (
            getattr(special, name)(*others, tape.tensor(x)),
            getattr(scipy.special, name)(*others, x),
        )
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual, expected, rtol=200 * np.finfo(dtype).eps)


def test_trigamma_of_a_large_array():
    x = np.geomspace(1e-8, 1e12, 600)
    np.testing.assert_allclose(
        tape.grad(lambda x: special.psi(x).sum())(x), scipy.special.zeta(2, x), rtol=1e-14
    )


@pytest.mark.parametrize("name", ["fft", "ifft2", "rfft2", "irfft", "irfft2"])
def test_transforms_shared_between_threads(name):
    f, x = getattr(np.fft, name), complexes(300, 257) if name.startswith("i") else values(300, 257)
    assert_same(f(tape.tensor(x), norm="ortho"), f(x, norm="ortho"))


@pytest.mark.parametrize("scale", [1e-9, 1, 40, 1e5])
def test_the_gradient_of_expm_at_any_scale(scale):
    rates = scale * (np.tril(positive(4, 4), -1) - np.diag([9, 5, 3, 1e-5]))
    weights = 1e12 * values(4, 4)
    gradient = tape.grad(lambda a: np.sum(linalg.expm(a) * weights))(rates)
    expected = scipy.linalg.expm_frechet(rates.T, weights)[1]
    np.testing.assert_allclose(gradient, expected, atol=1e-9 * abs(expected).max())
