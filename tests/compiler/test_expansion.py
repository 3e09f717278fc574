"""Ops whose kernels are Python must still run inside native code, and give what eager code gives."""

import itertools

import numpy as np
import pytest
from scipy import special

import tape
from tests.compiler.support import assert_same, warm

FUNCTIONS = {
    "prod": lambda x: np.prod(x * (x > 0.3), axis=1),
    "cumprod": lambda x: np.cumprod(x * (x > 0.3), axis=1) * np.cumprod(x, axis=0),
    "digamma": lambda x: special.digamma(5 * x - 2),
    "betaln": lambda x: special.betaln(1e3 * x**9, x[0]),
    "pinv": lambda x: np.linalg.pinv(x) ** 2,
    "lstsq": lambda x: np.linalg.lstsq(x[0].T, x[1].T)[0] ** 2,
    "eigh": lambda x: np.linalg.eigh(x[..., :4], "U")[1] ** 2 * x[..., :4],
    "eigvalsh": lambda x: np.linalg.eigvalsh(x[..., :4]) ** 3,
    "svd": lambda x: np.linalg.svd(x)[2][..., :4, :] ** 2 * x,
    "nuclear norm": lambda x: np.linalg.norm(x.mT, "nuc", axis=(1, 2)),
    "qr": lambda x: np.linalg.qr(x)[1] ** 2 * x + np.linalg.qr(x.mT, "complete")[0][..., :4, :] ** 2 * x,
    "det": lambda x: np.linalg.det(x[..., :4]),
    "eig": lambda x: abs(np.linalg.eig(x[..., :4])[0]) ** 3,
    "complex eigh": lambda x: abs(np.linalg.eigh(x[..., :4] + 1j * x[..., 1:])[1]) * x[..., :4],
    "complex solve": lambda x: abs(np.linalg.solve(x[0, :, :4] + 1j * np.eye(4), x * (1 + 2j))),
    "complex svd": lambda x: np.linalg.svdvals(x + 1j * x[::-1] ** 2) ** 3,
    "complex slogdet": lambda x: np.linalg.slogdet(x[..., :4] + 1j * np.eye(4))[1],
    "hypot": lambda x: np.hypot(x, x[0] * (x[0] > 0.5)),
    "nan_to_num": lambda x: np.nan_to_num(np.where(x > 0.5, np.nan, x), nan=2.0) ** 2,
    "in a loop": lambda x: tape.scan(lambda c, row: (c * np.prod(row) + 1, c), x[0, 0, 0], x[0])[1],
}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_stay_inside_native_code(name, dtype):
    plain = tape.value_and_grad(lambda x: np.sum(FUNCTIONS[name](x)))
    compiled, (x, y) = tape.function(plain), np.random.default_rng(0).random((2, 3, 4, 5)).astype(dtype)
    warm(compiled, x)
    assert_same(warm(compiled, y), plain(y), rtol=2e-3 if dtype == "f4" else 1e-10)
    assert "outside native code: nothing" in compiled.explain()


@pytest.mark.parametrize("shape", [(1, 1, 2), (3, 5, 7), (16, 24, 64)])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_fourier_transforms(shape, dtype, monkeypatch):
    if shape != (3, 5, 7) or dtype == "f8":
        monkeypatch.setattr("tape.backends.native.rules.fourier._HALVE_FROM", 1)

    def transforms(x):
        results = []
        for axes, norm in zip([(2,), (0, 2), (2, 1, 0), (1, 2)], itertools.cycle([None, "ortho", "forward"])):
            options = {"s": [shape[axis] for axis in axes], "axes": axes, "norm": norm}
            z = np.fft.fftn(x[::-1], **options)
            results += [z, np.fft.rfftn(x, **options), np.fft.ifftn(z * x, **options)]
            results += [np.fft.irfftn(z, **options), np.fft.irfftn(x, **options)]
            results += [np.fft.ifftn(x.astype(z.dtype), **options), np.fft.fftn(x + 1, **options).real]
            results += [f(z * (x + 1j), **options).real for f in (np.fft.fftn, np.fft.ifftn)]
        return [*results, np.fft.fft(np.broadcast_to(x[0], shape).T)]

    x = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)
    compiled = tape.function(transforms)
    for got, expected in zip(warm(compiled, x), transforms(x), strict=True):
        error = 30 * np.finfo(expected.dtype).eps * np.abs(expected).max()
        np.testing.assert_allclose(got, expected, rtol=0, atol=error, strict=True)
    assert "outside native code: nothing" in compiled.explain()


@pytest.mark.parametrize(
    ("f", "bad"),
    [(np.linalg.svdvals, np.nan), (np.linalg.eig, np.inf), (np.linalg.inv, 0j), (np.linalg.cholesky, 0j)],
)
def test_a_decomposition_that_fails_raises_as_numpy_does(f, bad):
    compiled = tape.function(lambda a: f(a))
    warm(compiled, np.eye(3, dtype=type(bad)))
    with pytest.raises(np.linalg.LinAlgError):
        compiled(np.full((3, 3), bad))
