"""Threads, interrupts, pickling and memory."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tape
from tape.compiler import FallbackWarning, cache
from tape.context import local
from tests.compiler.support import assert_same, hits, warm

X = np.arange(3.0)


@tape.function
def doubled(x):
    return x * 2


def test_threads_share_a_function():
    f = tape.function(tape.grad(lambda x, k: np.sum(np.sin(x)) * k))

    def work(k):
        x = np.arange(3.0 + k % 2)
        return all(np.allclose(f(x + n, float(k)), np.cos(x + n) * k) for n in range(300))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(work, range(4)))  # while one records, the others run the Python
            assert all(map(work, range(2)))  # so a shape may still have to be compiled
            assert all(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert f.compile_count == 2
    assert hits(f) > 1000


@pytest.mark.parametrize("make", [tape.tensor, tape.Variable])
def test_no_gradient_is_lost_through_another_thread(make):
    x = make(3.0)
    square, slope = tape.function(lambda: x * x), tape.function(tape.grad(lambda y: x * x * y))
    for f, args in ((square, ()), (slope, (1.0,))):
        warm(f, *args)
        with ThreadPoolExecutor(1) as pool, pytest.raises(tape.TapeError, match="another thread"):
            with tape.GradientTape() as t:
                t.watch(x)
                y = x + pool.submit(f, *args).result()
            t.gradient(y, x)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_an_interrupt_never_tears_an_update():
    variables = [tape.Variable(np.zeros(shape)) for shape in [(), 3, (20_000, 2), 2]]

    @tape.function
    def step(rows):
        variables[2][rows] += 1
        for variable in (*variables[:2], variables[3]):
            variable.assign_add(1)

    warm(step, np.array([0]))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for n in range(300):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + n * 1e-7)
                while True:
                    step(np.array([0]))
            assert len({variable.item(0) for variable in variables}) == 1
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_an_exception_while_recording_leaves_nothing_active(error):
    w, x, tracer = tape.Variable(0.0), X.copy(), sys.gettrace()

    @tape.function
    def f(x, fail):
        w.assign_add(1)
        x += 1
        if fail:
            raise error

    with pytest.raises(error):
        f(x, True)
    assert (w.item(), x[0], local.context.recorders, sys.gettrace()) == (1, 1, (), tracer)
    warm(f, x, False)
    assert (w.item(), x[0]) == (4, 4)


def test_a_few_rows_of_a_large_variable_are_updated_in_place_but_never_under_a_holder():
    table = tape.Variable(np.zeros((100_000, 8)))
    optimizer = tape.optim.SGD([table], lr=1.0)

    @tape.function
    def step(rows):
        with tape.GradientTape() as t:
            loss = np.sum(table[rows])
        optimizer.step(t.gradient(loss, [table]))

    rows = np.array([1, 5, 5])
    warm(step, rows)
    held, view = tape.tensor(table), table[5]
    step(rows)
    tracemalloc.start()
    step(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    with pytest.raises(IndexError):
        step(np.array([1, 5, 100_000]))
    assert (held.item(5, 0), view.item(0), table.item(1, 0), table.item(0, 0)) == (-6, -10, -5, 0)


def test_pickling():
    assert pickle.loads(pickle.dumps(tape.function(np.sin)))(0.0) == 0
    warm(doubled, X)
    restored = pickle.loads(pickle.dumps((tape.Variable(X, name="w"), tape.random.Generator(0))))
    assert_same(restored[0], tape.Variable(X))
    assert_same(restored[1].random(3), tape.random.Generator(0).random(3))


SCRIPT = """
import joblib, multiprocessing, numpy as np, tape

w = tape.Variable(2.0)

@tape.function
def f(x):
    return (w * x).sum()

if __name__ == "__main__":
    inputs = [np.full(2, n, float) for n in range(6)]
    expected = [f(x).item() for x in inputs]
    for method in ("fork", "forkserver", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert [y.item() for y in pool.map(f, inputs)] == expected
    assert [y.item() for y in joblib.Parallel(2)(joblib.delayed(f)(x) for x in inputs)] == expected
"""


def test_other_processes(tmp_path):
    (tmp_path / "main.py").write_text(SCRIPT)
    environment = {**os.environ, "PYTHONPATH": str(Path(tape.__file__).parent.parent)}
    subprocess.run([sys.executable, tmp_path / "main.py"], check=True, env=environment, timeout=60)


def test_the_cache_keeps_nothing_alive():
    class Model:
        def __init__(self):
            self.w, self.data = tape.Variable(X), np.ones(3)

        @tape.function
        def step(self, x, y):
            return self.w.assign_add(x * self.data + y) * 1

    model, x, y = Model(), np.ones(3), tape.tensor(X)
    result = warm(model.step, x, y)
    references = [weakref.ref(held) for held in (model, model.w, model.data, x, y, result)]
    del model, x, y, result
    gc.collect()
    assert [reference() for reference in references] == [None] * 6


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 4)
    monkeypatch.setattr(cache, "OVERALL_PATIENCE", 30)
    f = tape.function(lambda x: x + 1)
    for n in range(8):
        warm(f, np.ones(n))
    assert (len(f._cache.entries), len(f._cache.sites)) == (4, 4)
    with pytest.warns(FallbackWarning, match="arguments keep changing .x was ndarray"):
        assert all(f(np.ones(n)).sum() == 2 * n for n in range(50))


def growth(action, times):
    """How many more of Python's memory blocks are in use after ``action`` has run ``times`` times."""
    counts = []
    for repeats in (times, times):
        for _ in range(repeats):
            action()
        gc.collect()
        counts.append(sys.getallocatedblocks())
    return counts[1] - counts[0]


def test_memory_is_flat_over_many_steps():
    w = tape.Variable(X)
    step = tape.function(lambda x, lr: w.assign_sub(lr * x)[0] * 1)
    assert growth(lambda: step(X, 0.1), 100_000) < 100
    assert hits(step) == 199_998


def test_memory_is_flat_over_discarded_functions():
    assert growth(lambda: warm(tape.function(lambda x: np.sin(x) * 2), X), 200) < 200
