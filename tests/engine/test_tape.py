import dataclasses
import gc
import math
import pickle
import tracemalloc
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape import registry
from tape.context import local


def watched(value):
    return tape.Variable(value)


def peak_memory(run):
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_entries_name_their_op_and_their_unneeded_inputs():
    w, x = watched(np.ones(2)), tape.tensor(np.eye(2))
    with tape.GradientTape() as t:
        np.exp(x)
        np.sum(2.0 * (x @ w) * w)
    entries = [(op.op_type, op.unneeded_gradients) for op in t.operations]
    assert entries == [("matmul", {0}), ("multiply", {0}), ("multiply", set()), ("sum", set())]
    assert isinstance(t.operations[0].unneeded_gradients, frozenset)


def test_an_unneeded_gradient_is_never_computed(monkeypatch):
    calls = []
    rule = registry.built_in["multiply"]
    monkeypatch.setattr(rule.op, "plans", {})
    monkeypatch.setattr(
        rule, "each", [lambda g, y: calls.append(0) or g * y, lambda g, x: calls.append(1) or g * x]
    )
    a, b = watched(2.0), watched(3.0)
    with tape.GradientTape(persistent=True) as t:
        y = np.multiply(a, b)
    assert t.gradient(y, b).item() == 2
    assert calls == [1]


def test_operands_are_kept_only_for_needed_gradients_and_until_used():
    w, c = watched(np.ones(3)), tape.tensor([1.0, 2.0, 3.0])
    with tape.GradientTape() as t:
        hidden, constant = w + 1, c + 1
        only_for_constant, for_hidden = weakref.ref(hidden._data), weakref.ref(constant._data)
        y = np.sum(hidden * constant)
        del hidden, constant
    assert only_for_constant() is None
    assert for_hidden() is not None
    assert_array_equal(t.gradient(y, w), [2, 3, 4])
    assert for_hidden() is None


def test_nested_tapes():
    x = watched(2.0)
    with tape.GradientTape() as outer:
        with tape.GradientTape() as inner:
            y = x**3
        slope = inner.gradient(y, x)
    assert (slope.item(), outer.gradient(slope, x).item()) == (12, 12)


def test_a_persistent_tape_records_its_own_gradient():
    x = watched(2.0)
    with tape.GradientTape(persistent=True) as t:
        slope = t.gradient(x**4, x)
    assert t.gradient(slope, x).item() == 48


def test_intermediates_and_nests_as_sources():
    Pair = namedtuple("Pair", "first second")

    @dataclasses.dataclass(frozen=True)
    class Box:
        item: object

    x = watched([1.0, 2.0])
    with tape.GradientTape() as t:
        h = 3 * x
        y = h[0] * h[1]
    found = t.gradient(y, {"z": Pair(x, Box(h)), "a": [y, None]})
    assert list(found) == ["z", "a"]
    assert_array_equal(found["z"].first, [18, 9])
    assert_array_equal(found["z"].second.item, [6, 3])
    assert (found["a"][0].item(), found["a"][1]) == (1, None)


def test_a_variable_is_its_own_target():
    x = watched(3.0)
    with tape.GradientTape() as t:
        pass
    assert t.gradient(x, x).item() == 1


def test_targets_are_summed_and_weighted():
    x = watched([1.0, 2.0])
    with tape.GradientTape(persistent=True) as t:
        y, z = x * x, 3 * x
    assert_array_equal(t.gradient([y, z], x), [5, 7])
    assert_array_equal(t.gradient([y, z], x, output_gradients=[np.array([1, 0]), None]), [5, 3])
    with pytest.raises(ValueError, match="output_gradients has shape"):
        t.gradient(y, x, output_gradients=np.ones(3))


def test_unconnected_sources():
    x, unused = watched(1.0), watched(np.ones(2, np.float32))
    with tape.GradientTape(persistent=True) as t:
        y = x * 2
    zeros = t.gradient(y, unused)
    assert (zeros.dtype, zeros.tolist()) == (np.float32, [0, 0])
    assert t.gradient(y, unused, unconnected_gradients="none") is None
    with pytest.raises(ValueError, match=r"does not depend on sources\[1\]"):
        t.gradient(y, [x, unused], unconnected_gradients="raise")


def test_stop_recording_reset_and_watched_variables():
    x, frozen = watched(3.0), tape.Variable(2.0, trainable=False)
    with tape.GradientTape() as t:
        _ = x * 100
        t.reset()
        with t.stop_recording():
            constant = x * frozen
        y = constant * x
    assert t.watched_variables() == (x,)
    assert [op.op_type for op in t.operations] == ["multiply"]
    assert t.gradient(y, x).item() == 6


def test_variables_can_be_watched_by_hand():
    a, b = watched(2.0), watched(3.0)
    with tape.GradientTape(watch_accessed_variables=False, persistent=True) as t:
        t.watch(a)
        y = a * b
    assert t.gradient(y, a).item() == 3
    with pytest.raises(ValueError, match="never watched"):
        t.gradient(y, b)


def test_bad_requests_name_the_cause_and_leave_the_tape_usable():
    x, count = watched([1.0, 2.0]), tape.tensor([1, 2])
    with tape.GradientTape() as t:
        y = x * count
        with pytest.raises(TypeError, match="integer"):
            t.watch(count)
    for target, source, message in [
        (y, count, "integer"),
        (y, tape.tensor(1.0), "never watched"),
        (y, np.ones(2), "plain ndarray"),
        (y[0], x, "after the tape's block"),
        (1.0, x, "floating-point tensor"),
    ]:
        with pytest.raises(tape.TapeError, match=message):
            t.gradient(target, source)
    assert_array_equal(t.gradient(y, x), [1, 2])
    with pytest.raises(RuntimeError, match="persistent=True"):
        t.gradient(y, x)


def test_mismatched_shapes_name_the_op_and_the_shapes():
    with pytest.raises(ValueError, match=r"add of shapes \(2,\), \(3,\).*Reshape") as caught:
        tape.tensor(np.ones(2)) + np.ones(3)
    assert isinstance(caught.value, tape.TapeError)


def test_an_exception_leaves_no_recorder_active():
    x = watched(1.0)
    with pytest.raises(KeyError), tape.GradientTape() as t, t.stop_recording():
        tape.vmap(tape.grad(lambda v: tape.jvp(lambda _: {}[0], (v,), (v,))))(np.ones(2))
    assert (local.context.recorders, local.context.open) == ((), ())
    assert float(x) == 1


def add_in_place(t):
    total = np.zeros(())
    total += t


def set_item(t):
    np.zeros(2)[0] = t


@pytest.mark.parametrize(
    "leak",
    [
        float,
        complex,
        math.exp,
        np.asarray,
        add_in_place,
        set_item,
        lambda t: np.array([t, t]),
        lambda t: np.ones(()).dot(t),
        lambda t: t.tolist(),
    ],
)
def test_leaks_raise_while_recording_and_work_afterwards(leak):
    x = watched(1.0)
    with tape.GradientTape():
        y = x * 2
        for value in (x, y):
            with pytest.raises((TypeError, ValueError)) as caught:
                leak(value)
            error = caught.value if isinstance(caught.value, tape.TapeError) else caught.value.__cause__
            assert "test_tape.py" in str(error)
            assert "stop_gradient" in str(error)
    leak(y)


def test_the_deliberate_ways_out():
    x = watched(1.5)
    with tape.GradientTape():
        y = x * 2
        assert (y.item(), y.numpy(), float(tape.stop_gradient(y)), f"{y:.1f}", str(y)) == (
            3,
            3,
            3,
            "3.0",
            "3.0",
        )
        assert (repr(y), bool(y > 1), int(y)) == ("Tensor(3., dtype=float64)", True, 3)


@pytest.mark.parametrize("x", [watched(3.0), tape.tensor(3.0)])
@pytest.mark.parametrize("work", [lambda x: x * x, lambda x: tape.grad(lambda v: v * v * x)(1.0)])
def test_work_on_another_thread_is_not_lost_silently(x, work):
    with ThreadPoolExecutor(1) as pool, tape.GradientTape() as t:
        t.watch(x)
        square = pool.submit(work, x).result()
        with pytest.raises(RuntimeError, match="another thread"):
            x + square


def test_an_assignment_on_another_thread_is_not_lost_silently():
    x, v = watched(1.0), watched(0.0)
    with ThreadPoolExecutor(1) as pool, tape.GradientTape():
        pool.submit(v.assign_add, 1.0).result()
        assert (v * x).item() == 1
        pool.submit(v.assign, 2 * x).result()
        with pytest.raises(RuntimeError, match="another thread"):
            v * x


def test_threads_with_their_own_tapes_can_share_a_variable():
    w = watched(2.0)

    def slope(scale):
        with tape.GradientTape() as t:
            y = w
            for _ in range(200):
                y = y + scale * w
        return t.gradient(y, w).item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(slope, range(40))) == [1 + 200 * scale for scale in range(40)]


@pytest.mark.parametrize("size", [3, 3000])
@pytest.mark.parametrize("view", [lambda a: a, lambda a: np.broadcast_to(a, a.shape)])
def test_writes_to_the_callers_arrays_do_not_reach_the_tape(size, view):
    x, buffer = watched(np.ones(size)), np.empty(size)
    with tape.GradientTape() as t:
        total = 0
        for k in (1, 2, 3):
            buffer[:] = k
            total = total + np.sum(x * view(buffer))
    buffer[:] = 0
    assert_array_equal(t.gradient(total, x), np.full(size, 6))


def test_an_unchanged_array_is_copied_once_and_a_read_only_one_never():
    x, data = watched(np.ones(500)), np.ones((500, 500))

    def run():
        with tape.GradientTape():
            for _ in range(10):
                data.T @ x

    assert data.nbytes < peak_memory(run) < 1.5 * data.nbytes
    data.flags.writeable = False
    assert peak_memory(run) < 0.2 * data.nbytes


@pytest.mark.parametrize("inside", [True, False])
def test_assignment_does_not_change_what_was_saved(inside):
    v = watched(3.0)
    with tape.GradientTape() as t:
        y = v * v
        if inside:
            v.assign(10)
    v.assign(11)
    assert t.gradient(y, v).item() == 6


def test_gradients_flow_through_an_assignment():
    v, x = watched(1.0), watched(2.0)
    with tape.GradientTape() as t:
        v.assign_add(x)
        y = v * v
    assert [g.item() for g in t.gradient(y, [x, v])] == [6, 6]


def test_a_variable_given_a_constant_is_watched_anew():
    v = watched(1.0)
    with tape.GradientTape() as t:
        v.assign(4.0)
        y = v * v
    assert t.gradient(y, v).item() == 8


def test_a_watched_view_that_is_written_keeps_its_gradient():
    x = tape.tensor(np.full((2, 3), 2.0))[0]
    with tape.GradientTape() as t:
        t.watch(x)
        x[0] = 0
        y = np.sum(x * x)
    assert_array_equal(t.gradient(y, x), [0, 4, 4])


@pytest.mark.parametrize(
    ("action", "value", "message"),
    [
        ("assign", np.ones(3), r"shape of the variable 'w' from \(2,\) to \(3,\)"),
        ("assign_add", np.ones((2, 2)), "shape of the variable"),
        ("assign", np.ones(2, complex), "cannot store complex128"),
        ("assign", ["a", "b"], "numbers"),
    ],
)
def test_a_bad_assignment_changes_nothing(action, value, message):
    w = tape.Variable([1.0, 2.0], name="w")
    with pytest.raises(tape.TapeError, match=message):
        getattr(w, action)(value)
    assert w.tolist() == [1, 2]


def test_variables_keep_their_identity_and_dtype():
    w = alias = tape.Variable(np.ones(2, np.float32), name="w")
    before = np.asarray(w)
    w -= np.array([0.5, 0.25])
    w[0] = 7
    assert w is alias
    assert {w: 1}[alias] == 1
    assert (w.dtype, w.tolist(), before.tolist()) == (np.float32, [7, 0.75], [1, 1])
    copy = pickle.loads(pickle.dumps(w))
    assert (type(copy), copy.name, copy.tolist()) == (tape.Variable, "w", [7, 0.75])


def test_numpy_in_numpy_out():
    x = np.array([1.0, 2.0])
    first, second = tape.grad(lambda a, b: np.sum(a + b), (0, 1))(x, x)
    first += 1
    assert (type(first), first.tolist(), second.tolist()) == (np.ndarray, [2, 2], [1, 1])
    assert [type(tape.grad(np.sin)(x)) for x in (np.array(1.0), 1.0)] == [np.ndarray, np.float64]
    assert isinstance(tape.grad(np.sum)(tape.tensor(x)), tape.Tensor)

    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    assert_allclose(
        scipy.optimize.minimize(tape.value_and_grad(rosenbrock), np.zeros(5), jac=True).x, 1, 1e-4
    )


def test_grad_with_aux_and_nests():
    f = lambda scale, p: (scale * p["a"] * p["b"][0], {"twice": 2 * p["a"], "note": "text"})
    gradient, aux = tape.grad(f, 1, has_aux=True)(2.0, {"a": 3.0, "b": [5.0]})
    assert (gradient, aux) == ({"a": 10, "b": [6]}, {"twice": 6, "note": "text"})


@pytest.mark.parametrize(
    ("f", "x", "message"),
    [
        (lambda x: x, np.ones(2), "tape.jacobian"),
        (lambda x: x * 1j, 1.0, "real"),
        (lambda x: (x, x), 1.0, "has_aux"),
        (lambda x: x * 1.0, 3, "3.0 for 3"),
    ],
)
def test_grad_refuses_what_has_no_gradient(f, x, message):
    with pytest.raises(TypeError, match=message):
        tape.grad(f)(x)


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        y = x
        for _ in range(100_000):
            y = y + x
        return y

    assert tape.grad(chain)(1.0) == 100_001
    gc.collect()


def test_row_gradients_share_one_array():
    x = tape.tensor(np.ones((300, 1000)))
    gradient = tape.grad(lambda x: sum(np.sum(row) for row in x))
    assert peak_memory(lambda: assert_array_equal(gradient(x)[::50], 1)) < 1.5 * x._data.nbytes


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "pick",
    [
        lambda x: x.T[3],
        lambda x: x.reshape(-1)[7],
        lambda x: x[1:][::-1].T[[2, 2], 5],
        lambda x: x[None][0, 4],
    ],
)
def test_a_small_part_of_a_large_view(pick):
    x = np.zeros((100, 100))
    expected = np.bincount(np.ravel(pick(np.arange(x.size).reshape(x.shape))), minlength=x.size).reshape(
        x.shape
    )
    x[expected > 0] = 4  # elsewhere the slope is infinite, and must be discarded
    f = lambda x: np.sum(pick(np.sqrt(x)))
    assert_array_equal(tape.grad(f)(x), expected / 4)
    assert_array_equal(tape.hvp(f, (x,), (np.ones_like(x),)), -expected / 32)
    assert_array_equal(tape.vmap(tape.grad(f))(x[None])[0], expected / 4)


def test_a_lookup_in_a_large_table_stays_sparse_until_it_is_used():
    table, found = watched(np.zeros((100_000, 8))), []

    def run():
        with tape.GradientTape() as t:
            y = np.sum(table[[3, 3, 7]]) + np.sum(table[np.array([7])])
        found.append(t.gradient(y, table))

    assert peak_memory(run) < table._data.nbytes / 10
    assert found[0].shape == table.shape
    assert_array_equal(found[0][:8, 0], [0, 0, 0, 2, 0, 0, 0, 2])
