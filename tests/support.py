"""Checks that do not rely on Tape's own derivatives."""

import os

import numpy as np

import tape

DEVICE = os.environ.get("TAPE_TEST_DEVICE", "jax:cpu:0")
"""The JAX device under test. Set it to gpu:0 to try an accelerator."""


def leaves(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def is_inexact(x):
    return np.asarray(x).dtype.kind in "fc"


def random_like(x, rng):
    x = np.asarray(x)
    draw = rng.normal(size=x.shape) + (1j * rng.normal(size=x.shape) if x.dtype.kind == "c" else 0)
    return np.asarray(draw, x.dtype)


def inner(a, b):
    """The real inner product of two lists of arrays."""
    return sum(
        float(np.sum(np.real(np.conj(np.asarray(x)) * np.asarray(y)))) for x, y in zip(a, b, strict=True)
    )


def directional(f, args, directions, step=1e-4):
    """The derivative of each output of ``f`` along ``directions``, by a fourth-order central difference."""

    def at(t):
        return [np.asarray(y) for y in leaves(f(*(np.asarray(x + t * d) for x, d in zip(args, directions))))]

    rows = zip(at(step), at(-step), at(2 * step), at(-2 * step))
    return [(8 * (a - b) - (c - d)) / (12 * step) for a, b, c, d in rows]


def assert_same(actual, expected, rtol=None):
    """Same shapes and dtypes, and the same values to rounding."""
    for a, e in zip(leaves(actual), leaves(expected), strict=True):
        a, e = np.asarray(a.numpy() if isinstance(a, tape.Tensor) else a), np.asarray(e)
        assert (a.shape, a.dtype) == (e.shape, e.dtype)
        if is_inexact(e):
            tolerance = rtol or 500 * np.finfo(e.dtype).eps
            scale = np.abs(e[np.isfinite(e)]).max(initial=0)
            np.testing.assert_allclose(a, e, rtol=tolerance, atol=tolerance * min(scale, 1))
        else:
            np.testing.assert_array_equal(a, e)
