"""``function`` on a JAX device."""

import jax
import numpy as np
import pytest

import tape
from tape.backends.jax_backend import executable
from tests.support import assert_same

pytestmark = pytest.mark.filterwarnings("error")
X = np.array([1.0, 2.0, 3.0])
WARM = 4  # calls after which a function is certainly compiled


@pytest.fixture
def calls(monkeypatch):
    """For each XLA program that a compiled function runs: its jaxpr, and whether the host waited for it."""
    seen, jit = [], executable.Stretch._jit

    def spy(self, updates):
        function = jit(self, updates)

        def call(*args):
            text = str(jax.make_jaxpr(function)(*args))
            outputs, holds = function(*args)
            seen.append((text, holds is not None))
            return outputs, holds

        return call

    monkeypatch.setattr(executable.Stretch, "_jit", spy)
    return seen


def trainer(device):
    w = tape.Variable(X, device=device)
    optimizer = tape.optim.Adam([w], lr=0.1)

    def step(x):
        with tape.GradientTape() as t:
            loss = np.mean((x * w[[0, 2, 2]] - 1) ** 2)
        optimizer.step(t.gradient(loss, [w]))
        return loss

    return w, step


def test_a_recording_compiles_its_float_ops_only_as_a_whole(device, monkeypatch):
    w, labels = tape.Variable(np.eye(3), device=device), tape.tensor([2, 0], device=device)
    x, optimizer = tape.tensor(np.ones((2, 3)), device=device), tape.optim.SGD([w], lr=0.5)

    @tape.function
    def step(x, labels):
        with tape.GradientTape() as t:
            loss = tape.nn.cross_entropy(x @ w, labels)
        optimizer.step(t.gradient(loss, [w]))
        return loss

    backend, ran = w._data.backend, []
    run = backend.run
    monkeypatch.setattr(backend, "run", lambda op_type, *rest: ran.append(op_type) or run(op_type, *rest))
    assert np.isclose(step(x, labels).item(), np.log(3))
    assert np.allclose(w.numpy(), np.eye(3) - 0.5 * (1 / 3 - np.array([0.5, 0, 0.5])))
    assert set(ran) <= {"not_equal", "multiply", "less", "where"}  # for the labels, which are checked
    before = w.numpy()
    with pytest.raises((IndexError, ValueError)):
        step(x, labels + 1)
    assert (w.numpy() == before).all()


def test_a_training_step_is_one_call_that_does_not_wait(device, calls):
    (w, step), (host_w, host_step) = trainer(device), trainer("cpu")
    step = tape.function(step)
    for i in range(WARM + 2):
        calls.clear()
        assert_same([step(X + i), w], [host_step(X + i).numpy(), host_w.numpy()])
    assert [waited for _, waited in calls] == [False]
    assert (step.compile_count, w.device) == (1, device)


def test_a_variable_is_donated_unless_something_else_holds_it(device):
    w = tape.Variable(np.zeros(3), device=device)
    step = tape.function(lambda: (w.assign_add(1), None)[1])
    for _ in range(WARM):
        step()
    address = w._data.buffer.unsafe_buffer_pointer()
    step()
    assert w._data.buffer.unsafe_buffer_pointer() == address
    same = tape.function(lambda x: tape.stop_gradient(x))
    holders = [
        tape.tensor,
        tape.stop_gradient,
        same,
        same,
        same,
        np.asarray,
        np.from_dlpack,
        lambda w: w[:] * 1,
    ]
    for hold in holders:
        before = w.numpy()
        held = hold(w)
        step()
        assert_same([held, w], [before, before + 1])


def test_a_tape_keeps_the_value_that_it_saved(device):
    w = tape.Variable(X, device=device)
    step = tape.function(lambda: (w.assign_add(1), None)[1])
    for _ in range(WARM):
        step()
    with tape.GradientTape() as t:
        y = w * w
    step()
    assert_same(t.gradient(y, w), 2 * (X + WARM))


def test_a_failed_call_leaves_donated_variables_as_they_were(device):
    w = tape.Variable(X, device=device)
    step = tape.function(lambda i: (w.assign_add(np.sum(w[i])), None)[1])
    for _ in range(WARM):
        step(np.array([0]))
    before = w.numpy()
    with pytest.raises(IndexError):
        step(np.array([3]))
    assert_same(w, before)


def test_guards_follow_the_data(device):
    w = tape.Variable(np.zeros(3), device=device)

    def f(x, w):
        w += x if np.sum(x) > 0 else -2 * x
        return x[x > 1]

    compiled, expected = tape.function(f), np.zeros(3)
    for x in [X] * WARM + [-X, X + 1, X + 0.5, X]:
        assert_same([compiled(tape.tensor(x, device=device), w), w], [f(x, expected), expected])


def test_a_numpy_kernel_runs_on_the_host_between_stretches(device, calls):
    nudge = tape.register_op("nudge", lambda x: np.nextafter(x, np.inf))
    f = tape.function(lambda x: nudge(x * 2) - x * 2)
    for i in range(WARM):
        calls.clear()
        assert_same(f(tape.tensor(X + i, device=device)), np.spacing(2 * (X + i)))
    assert len(calls) == 2
    assert "nudge" in str(f.explain()) and "host" in str(f.explain())


def test_scan_is_one_loop(device, calls):
    def loss(w, xs):
        last, ys = tape.scan(lambda h, x: (np.tanh(h * w + x), np.sum(h)), w * 0, xs)
        return np.sum(last) + np.sum(ys)

    xs = np.linspace(-1, 1, 600).reshape(200, 3)
    f = tape.function(tape.value_and_grad(loss))
    for _ in range(WARM):
        assert_same(f(tape.tensor(X / 4, device=device), xs), tape.value_and_grad(loss)(X / 4, xs))
    text, waited = calls[-1]
    assert "scan[" in text and text.count("tanh") < 10 and not waited


def test_a_bad_index_inside_scan_raises(device):
    f = tape.function(lambda x, rows: tape.scan(lambda total, i: (total + x[i], total), x[0], rows)[0])
    x = tape.tensor(X, device=device)
    for _ in range(WARM):
        assert f(x, np.array([0, 2, 1])).item() == 7
    with pytest.raises(IndexError):
        f(x, np.array([0, 3, 1]))


def test_a_mask_made_from_a_plain_argument_follows_in_the_backward_pass(device):
    w = tape.Variable(X, device=device)
    loss = lambda w, labels: tape.nn.cross_entropy(w * w[:, None], labels, np.ones(3), label_smoothing=0.1)
    f = tape.function(lambda labels: tape.grad(loss)(w, labels))
    for _ in range(WARM):
        assert_same(f(np.arange(3)), tape.grad(loss)(X, np.arange(3)))


def test_large_constants_and_host_results(device):
    data = np.linspace(0, 1, 3000).reshape(1000, 3)
    f = tape.function(lambda w: (data @ w.to_device(device)).to_device("cpu"))
    for i in range(WARM):
        y = f(tape.tensor(X + i))
        assert y.device == "cpu"
        assert_same(y, data @ (X + i))
