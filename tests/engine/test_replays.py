"""A backward pass that recurs is written out. Its results must not change."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tape
from tape.recording import replays
from tests.op_table import values
from tests.support import assert_same, directional, inner


def written(x):
    y = np.log(x)
    y[0] = 1
    y[1:] += y[:-1] * 2
    return np.sum(y)


PROGRAMS = {
    "elementwise": lambda x: np.sum(np.exp(np.sin(x) * x) / (1 + x * x) - x),
    "discarding": lambda x: np.sum(np.where(x > 1, np.log(x - 1), np.maximum(x, 0.5))) + np.max(x),
    "slices": lambda x: np.sum(np.concatenate([x[1:] * x[:-1], x[:1]]) ** 2),
    "gather": lambda x: np.sum(np.tanh(x)[[0, 0, 2]]),
    "products": lambda x: np.sum(np.tanh(x.T @ x) * x.sum(0)),
    "several outputs": lambda x: np.linalg.slogdet(x[:3, :3] + 9 * np.eye(3))[1],
    "writes": written,
}


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    monkeypatch.setattr(replays, "_known", {})


def replayed(native=False):
    return any(known.replays.get(native) for known in replays._known.values())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("shape", [(4, 3), (300, 40)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_replay_gives_the_same_bits(name, shape, monkeypatch):
    inputs = [values(*shape, low=0.1, seed=seed) for seed in range(6)]
    gradient = tape.grad(PROGRAMS[name])
    found = [gradient(x) for x in inputs]
    assert replayed()
    monkeypatch.setattr(replays, "reverse", lambda *_: None)
    for x, actual in zip(inputs, found):
        assert_array_equal(actual, gradient(x), strict=True)
    direction = values(*shape, seed=9) * 1e-3
    (slope,) = directional(PROGRAMS[name], inputs[-1:], [direction])
    assert inner(found[-1:], [direction]) == pytest.approx(slope, rel=1e-4, abs=1e-7)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", PROGRAMS)
def test_native_code_takes_over_at_the_same_step_of_every_run(name, monkeypatch):
    gradient, inputs = tape.grad(PROGRAMS[name]), [values(300, 40, low=0.1, seed=seed) for seed in range(12)]
    expected = [gradient(x) for x in inputs]
    monkeypatch.setattr(replays, "_known", {})
    monkeypatch.setattr(replays, "_WORK", 150)
    first = [gradient(x) for x in inputs]
    assert replayed(native=True)
    assert_same(first, expected, rtol=1e-12)
    replays.start_counting()
    assert_array_equal([gradient(x) for x in inputs], first)


def test_a_replay_notices_other_constants():
    gradient, x = tape.grad(lambda x, c: np.sum(x**c)), np.full(3, 2.0)
    for c in [2.5] * 5 + [3, 0, np.ones(3), tape.tensor(np.float32(4))]:
        assert_array_equal(gradient(x, c), np.asarray(c * x ** (c - 1)))
    assert replayed()


def test_a_replay_never_computes_into_an_array_that_someone_holds():
    x, held = tape.Variable(np.zeros(10_000)), []
    for keep in [False] * 5 + [True, True]:
        with tape.GradientTape() as t:
            y = np.exp(x)
            loss = np.sum(y) * 3
        held += [y, y.numpy(), np.asarray(y)[::2]] * keep
        del y
        assert_array_equal(t.gradient(loss, x), 3)
    assert replayed()
    for y in held:
        assert_array_equal(y, 1)


@pytest.mark.parametrize("work", [1, 50_000])
def test_a_replayed_lookup_stays_sparse(work, monkeypatch):
    monkeypatch.setattr(replays, "_WORK", work)
    table = tape.Variable(np.zeros((100, 2)))
    for row in range(6):
        with tape.GradientTape() as t:
            loss = np.sum(table[np.array([row, row])])
        gradient = t.gradient(loss, table)
        assert type(gradient) is not tape.Tensor
        assert_array_equal(gradient[:, 0], 2 * np.eye(100)[row])
    assert replayed(native=work == 1)
