"""Branches, loops, masks and errors give what the plain function gives, and ``explain`` says how."""

import numpy as np
import pytest

import tape
from tape.compiler import FallbackWarning, recording
from tests.compiler.support import assert_same, check, hits, warm

X = np.array([1.0, -2.0, 3.0])
SINGULAR = np.ones((2, 2))


def halve(x):
    while np.linalg.norm(x) > 1:
        x = x / 2
    return x


@pytest.mark.parametrize("wrap", [np.array, tape.tensor])
@pytest.mark.parametrize(
    "f",
    [lambda x: x * 2 if np.sum(x) > 0 else -x, halve, lambda x: x[x > 0], lambda x: len(x[x > 0]) * 1.0],
)
def test_each_path_compiles_and_is_kept(f, wrap):
    inputs = [(wrap(x),) for x in (X, -X, 8 * X, X / 9)]
    compiled = check(f, *inputs)
    count = compiled.compile_count
    for (x,) in inputs * 3:
        assert_same(compiled(x), f(x))
    assert compiled.compile_count == count > 1
    assert hits(compiled) >= 12


def test_a_missed_guard_updates_variables_once():
    w = tape.Variable(0.0)

    @tape.function
    def f(x):
        w.assign_add(1)
        return 1 if x.sum() > 0 else -1

    assert [f(sign * X) for sign in (1, 1, 1, -1, -1, -1, 1)] == [1, 1, 1, -1, -1, -1, 1]
    assert w.item() == 7


@pytest.mark.parametrize("risky", [np.linalg.cholesky, lambda a: np.linalg.solve(a, np.ones(2))])
def test_try_with_a_fallback(risky):
    def f(a):
        try:
            risky(a)
        except np.linalg.LinAlgError:
            return -a
        return a * 2

    good = np.eye(2)
    assert check(f, (good,), (SINGULAR,), (good,)).compile_count == 1
    assert check(f, (SINGULAR,), (good,), (SINGULAR,)).compile_count == 1


def test_floating_point_errors_that_were_asked_for_are_raised():
    def f(x):
        try:
            with np.errstate(divide="raise"):
                return 1 / x
        except FloatingPointError:
            return x

    with pytest.warns(FallbackWarning, match="errstate"):
        check(f, (X,), (0 * X,))
    reciprocal = tape.function(lambda x: 1 / x)
    warm(reciprocal, X)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        reciprocal(0 * X)


def test_a_plain_array_indexed_by_an_argument():
    data = np.arange(10.0)
    f = lambda index: data[index] * 2
    for indices in (range(10), [np.array([n, 0]) for n in range(10)]):
        check(f, *[(index,) for index in indices], repeats=1)


def test_late_errors_are_numpys_and_leave_variables_as_the_python_does():
    w = tape.Variable(0.0)

    @tape.function
    def f(x, index, a):
        unused = x[index], np.linalg.inv(a)  # noqa: F841
        w.assign_add(1)

    for _ in range(1000):
        f(X, 2, np.eye(2))
    with pytest.raises(IndexError, match="out of bounds"):
        f(X, 3, np.eye(2))
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        f(X, 2, SINGULAR)
    assert (w.item(), f.compile_count) == (1000, 1)


def test_guards_that_keep_missing_end_in_one_warning():
    def f(x):
        return x.sum().item()

    compiled = tape.function(f)
    with pytest.warns(FallbackWarning, match=r"x\.sum\(\)\.item\(\).*outside the function") as caught:
        assert [compiled(X + n) for n in range(100)] == [f(X + n) for n in range(100)]
    assert len(caught) == 1
    assert "runs as plain Python" in compiled.explain()


def test_a_huge_graph_is_not_compiled(monkeypatch):
    monkeypatch.setattr(recording, "MAX_NODES", 50)
    with pytest.warns(FallbackWarning, match=r"more than 50 ops.*tape\.scan"):
        assert check(lambda x: sum(x * n for n in range(50)), (X,)).compile_count == 0


def test_printing_does_not_guard(capsys):
    @tape.function
    def f(x, lr):
        print(f"{x.sum():.1f} {lr}", x)
        return x * lr

    for n in range(4):
        f(X + n, 0.5 + n)
    assert capsys.readouterr().out == "2.0 0.5 [ 1. -2.  3.]\n5.0 1.5 [ 2. -1.  4.]\n"


def test_under_a_transform_the_python_runs():
    f = tape.function(lambda x: np.sum(x**2))
    warm(f, X)
    assert_same(tape.grad(f)(X), 2 * X)
    assert_same(warm(tape.function(tape.vmap(f)), np.stack([X, X])), np.array([14.0, 14]))


def test_explain():
    cube = tape.register_op("explained_cube", lambda x, power: x**power)
    scales = {"k": 2}

    @tape.function
    def f(x):
        y = cube(x, 3) * scales["k"]
        return y * np.ones(1) if y.sum() > 0 else y

    x = X.astype(np.float32)
    assert_same(warm(f, x), 2 * X**3)
    scales["k"] = 3
    warm(f, x)
    warm(f, x[:1])
    text = f.explain()
    for part in (
        "compiled 3 times",
        "outside native code: explained_cube x1",
        "because scales['k'] changed",
        "x was ndarray float32[3] and is now ndarray float32[1]",
        "float32 became float64 in multiply at",
        "guards a value at",
    ):
        assert part in text
