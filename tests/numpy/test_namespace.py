"""``tape.numpy`` as a replacement for ``numpy``, and tensors as a replacement for ndarrays."""

import collections
import copy
import math
import pickle
import subprocess
import sys

import numpy
import pytest
import scipy.linalg
import scipy.optimize

import tape
import tape.numpy as tnp
from tests.support import assert_same, directional

# Each runs once with `np` as NumPy and once as Tape. None of them has anything to differentiate.
SNIPPETS = """
np.array(["a", "bc"]).tolist()
np.array([None, 1]).dtype
np.zeros(2, dtype=object).tolist()
np.zeros(2, dtype=[("x", float)])["x"]
np.full(2, "ab").tolist()
np.where(np.arange(3) > 0, "yes", "no").tolist()
np.arange(3).astype(str).tolist()
np.full_like(np.arange(2), "x", dtype="U1").tolist()
np.concatenate([np.arange(2), ["a"]]).tolist()
np.unique(np.array(["b", "a", "b"]), return_counts=True)[1]
np.array(["a", "b", "c"])[np.array([True, False, True])].tolist()
np.array(["a", "b", "c"])[np.argsort(-np.arange(3))].tolist()
np.take(["a", "b"], np.array([1, 0])).tolist()
np.add("a", "b").item()
str(np.datetime64("2020-01-01") + np.arange(2))
str(np.arange(2) * np.timedelta64(1, "D"))
np.arange("2020-01", "2020-03", dtype="datetime64[M]").size
np.arange(3) == None
np.arange(3) != "a"
["a", "b"][np.argmax(np.array([1, 5]))]
{1: "one"}[np.arange(3)[1]]
len(set(np.array([1, 2, 1])))
collections.Counter(np.array([1, 2, 1]))[1]
sorted(np.array([2, 1]))[0] == 1
list(range(np.array([3]).sum()))
3 in np.eye(2) * 3
isinstance(np.zeros(2), np.ndarray), isinstance(numpy.zeros(2), np.ndarray)
isinstance(np.ones(2).sum(), np.ndarray)
np.isscalar(np.ones(2).sum()), np.isscalar(np.array(1.0)), np.iterable(np.ones(2)), np.iterable(np.ones(2)[0])
round(np.ones(2).sum() / 3, 2), round(np.ones(2).sum()), math.floor(np.ones(3).sum() / 2)
math.sqrt(np.ones(4).sum())
f"{np.ones(2).sum():.2f} {np.arange(2)}", "%d %s" % (np.arange(3)[2], np.ones(1))
np.zeros(np.array([2, 1])), np.ones((np.arange(3)[2], 1)), np.eye(np.arange(3)[2]), np.arange(np.arange(3)[2])
np.ones(6).reshape(np.array([2, 3])), np.ones((2, 3)).sum(axis=np.int64(1))
np.linspace(0, 1, np.arange(4)[3])
np.array([[1, 2.5]], "f4", ndmin=3), np.array(range(2)), np.array(np.ones(2), copy=None), np.array([])
np.linspace(0, 1, 3, retstep=True)
np.copy([1, 2]), np.identity(2), np.tri(2), np.geomspace(1, 8, 4), np.fromiter(range(3), int)
np.r_[1:3, np.ones(2), 0:1:3j], np.c_[np.arange(2), np.ones(2)], np.r_["1,2,0", np.ones(2), [3, 4]]
np.r_[1, 2]
np.mgrid[:2, :2], np.indices(np.array([1, 2])), np.pi, np.float32(2), np.hanning(3)
np.vectorize(lambda v: v if v > 0 else -1)(np.arange(3)), np.vectorize(str)([1, 2]).tolist()
np.vectorize(np.dot, signature="(n),(n)->()")(np.ones((2, 3)), np.arange(3))
np.apply_along_axis(sum, 0, [[1, 2], [3, 4]]), np.fromfunction(lambda i, j: i + j, (2, 2))
np.add.reduce([1, 2]), np.add.nin, np.maximum.__name__, np.abs is np.absolute, np.add == numpy.add
np.add(np.ones(2), 1, np.zeros(2)), np.divide(1, np.arange(2), out=np.zeros(2), where=np.arange(2) > 0)
np.ma.masked_less(np.arange(3), 1).mean(), np.polynomial.Polynomial(np.ones(2))(2.0)
np.poly1d(np.ones(2))(2.0)
scipy.linalg.expm(np.eye(2)), scipy.linalg.solve(np.eye(2), np.ones(2))
scipy.optimize.minimize(lambda x: np.sum((x - np.ones(2)) ** 2), np.zeros(2)).x.round(4)
np.random.default_rng(0).normal(np.zeros(2), size=np.array([2]))
np.random.default_rng(0).choice(np.arange(5), 2)
np.random.default_rng(0).permutation(np.eye(3), axis=1), np.random.RandomState(0).permutation(np.arange(3))
np.ones(2).tobytes(), np.ones(2, "f4").view("i4"), np.frombuffer(np.ones(2).data), list(np.eye(2).flat)
pickle.loads(pickle.dumps(np.ones(2))), pickle.loads(pickle.dumps(np.sin))(0.0)
pickle.loads(pickle.dumps(np.sum))([1])
np.testing.assert_allclose(np.ones(2), 1), np.ones(2) == pytest.approx([1, 1])
np.ones(2).sum() == pytest.approx(2)
type("Layer", (), {"activation": np.tanh})().activation(np.zeros(1))
""".strip().splitlines()


def plain(x):
    if isinstance(x, tuple | list):
        return [*map(plain, x)]
    return (
        (str(x.dtype), numpy.asarray(x).tolist())
        if isinstance(x, tape.Tensor | numpy.ndarray | numpy.generic)
        else x
    )


@pytest.mark.parametrize("snippet", SNIPPETS)
def test_code_gives_what_it_gave_with_numpy(snippet):
    modules = {
        "collections": collections,
        "math": math,
        "numpy": numpy,
        "pickle": pickle,
        "pytest": pytest,
        "scipy": scipy,
    }
    assert plain(eval(snippet, {**modules, "np": tnp})) == plain(eval(snippet, {**modules, "np": numpy}))


DIFFERENTIATED = """
np.array([[a, 0], [b, a * b]]) @ np.asarray((a, 1))
np.sum([a, b]) * np.prod([a, 2]) + np.max([a, b]) + np.mean([[a, b]]) + np.linalg.norm([a, b])
np.exp([a, b]) + np.add(1, [a, b]) + np.multiply.reduce([a, b]) + np.dot([a, b], [b, 1])
np.full(2, a) * np.full_like(numpy.ones(2), b) + np.linspace(a, b, 2)
np.fromiter((x * x for x in (a, b)), float)
np.r_[a, 1, b * np.ones(2)] @ np.c_[a:b:4j, np.ones(4)]
np.vectorize(lambda x: x * a if x > 1 else b)([0.5, 2.0]) + np.vectorize(np.sin)([a, b])
np.apply_along_axis(lambda row: a * row.sum(), 1, numpy.eye(2)) * np.fromfunction(lambda i: i + b, (2,))
np.interp(1.0, [0, b], [a, 3]) + np.polyval([a, b], 2) + np.average([1, 2], weights=[a, b])
np.pad(numpy.ones(1), 1, constant_values=a) * numpy.ones(3).clip(0, a) * np.sum(numpy.ones(2), initial=b)
copy.copy(a) * copy.deepcopy([b])[0] + np.asarray_chkfinite([a])
np.random.default_rng(0).permutation(np.r_[a, b])
""".strip().splitlines()


@pytest.mark.parametrize("snippet", DIFFERENTIATED)
def test_tensors_are_seen_where_numpys_protocols_cannot(snippet):
    f = lambda np: lambda a, b: eval(snippet, {"np": np, "numpy": numpy, "copy": copy, "a": a, "b": b})
    value, slope = tape.jvp(f(tnp), (0.7, 1.9), (1.0, -0.6))
    assert_same(value, f(numpy)(0.7, 1.9))
    numpy.testing.assert_allclose(
        slope, directional(lambda a, b: f(numpy)(a[()], b[()]), (0.7, 1.9), (1.0, -0.6))[0], atol=1e-8
    )


def test_every_public_name_is_there():
    assert [name for name in numpy.__all__ if not hasattr(tnp, name)] == []
    assert set(numpy.__all__) <= set(dir(tnp))


def test_only_new_arrays_become_tensors():
    data = numpy.ones(2)
    assert tnp.asarray(data) is data
    assert [type(x) for x in (tnp.sin(data), tnp.stack([data]), tnp.random.rand(2))] == [numpy.ndarray] * 3
    assert [type(x) for x in (tnp.array(data), tnp.zeros_like(data), tnp.asarray([1]))] == [tape.Tensor] * 3


def test_a_shuffle_moves_whole_rows_as_numpys_does():
    def shuffled(np):
        a, b = np.arange(12).reshape(6, 2), np.arange(12).reshape(2, 6)
        np.random.seed(0)
        np.random.shuffle(a)
        np.random.default_rng(1).shuffle(b, axis=1)
        return a, b

    assert_same(shuffled(tnp), shuffled(numpy))


def test_copies_share_no_writes():
    x, v = tnp.ones(2), tape.Variable([1.0], name="v")
    for twin in (copy.copy(x), copy.deepcopy(x), x.copy(), x.flatten(), x.astype(float), tnp.array(x), +x):
        twin[0] = 5
    other = copy.deepcopy(v).assign([2.0])
    assert (x.tolist(), v.item(), type(other), other.name) == ([1, 1], 1, tape.Variable, "v")


def test_the_array_api_namespace():
    x = tape.tensor([3.0, 4.0])
    xp = x.__array_namespace__(api_version="2023.12")
    assert xp is tnp
    assert x.device in xp.__array_namespace_info__().devices()
    f = lambda x: xp.linalg.vector_norm(
        xp.concat([xp.pow(x, 1), xp.zeros(1, dtype=x.dtype, device=x.device)])
    )
    assert_same(tape.grad(f)(x), numpy.array([0.6, 0.8]))


def test_dlpack_copies_both_ways_and_leaks_nothing():
    x, source = tape.tensor([1.0, 2.0]), numpy.arange(2.0)
    exported, imported = numpy.from_dlpack(x), tnp.from_dlpack(source)
    x[0] = source[0] = 9
    assert (exported.tolist(), imported.tolist()) == ([1, 2], [0, 1])
    with pytest.raises(tape.TapeError, match="DLPack"):
        tape.grad(lambda x: numpy.from_dlpack(x).sum())(x)


def test_an_operand_can_ask_for_its_own_operators():
    class Doubling:
        __array_ufunc__ = None

        def __rmatmul__(self, x):
            return 2 * x

    assert tape.grad(lambda x: x @ Doubling())(1.0) == 2


MISTAKES = """
x.sum(2)
x.sum((0, 0))
x.sum(1.5)
x.max(where=x > 0)
x[:0].max()
x.reshape(4)
x.reshape(-1, -1)
x.reshape(2.0, 3)
x.transpose(0)
x.squeeze(0)
x[0].mT
x.astype(int, casting="safe")
x.take([9])
x.dot(x)
x.fill([1, 2])
x[2]
x[0, 0, 0]
x[:1.5]
x["a"]
x[[True]]
x @ x
x + x.T
np.concatenate([x, x.T])
np.concatenate([x, x], 2)
np.stack([x, x[0]])
np.split(x, 2, 1)
np.einsum("ij,ij", x, x.T)
np.einsum("ij->k", x)
np.tensordot(x, x, 1)
np.pad(x, -1)
np.pad(x, 1, "nothing")
np.repeat(x, -1)
np.broadcast_to(x, 3)
np.quantile(x, 2)
np.average(x, 1, [0, 0, 0])
np.nanargmax(x * np.nan)
np.bincount(x[0])
np.interp(1, x[0], x[:, 0])
np.add(x, 1, dtype=int)
np.sin(x, axis=0)
np.subtract.reduce(x, None)
np.zeros(-1)
np.array([x, x[0]])
np.where(x, 1)
""".strip().splitlines()


@pytest.mark.parametrize("snippet", MISTAKES)
def test_a_mistake_raises_numpys_error_as_a_tape_error(snippet):
    with pytest.raises(Exception) as expected:
        eval(snippet, {"np": numpy, "x": numpy.ones((2, 3))})
    kind = next(kind for kind in type(expected.value).__mro__ if kind.__module__ == "builtins")
    with pytest.raises(kind) as caught:
        eval(snippet, {"np": tnp, "x": tnp.ones((2, 3))})
    assert isinstance(caught.value, tape.TapeError)


def test_numpys_own_functions_need_no_scipy():
    program = "import sys, tape; tape.grad(tape.numpy.i0)(1.); print('scipy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
