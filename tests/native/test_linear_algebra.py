"""Generated solvers and factorisations agree with LAPACK, signs included."""

import numpy as np
import pytest

from tape.backends.native import compile_graph
from tape.backends.native.machine import MACHINE
from tests.native.graphs import Builder, assert_close

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def kernels_for_small_matrices(monkeypatch):
    monkeypatch.setattr("tape.backends.native.rules.decompositions._SMALL", 100)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "shape", [(1,), (2,), (2, 3, 3), (8,), (500, 5), (2, 21), (2, 30), (75,), (2, 193), (256,), (451,)]
)
def test_linear_algebra(dtype, shape, monkeypatch):
    if shape == (2, 30):  # As on a processor without fused multiply-adds.
        monkeypatch.setattr("tape.backends.native.rules.linalg.MACHINE", MACHINE._replace(has_fma=False))
    b, order = Builder(), shape[-1]
    regular = (np.eye(order) + rng.uniform(-0.4, 0.4, (*shape, order)) / order**0.5).astype(dtype)
    a = b.input(regular[..., rng.permutation(order), :])
    flipped = b("transpose", a, axes=(*range(len(shape) - 1), len(shape), len(shape) - 1))
    outputs = [b("cholesky", b.input(np.tril(regular @ regular.mT)))]
    for matrix in (a, flipped):
        outputs += [b("inv", matrix), b("det", matrix), *b("slogdet", matrix)]
        outputs += [] if shape == (2, 30) else [b("cofactor", matrix)]
    for columns in [(order, 1), (*shape, 3), (2, *shape, 37)]:
        given = b.input(rng.normal(size=columns).astype(dtype))
        outputs += [b("solve", a, given), b("solve", flipped, given)]
        outputs += [b("solve_triangular", b.input(np.tril(regular)), given, lower=True)]
        outputs += [b("solve_triangular", b.input(np.triu(regular)), given, lower=False)]
    b.check(*outputs, ulps=16 + order, scale=4)


def test_determinants_of_singular_matrices():
    b = Builder()
    a = b.input(np.array([[[1, 3], [2, 6]], [[0, 0], [0, 0]], [[0, 1], [0, 2]]]))
    b.check(b("det", a), *b("slogdet", a))


@pytest.mark.parametrize("op", ["inv", "cholesky", "solve", "cofactor"])
def test_a_singular_matrix_is_a_miss(op):
    b, good = Builder(), np.stack([np.eye(2)] * 3)
    run = b.check(b(op, b.input(good), *([np.eye(2)] if op == "solve" else []))).run
    assert run(good * np.array([1, 0, 1])[:, None, None]) is None


QR_SHAPES = [
    (5, 3),
    (2000, 1),
    (1, 2000),
    (200, 3, 3),
    (64, 24, 6),
    (90, 2, 7),
    (33, 33),
    (64, 64),
    (37, 150),
]
QR_SHAPES += [(2, 101, 49), (2500, 17), (230, 197), (97, 96)]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", QR_SHAPES)
def test_qr(dtype, shape):
    b = Builder()
    a = b.input(rng.normal(size=shape).astype(dtype))
    modes = ["reduced", "complete"][: 1 + (shape[-2] < 500)]
    b.check(*(x for mode in modes for x in b(np.linalg.qr, a, mode=mode)), ulps=300, scale=4)


def test_qr_leaves_doubtful_matrices_to_lapack():
    b, plain = Builder(), rng.normal(size=(60, 20))
    results = b(np.linalg.qr, b.input(plain), mode="reduced")
    run = compile_graph(b.graph(*results)).run
    one_hot, repeated, broken = np.eye(20)[np.arange(60) // 3], plain[:, np.arange(20) // 2], plain.copy()
    broken[7, 18] = np.nan
    for a in (plain * 1e-170, plain * 1e170, plain * 0, np.triu(plain), one_hot, repeated, broken):
        for result, expected in zip(run(a), np.linalg.qr(a), strict=True):
            assert_close(result, expected)
    for result, value in zip(run(plain), results, strict=True):
        assert_close(result, b.samples[value], ulps=100, scale=4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(900, 5), (5, 900), (72, 40), (74, 40), (40, 74), (30, 20, 4), (1500, 1)])
def test_the_svd_of_an_oblong_matrix(dtype, shape):
    b = Builder()
    a = b.input(rng.normal(size=shape).astype(dtype))
    outputs = [b(np.linalg.svdvals, a), *b(np.linalg.svd, a, full_matrices=False)]
    outputs += [b("setitem", outputs.pop(2), 0.0, index=(..., 0)), b(np.linalg.svdvals, a)]
    b.check(*outputs, ulps=1000 if dtype == "f8" else 4, scale=4)


def test_a_large_triangular_solve_keeps_its_right_side():
    b = Builder()
    given = b("negative", b.input(rng.normal(size=(300, 20))))
    a = b.input(np.tril(rng.normal(size=(300, 300))) / 300 + np.eye(300))
    b.check(b("add", b("solve_triangular", a, given, lower=True), given), ulps=300, scale=4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("flips", [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("sizes", [(259, 2101, 263), (256, 300, 131)])
def test_large_products(dtype, flips, sizes):
    b = Builder()
    shapes = [shape[:: -1 if flip else 1] for shape, flip in zip((sizes[:2], sizes[1:]), flips)]
    inputs = [b.input(rng.integers(-3, 4, shape).astype(dtype)) for shape in shapes]
    b.check(b("matmul", *(b("transpose", x, axes=(1, 0)) if flip else x for x, flip in zip(inputs, flips))))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(1, 385, 97), (2, 601, 530)])
def test_a_matrix_times_its_transpose(dtype, shape):
    b = Builder()
    a = b.input(rng.integers(-3, 4, shape).astype(dtype))
    flipped = b("transpose", a, axes=(0, 2, 1))
    b.check(b("matmul", a, flipped), b("matmul", flipped, a))
