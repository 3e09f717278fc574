"""``tape.numpy.polynomial`` against NumPy's own, and against numerical derivatives."""

import importlib
import pickle

import numpy as np
import pytest

import tape
import tape.numpy

PREFIXES = {
    "polynomial": "poly", "chebyshev": "cheb", "legendre": "leg", "laguerre": "lag", "hermite": "herm",
    "hermite_e": "herme",
}  # fmt: skip
X, C = np.linspace(-0.9, 0.8, 6), np.random.default_rng(0).normal(size=(6, 2))
CALLS = [
    ("val", (X, C[:, 0]), {}),
    ("val", (X.reshape(2, 3), C), {}),
    ("val", (X[:2], C), {"tensor": False}),
    ("val", (X[0], C[:1, 0]), {}),
    ("vander", (X.reshape(2, 3),), {"deg": 4}),
    ("der", (C,), {"m": 2, "scl": 0.5}),
    ("der", (C,), {"axis": 1}),
    ("der", (C[:2],), {"m": 3}),
    ("fit", (X, C), {"deg": 2, "w": X + 2}),
    ("fit", (X, C[:, 0]), {"deg": 3}),
]


@pytest.mark.parametrize("family", PREFIXES)
@pytest.mark.parametrize(("suffix", "arrays", "options"), CALLS)
def test_values_and_gradients(family, suffix, arrays, options):
    ours, theirs = (
        getattr(getattr(xp.polynomial, family), PREFIXES[family] + suffix) for xp in (tape.numpy, np)
    )
    got = ours(*map(tape.tensor, arrays), **options)
    np.testing.assert_allclose(got.numpy(), theirs(*arrays, **options), atol=1e-12, strict=True)
    tape.check_grads(lambda *args: ours(*args, **options), arrays, order=1)


def test_the_rest_is_numpys():
    module = importlib.import_module("tape.numpy.polynomial.chebyshev")
    chebval = module.chebval
    assert module.Chebyshev is np.polynomial.Chebyshev is tape.numpy.polynomial.Chebyshev
    assert pickle.loads(pickle.dumps(chebval)) is chebval
    assert chebval(0.5, tape.tensor([1, 2], "float32")).dtype == np.float32
