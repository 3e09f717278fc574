"""While a function is recorded its large ops wait, and no caller can tell."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tape
import tape.numpy as tnp
from tape.compiler import FallbackWarning
from tests.compiler.support import assert_same, check, hits

X = np.random.default_rng(0).uniform(0.5, 1.5, (400, 250))


def test_the_first_calls_make_no_large_temporary():
    x = tape.tensor(np.linspace(0, 1, 4_000_000))
    w = tape.Variable(0.5)

    @tape.function
    def step(x):
        with tape.GradientTape() as t:
            loss = np.mean(np.sin(w * x) ** 2)
        gradients = [t.gradient(loss, w)]
        w.assign_sub(gradients[0])
        return loss

    tape.function(np.sin)(x)  # loads the compiler
    expected = 0.5
    for _ in range(3):
        tracemalloc.start()
        loss = step(x)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 1.5 * x.nbytes  # one block, which is never touched
        assert np.isclose(loss.item(), np.mean(np.sin(expected * x.numpy()) ** 2))
        expected -= np.mean(np.sin(2 * expected * x.numpy()) * x.numpy())
        assert np.isclose(w.item(), expected)
    assert (step.compile_count, hits(step)) == (1, 1)


def filled(x):
    out = tnp.zeros_like(x * 2)
    for row in range(1, 40):
        out[row] = np.sin(out[row - 1]) + x[row]
    return out


def written_through_a_view(x):
    y = (x.T * 2).T  # in C order again, so that its reshape is a view
    y.reshape(-1)[0] = 7
    z = x.T * 2
    z.reshape(-1)[0] = 7  # a copy
    return y[0, 0], z[0, 0], y.flags.c_contiguous, z.strides


def rebinding_scalars(x):
    total = kept = np.sum(x * x)
    total += 1
    return total, kept, isinstance(total, np.floating)


def changing_a_plain_array(x):
    weights = np.ones(x.shape)
    first = x * weights
    weights[:] = 3
    return np.sum(first), np.sum(x * weights)


def recovering(attempt):
    def f(x):
        try:
            attempt(np.exp(x))
        except ValueError, IndexError:
            return x + 1
        return x

    return f


FAILURES = [
    lambda y: y + y.T,
    lambda y: y[[400]],
    lambda y: y[:5][np.argsort(y[:, 0])],
    lambda y: y[y.astype(int) * 400],
    lambda y: y @ y,
    lambda y: y.astype(int) ** -1,
]


@pytest.mark.parametrize("wrap", [np.array, tape.tensor])
@pytest.mark.parametrize(
    "f",
    [
        filled,
        written_through_a_view,
        rebinding_scalars,
        changing_a_plain_array,
        *map(recovering, FAILURES),
        lambda x: (x * 2)[::2].T,
        lambda x: x * 2 if np.sum(x * x) > 0 else x,
        lambda x: np.sort(x * 2)[:, 0],
        lambda x: (x * 2)[np.argmax(x * x, axis=0)],
        lambda x: tape.grad(lambda a: np.sum(np.where(x > 1, np.sqrt(a * x - 0.75), 0)))(np.array(1.0)),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_results_are_the_plain_functions(f, wrap, postponing):
    check(f, (wrap(X),), repeats=2)


def test_waiting_keeps_only_so_many_temporaries_alive():
    def f(x, row):
        total = np.sum(x * 2)
        for step in range(1500):
            total = total + (row + step)
        return total

    row = tape.tensor(np.zeros(50_000))
    tracemalloc.start()
    total = tape.function(f)(tape.tensor(X), row)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 500 * row.nbytes
    assert np.allclose(total.numpy(), 2 * X.sum() + sum(range(1500)))


def test_an_error_leaves_the_updates_that_came_before_it():
    w = tape.Variable(X)

    @tape.function
    def f():
        w.assign(w * 2)
        raise KeyError

    with pytest.raises(KeyError):
        f()
    assert type(w._data) is np.ndarray
    assert_same(w.numpy(), X * 2)


@pytest.mark.parametrize("collects", [False, True])
def test_what_escapes_the_call_has_its_value(collects, postponing, request):
    # Hypothesis may have left a callback that reads the clock, which would keep `f` from compiling.
    callbacks, gc.callbacks[:] = gc.callbacks[:], []
    request.addfinalizer(lambda: gc.callbacks.extend(callbacks))
    kept = []

    @tape.function
    def f(x):
        y, pull_back = tape.vjp(lambda x: np.sum(np.exp(np.sin(x))), x)
        kept.extend([x * 3, pull_back])
        if collects:
            gc.collect()
        return y

    assert np.isclose(f(tape.tensor(X)).item(), np.sum(np.exp(np.sin(X))))
    assert type(kept[0]._data) is np.ndarray
    assert_same(kept[0].numpy(), X * 3)
    assert_same(kept[1](1.0)[0].numpy(), np.exp(np.sin(X)) * np.cos(X))


def test_another_thread_reads_the_value():
    with ThreadPoolExecutor(1) as pool:
        f = tape.function(lambda x: pool.submit(np.sum, x * 2).result())
        with pytest.warns(FallbackWarning):
            assert np.isclose(f(tape.tensor(X)).item(), 2 * X.sum())


def test_a_floating_point_error_is_raised_by_its_op():
    def f(x):
        y = x - x
        with np.errstate(divide="raise"):
            return x / y

    with pytest.raises(FloatingPointError):
        tape.function(f)(X)
