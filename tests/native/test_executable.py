"""The call itself: inputs, outputs, failures, threads and memory."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tape.backends.native import compile_graph, jit
from tape.graph import Slot
from tests.native.graphs import Builder


def doubler(sample):
    b = Builder()
    x = b.input(sample)
    return b.check(b("add", x, x)).run


def test_any_layout_is_accepted():
    x = np.arange(6.0).reshape(2, 3)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), offset=1).reshape(2, 3)
    run = doubler(x)
    for given in (np.asfortranarray(x), x.astype(">f8"), unaligned, x[::-1], np.broadcast_to(1.0, (2, 3))):
        np.testing.assert_array_equal(run(given)[0], 2 * given)


@pytest.mark.parametrize("given", [1.5, 3, True, np.float32(1.5), np.int8(3), np.True_, np.array(2.5)])
def test_scalars_are_accepted(given):
    (result,) = doubler(given)(given)
    assert type(result) is np.ndarray and result == np.add(given, given)


def test_a_mismatch_is_a_miss():
    run = doubler(np.zeros(2))
    for given in (np.zeros(3), np.zeros((2, 1)), np.zeros(2, "f4"), [0.0, 0.0], 0.0, None, np.ma.zeros(2)):
        assert run(given) is None
    assert run() is None and run(np.zeros(2), np.zeros(2)) is None
    assert doubler(1)(2**70) is None and doubler(1)(1.0) is None and doubler(1.0)(1) is None


@pytest.mark.parametrize("size", [3, 100_000])
def test_outputs_are_fresh(size):
    b, given = Builder(), np.ones(size)
    x = b.input(given)
    y = b("negative", x)
    run = b.check(x, y, y, b("copy", y), b.constant(np.zeros(size))).run
    arrays = [given] + [result[1:] for _ in range(5) for result in run(given)]
    assert not any(np.shares_memory(p, q) for i, p in enumerate(arrays) for q in arrays[:i])


def test_a_large_output_reuses_dead_memory():
    x = np.ones(100_000)
    run = doubler(x)
    block = weakref.ref(run(x)[0].base)
    assert run(x)[0].base is block()


def test_a_replaced_input_is_updated_in_place_unless_the_call_fails():
    b, table, rows = Builder(), np.ones((5000, 4)), np.array([3, 3, 7])
    x, i, j = b.input(table.copy()), b.input(rows), b.input(rows)
    changed = b("add_at", x, b("getitem", x, i, index=(Slot.ARRAY,)), i, index=(Slot.ARRAY,))
    changed = b("setitem", changed, b("getitem", x, index=(3,)), index=(0,))
    outputs = [changed, b("getitem", x, j, index=(Slot.ARRAY,)), x]
    graph = b.graph(*outputs)
    graph.replaces[0] = 0
    executable = compile_graph(graph)
    assert executable.overwritten == (0,)
    assert executable.run(table, rows, rows + 5000) is None and (table == 1).all()
    for given in (np.asfortranarray(table), table):
        results = executable.run(given, rows, rows)
        for result, value in zip(results, outputs):
            np.testing.assert_array_equal(result, b.samples[value])
    assert results[0] is table


def test_guards_compare_bits():
    b = Builder()
    x = b.input(np.array([0.0, np.nan]))
    b("guard", x, expected=b.samples[x])
    run = b.check(x).run
    assert run(np.array([-0.0, np.nan])) is None


def test_host_errors():
    def picky(x):
        if x:
            raise {1: ValueError, 2: KeyboardInterrupt}[int(x)]
        return x

    b = Builder()
    run = b.check(b(picky, b.input(0)), host_ops=["picky"]).run
    assert run(1) is None
    with pytest.raises(KeyboardInterrupt):
        run(2)
    assert run(0) == (0,)


def test_a_changed_shape_on_the_host_is_a_miss():
    b = Builder()
    run = b.check(b("flatnonzero", b.input(np.array([1, 0, 1]))), host_ops=["flatnonzero"]).run
    assert run(np.array([1, 1, 1])) is None


def test_object_arrays_are_interpreted():
    b = Builder()
    x = b("astype", b.input(np.arange(3)), dtype=np.dtype(object))
    b.check(b("astype", b("add", x, x), dtype=np.dtype(float)), host_ops=None)


def test_a_reentrant_call_has_its_own_arena():
    runs = []

    def recurse(n):
        return runs[0](n - 1)[0] if runs and n else n

    b = Builder()
    n = b.input(0.0)
    kept = b("exp", b("multiply", n, np.zeros(50)))
    inner = b(
        "sum",
        b("add", b("multiply", kept, n), b(recurse, b("multiply", n, b("max", kept, axis=(0,))))),
        axis=(0,),
    )
    runs.append(b.check(inner, host_ops=["recurse"]).run)
    assert runs[0](2.0)[0] == 50 * (2 + 50)


def test_threads_share_an_executable():
    b = Builder()
    e = b("exp", b.input(np.zeros(200_000)))
    run = b.check(b("divide", e, b("sum", e, axis=(0,)))).run
    inputs = list(np.random.default_rng(0).normal(size=(4, 200_000)))
    expected = [run(x)[0] for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda i: np.array_equal(run(inputs[i % 4])[0], expected[i % 4]), range(200)))


SCRIPT = """
import os, warnings, numpy as np
from tape.graph import Slot
from tests.native.graphs import Builder, compile_graph
warnings.simplefilter("ignore")
b, x = Builder(), np.linspace(0, 1, 300_001)
run = compile_graph(b.graph(b("sum", b("exp", b.input(x)), axis=(0,)))).run
total = run(x)
if os.fork():
    assert os.wait()[1] == 0
assert run(x) == total
print(total[0].item().hex())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_results_survive_a_fork_and_ignore_the_thread_count():
    lines = []
    for threads in "12":
        options = {"env": os.environ | {"OMP_NUM_THREADS": threads}, "cwd": Path(__file__).parents[2]}
        lines += subprocess.check_output([sys.executable, "-c", SCRIPT], timeout=60, **options).split()
    assert len(lines) == 4 and len(set(lines)) == 1


LATE_THREAD = """
import threading, numpy as np, tape
def work():
    x = np.linspace(1, 2, 200_000)
    tape.grad(lambda x: np.sum(np.exp(x)))(x)
    started.set()
    threading.main_thread().join()
    step = tape.function(tape.grad(lambda x: np.sum(np.sort(np.exp(x).reshape(8, -1)))))
    print(all(np.allclose(step(x), np.exp(x)) for _ in range(3)))
started = threading.Event()
threading.Thread(target=work).start()
started.wait()
"""


def test_a_thread_may_outlive_the_main_one():
    assert (
        subprocess.check_output([sys.executable, "-W", "error", "-c", LATE_THREAD], timeout=60).strip()
        == b"True"
    )


def test_code_is_freed_with_its_last_user(monkeypatch):
    monkeypatch.setattr(jit, "_MAX_CACHED", 0)
    doubler(np.zeros(1))

    def count_loaded():
        gc.collect()
        return sum(type(item) is jit.Code for item in gc.get_objects())

    before, b = count_loaded(), Builder()
    executable = compile_graph(b.graph(b("negative", b.input(np.zeros(11)))))
    assert count_loaded() == before + 1
    del executable
    assert count_loaded() == before


def test_calls_leak_no_references():
    x = np.zeros((2, 3))
    run, strided = doubler(x), np.asfortranarray(x)
    before = [sys.getrefcount(item) for item in (x, strided, x.dtype)]
    for _ in range(100):
        run(x), run(strided), run(x[0])
    assert [sys.getrefcount(item) for item in (x, strided, x.dtype)] == before
