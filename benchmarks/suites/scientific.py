"""Gradients of linear algebra, Fourier transforms, special functions and distributions, small and large."""

import importlib

import numpy as np

from benchmarks.suite import Row, Suite, normal

suite = Suite(engines=("tape", "tape.function", "torch"))


def definite(rng, *shape):
    a = normal(rng, *shape, shape[-1])
    return a @ a.mT / shape[-1] + np.eye(shape[-1])


def scipy_part(engine, name):
    """The engine's counterpart of a SciPy subpackage."""
    return importlib.import_module(engine.special_module.replace("special", name))


def add(name, objective, **sizes):
    """Add a row for each size. ``objective(engine, x, data)`` is differentiated by ``x``."""

    def build(engine):
        return engine.gradient_step(lambda x, data: engine.xp.sum(objective(engine, x, data)))

    for size, inputs in sizes.items():
        suite.rows[f"{name}_{size}"] = Row(inputs, build, watched=True)


def triangular_solve(e, a, b):
    if e.library == "torch":
        return e.xp.linalg.solve_triangular(a, b, upper=False)
    return scipy_part(e, "linalg").solve_triangular(a, b, lower=True)


def expm(e, a):
    return e.xp.linalg.matrix_exp(a) if e.library == "torch" else scipy_part(e, "linalg").expm(a)


def symmetric(a):
    """Engines differ in which triangle gets the gradient of a symmetric argument."""
    return a + a.mT


MATRIX_FUNCTIONS = {
    "solve": lambda e, a, b: e.xp.linalg.solve(a, b[..., :2]) ** 2,
    "inv": lambda e, a, b: e.xp.linalg.inv(a) * b,
    "det": lambda e, a, b: e.xp.linalg.det(a),
    "slogdet": lambda e, a, b: e.xp.linalg.slogdet(a)[1],
    "cholesky": lambda e, a, b: e.xp.linalg.cholesky(symmetric(a)) * b,
    "triangular": lambda e, a, b: triangular_solve(e, a, b) ** 2,
    "qr": lambda e, a, b: e.xp.linalg.qr(a)[0] ** 2 * b,
    "eigh": lambda e, a, b: e.xp.linalg.eigh(symmetric(a))[1] ** 2 * b,
    "eigvalsh": lambda e, a, b: e.xp.linalg.eigvalsh(symmetric(a)) ** 3,
    "svd": lambda e, a, b: e.xp.linalg.svd(a)[0] ** 2 * b,
    "pinv": lambda e, a, b: e.xp.linalg.pinv(a) * b,
    "norm": lambda e, a, b: e.xp.linalg.norm(a, axis=-1),
    "expm": lambda e, a, b: expm(e, a) * b,
}
for name, objective in MATRIX_FUNCTIONS.items():
    add(
        name,
        objective,
        small=lambda rng: (definite(rng, 6), normal(rng, 6, 6)),
        large=lambda rng: (definite(rng, 256), normal(rng, 256, 256)),
        stack=lambda rng: (definite(rng, 1000, 3), normal(rng, 1000, 3, 3)),
    )

TRANSFORMS = {
    "fft": lambda e, x, w: e.xp.fft.fft(x).real * w,
    "fft2": lambda e, x, w: abs(e.xp.fft.fft2(x)) * w,
    "filter": lambda e, x, w: e.xp.fft.irfft(e.xp.fft.rfft(x) * w[0, : w.shape[1] // 2 + 1]) * w,
}
for name, objective in TRANSFORMS.items():
    add(
        name,
        objective,
        small=lambda rng: (normal(rng, 4, 32), normal(rng, 4, 32)),
        large=lambda rng: (normal(rng, 512, 512), normal(rng, 512, 512)),
    )


def of_special(name, along_rows=False):
    def objective(e, x, w):
        options = {"dim" if e.library == "torch" else "axis": -1} if along_rows else {}
        return getattr(e.special, name)(x, **options) * (w[:, 0] if name == "logsumexp" else w)

    return objective


def log_density(e, x, w, torch_name, name):
    if e.library == "torch":
        return getattr(e.module.distributions, torch_name)(x, 1.0, validate_args=False).log_prob(w)
    return getattr(scipy_part(e, "stats"), name).logpdf(w, x)


ELEMENTWISE = {
    **{
        name: of_special(name) for name in ("expit", "erf", "erfinv", "log_ndtr", "gammaln", "digamma", "i0e")
    },
    **{name: of_special(name, along_rows=True) for name in ("logsumexp", "softmax", "log_softmax")},
    "xlogy": lambda e, x, w: e.special.xlogy(w, x),
    "gammainc": lambda e, x, w: e.special.gammainc(w, x),
    "normal_logpdf": lambda e, x, w: log_density(e, x, w, "Normal", "norm"),
    "gamma_logpdf": lambda e, x, w: log_density(e, x, w, "Gamma", "gamma"),
}
for name, objective in ELEMENTWISE.items():
    add(
        name,
        objective,
        small=lambda rng: tuple(rng.uniform(0.05, 0.95, (2, 4, 10))),
        large=lambda rng: tuple(rng.uniform(0.05, 0.95, (2, 1000, 200))),
    )
