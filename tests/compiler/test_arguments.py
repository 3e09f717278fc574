"""Arguments and results keep the types, identities and effects that they have in the plain function."""

import collections
import copy
import dataclasses
import io
import json
import math
import numbers

import numpy as np
import pytest

import tape
import tape.numpy as tnp
from tape.compiler import FallbackWarning
from tests.compiler.support import assert_same, check, hits, warm

X = np.arange(6.0).reshape(2, 3) - 2
X32 = X.astype(np.float32)
Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True)
class Batch:
    x: np.ndarray
    weight: float
    tag: str = "train"


@pytest.mark.parametrize(
    "f",
    [
        lambda x, lr: x * lr,
        lambda x, lr: x - (1 - lr) / (2 + lr**2) * x,
        lambda x, lr: np.where(x > lr, lr, x),
        lambda x, lr: np.clip(x, -lr, lr),
        lambda x, lr: (np.exp(lr) * x, lr * 2, -lr, abs(lr), lr),
        lambda x, lr: max(lr, 0.01) * np.maximum(x, lr),
        lambda x, lr: tape.grad(lambda x: np.sum(lr * x**2))(x),
        lambda x, lr: tape.grad(lambda lr: np.sum(lr * x))(lr),
        lambda x, lr: tape.tensor(x) ** 2 / lr,
        lambda x, lr: (tnp.dot(lr, x), tnp.clip(x, lr, None), tnp.array([lr, 1]), tnp.full(2, lr)),
    ],
)
def test_a_changing_float_compiles_once_and_stays_weak(f):
    compiled = check(f, *[(X32, lr) for lr in (0.1, 0.2, 0.3, 0.4)], repeats=1)
    assert (compiled.compile_count, hits(compiled)) == (1, 2)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, n: x[:, n % 3] * n,
        lambda x, n: x * (1 - 0.9**n) + n // 2,
        lambda x, n: x.astype(np.int8) + n,
        lambda x, n: tape.tensor(x).ravel()[n - 1 : n + 1] * 2,
        lambda x, n: x.T.copy()[n // 3 : n // 3 + 2, 1] * 2,
    ],
)
def test_a_changing_int_compiles_once(f):
    compiled = check(f, *[(X32, n) for n in (1, 2, 3, 4)], repeats=1)
    assert (compiled.compile_count, hits(compiled)) == (1, 2)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, n: sum(x * i for i in range(n)),
        lambda x, n: x * math.exp(n / 2),
        lambda x, n: np.zeros(n) + np.ones((n, n)).sum() + np.arange(n) + np.linspace(0, 1, n) * x.sum(),
        lambda x, n: (np.sum(x, axis=n - 1), x.reshape(n, -1), np.tile(x, n), np.roll(x, n), x[:n]),
        lambda x, n: x * {1: 5, 2: 7}[n] + [3, 4, 5][n] + len("ab" * n) + n.bit_length(),
        lambda x, n: x + 1 if n == 1 else x - 1,
        lambda x, n: x * (type(n) is int) * isinstance(n, numbers.Integral) * np.isscalar(n),
        lambda x, n: x * hasattr(n, "shape") + np.array([n, 2 * n, 3]) + np.float32(n),
        lambda x, n: (divmod(n, 2), round(n / 3, 2), n ** (1 - n), 10 ** (30 * n) % 7, n * 1j),
        lambda x, n: x.astype(np.uint8) > -300 * n,
        lambda x, n: x * {"layer1": 1, "layer2": 5}[f"layer{n}"],
        lambda x, n: np.random.default_rng(n).normal(size=n),
        lambda x, n: (json.dumps({"n": n}), copy.deepcopy([x, n]), tape.random.Generator(n).random()),
        lambda x, n: tape.grad(lambda a, b: a * b * b, n - 1)(2.0, 3.0),
    ],
)
def test_numbers_work_wherever_python_numbers_do(f):
    assert hits(check(f, (X32, 1), (X32, 2), (X32, 1)))


def test_python_arithmetic_raises_as_python_does():
    f = tape.function(lambda x, n: (x / (1 / n), x.astype(np.int8) + n))
    warm(f, X, 2)
    with pytest.raises(ZeroDivisionError):
        f(X, 0)
    with pytest.raises(OverflowError):
        f(X, 300)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x.sum(), x[0], x[0, 0], x[0, 0, ...], x > 0, None, "text", 3, np.ones(2)),
        lambda x: (isinstance(x, np.ndarray), isinstance(x * 2, np.ndarray), isinstance(x.sum(), float)),
        lambda x: (type(x) is np.ndarray, x.flags.c_contiguous, x.tobytes().hex(), x.tolist()),
        lambda x: isinstance(x, tape.Tensor),
        lambda x: np.asarray(x) * 2 + np.array(x) + np.ones(3).dot(x.T)[0] + float(x[0, 0]),
        lambda x: (np.zeros_like(x), np.full_like(x, 2), np.allclose(x, x), np.unique(x)),
        lambda x: (tape.tensor(x), tape.tensor(x, "float32"), tape.tensor(1.0) * x, tape.stop_gradient(x)),
        lambda x: (tnp.asarray(x), tnp.array(x), tnp.zeros_like(x), tnp.exp(x), tnp.array([x, x])),
        lambda x: tape.value_and_grad(lambda x: (x.sum(), x * 2), has_aux=True)(x),
        lambda x: (tape.jacobian(np.sin)(x), tape.vmap(np.sum)(x), tape.jvp(np.sin, (x,), (x,))),
    ],
)
def test_arrays_are_arrays(f):
    assert hits(check(f, (X,), (X + 1,)))


def test_nests_keywords_and_scalars():
    def f(batch, pair, *rest, options):
        total = batch.x * batch.weight + pair.a * options["scale"] + sum(rest)
        return Pair(total, Batch(total, batch.weight * 2, batch.tag)), {"z": pair.b, "a": [options["on"]]}

    compiled = tape.function(f)
    for n in range(4):
        args = Batch(X + n, n / 2), Pair(tape.tensor(X), np.float32(n)), np.array(1.0), n
        options = {"scale": 2.0, "on": True}
        result = compiled(*args, options=options)
        assert_same(result, f(*args, options=options))
        assert list(result[1]) == ["z", "a"]
    assert (compiled.compile_count, hits(compiled)) == (1, 2)


def test_items_of_a_nest_may_change():
    f = lambda p, rest: p["w"] * p.get("lr") + rest[-1] + sum(rest) + len(p)
    compiled = check(f, *[({"w": X + n, "lr": n / 2}, [X * n, n / 3]) for n in range(4)], repeats=1)
    assert (compiled.compile_count, hits(compiled)) == (1, 2)


def test_methods_read_their_own_instance():
    class Model:
        def __init__(self, k):
            self.k, self.w = k, tape.Variable(0.0)

        @tape.function
        def step(self, x):
            return self.w.assign_add(self.k * x) * 1

    a, b = Model(1), Model(10)
    assert [(a.step(1.0).item(), b.step(1.0).item()) for _ in range(4)] == [(n, 10 * n) for n in (1, 2, 3, 4)]
    assert hits(a.step) == 4


def test_any_layout_or_byte_order():
    f = lambda x: (x @ x.T, x.ravel() * 1)
    compiled = tape.function(f)
    for x in (X, np.asfortranarray(X), X[::-1, ::-1], np.broadcast_to(1.0, (2, 3)), X.astype(">f8")) * 3:
        assert_same(compiled(x), f(x))
    assert compiled.compile_count == 1


@pytest.mark.parametrize("wrap", [np.array, tape.tensor, tape.Variable])
def test_arguments_written_in_place(wrap):
    def f(a, b):
        a += 1
        a[0][1] = b[1, 1] * 3
        return a, b * 2

    compiled = tape.function(f)
    for same in (False, False, False, True, True, True, False):
        mine, theirs = ([wrap(X), wrap(2 * X)] for _ in range(2))
        view = mine[0][0]
        result = compiled(mine[0], mine[not same])
        assert_same(result, f(theirs[0], theirs[not same]))
        assert_same((mine, view), (theirs, theirs[0][0]))
        assert result[0] is mine[0]
    assert compiled.compile_count == 2


@pytest.mark.parametrize("wrap", [np.array, tape.tensor])
def test_overlapping_arguments(wrap):
    def f(a, b):
        a += 1
        return b * 1

    compiled = tape.function(f)
    warm(compiled, wrap(X[0]), wrap(X[1]))
    mine, theirs = wrap(np.arange(4.0)), wrap(np.arange(4.0))
    assert_same((compiled(mine[:3], mine[1:]), mine), (f(theirs[:3], theirs[1:]), theirs))


def test_a_read_only_argument_is_refused_as_numpy_refuses_it():
    f = tape.function(lambda x: x.__iadd__(1))
    warm(f, X.copy())
    with pytest.raises(ValueError, match="read-only"):
        f(np.broadcast_to(1.0, (2, 3)))


def test_writes_that_are_not_recorded_still_arrive():
    def by_numpy(x):
        np.asarray(x)[0] = 7
        return x * 1

    def to_the_nest(params):
        params["w"] = params["w"] - 1
        params["log"].append(params["w"].sum())

    with pytest.warns(FallbackWarning):
        check(by_numpy, (X,))
    with pytest.warns(FallbackWarning, match="params"):
        check(to_the_nest, ({"w": X, "log": []},))


def test_the_same_tensor_twice_is_one_source():
    def f(x, y):
        with tape.GradientTape() as t:
            t.watch(x)
            z = x * y
        return t.gradient(z, x)

    compiled, x = tape.function(f), tape.tensor(3.0)
    assert warm(compiled, x, tape.tensor(3.0)).item() == 3
    assert warm(compiled, x, x).item() == 6


def test_results_are_fresh_and_views_are_views():
    f = tape.function(lambda x: (x * 2, x * 2, x.T, np.zeros(2), np.ones((300, 300)) * x[0, 0]))
    x = X.copy()
    first = warm(f, x)
    assert np.shares_memory(first[2], x)
    first[0][:] = first[3][:] = 9
    f(x + 1)
    assert_same((first[1], first[4], f(x)[3]), (2 * X, np.full((300, 300), -2.0), np.zeros(2)))


def test_what_cannot_be_rebuilt_is_not_compiled():
    class Box:
        def __init__(self, x):
            self.x = x

    def text(x):
        stream = io.StringIO()
        print(x * 2, file=stream)
        return stream.getvalue()

    for f, read in ((lambda x: Box(x * 2), lambda box: box.x), (text, np.float64)):
        compiled = tape.function(f)
        with pytest.warns(FallbackWarning, match="returns"):
            assert_same([read(compiled(np.float64(n))) for n in (1, 1, 2)], [*np.array([2.0, 2, 4])])


def test_input_signature():
    @tape.function(input_signature=[{"w": tape.TensorSpec([3])}, tape.TensorSpec([None, 3], "float32")])
    def f(params, x):
        return x @ params["w"]

    params = {"w": np.ones(3)}
    for rows in (1, 2):
        assert_same(warm(f, params, x=X32[:rows]), X[:rows].sum(1))
    with pytest.raises(TypeError, match="argument x has dtype float64"):
        f(params, x=X)
    with pytest.raises(ValueError, match=r"argument params\['w'\] has shape \(2,\)"):
        f({"w": np.ones(2)}, X32)
    with pytest.raises(tape.TapeError, match="argument params must be nested"):
        f([np.ones(3)], X32)


@pytest.mark.parametrize(
    "bad",
    [
        lambda: tape.function(3),
        lambda: tape.function(np.sin, tape.TensorSpec([3])),
        lambda: tape.TensorSpec([-1]),
        lambda: tape.TensorSpec([1], "floaty"),
    ],
)
def test_bad_declarations(bad):
    with pytest.raises(tape.TapeError):
        bad()
