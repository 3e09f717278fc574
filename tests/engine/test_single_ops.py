"""The large ops of a recurring step run natively. Only the rounding may tell."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tape
from tape.compiler import single_ops
from tape.compiler.recurring import Signatures
from tape.recording import replays
from tests.op_table import all_rows, values
from tests.support import assert_same
from tests.test_ops import smooth_cases

WARM = 5


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(replays, "_LARGE", 1)
    monkeypatch.setattr(replays, "_WORK", 1)
    monkeypatch.setattr(replays, "_known", {})
    monkeypatch.setattr(single_ops, "_signatures", Signatures(single_ops._Signature))
    yield
    replays.start_counting()


def native():
    return {key[0].op_type for key, known in single_ops._signatures.items() if known.is_native}


def warmed(f, *args):
    """``f``, after its gradient has recurred."""
    for _ in range(WARM):
        tape.grad(lambda *args: np.sum(f(*args)))(*args)
    return lambda x, *rest: f(tape.tensor(x), *rest)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("row", list(all_rows())[::8], ids=lambda row: row.name)
def test_values_and_gradients_stay_the_same(row):
    for case in smooth_cases(row)[:1]:
        results = lambda case=case: [*case(*map(tape.tensor, case.args)), *case.gradient(*case.args)]
        first, *_, last = (results() for _ in range(WARM))
        assert_same(last, [np.asarray(x) for x in first], rtol=1e-11)


def test_a_step_turns_native_at_the_same_moment_of_every_run():
    data, rows = values(40, 6), np.array([3, 0, 3])
    loss = lambda w: np.sum(np.exp(data @ w / 9)[rows]) + np.linalg.slogdet(w.T @ w + np.eye(6))[1]
    run = lambda: [x for seed in range(8) for x in tape.value_and_grad(loss)(values(6, 6, seed=seed))]
    first = run()
    assert {"matmul", "divide", "exp", "getitem", "sum", "slogdet"} <= native()
    replays.start_counting()
    for again, before in zip(run(), first):
        assert_array_equal(again, before)


def test_scalars_may_change_and_stay_weak():
    x = values(3, 4).astype(np.float32)
    f = warmed(lambda x, c: x * c, x, 2.0)
    for c in (0.1, -3.0, 7, np.float64(2)):
        assert_same(f(x, c), x * c)
    assert "multiply" in native()


def test_exponents_may_change():
    x = abs(values(3, 4)).astype(np.float32)
    for y in (3, 0.5, 0.3, -1.5, 2.0, 0.7, 0, 9):
        assert_same(warmed(pow, x, y)(x, y), x**y, rtol=1e-6)
    assert "power" in native()


def test_a_result_has_numpys_layout_and_its_own_memory():
    x = values(3, 4)
    f = warmed(lambda x: x.T * 2, x)
    first, second = f(x), f(x)
    assert "multiply" in native()
    first.T.reshape(-1)[1] = 9  # a view, only if the product is in Fortran order
    assert (first[1, 0].item(), second[1, 0].item()) == (9, 2 * x[0, 1])


@pytest.mark.parametrize(
    ("f", "bad", "message"),
    [
        (np.log, 0, "divide"),
        (np.sqrt, -1, "invalid"),
        (np.square, 1e200, "overflow"),
        (np.sum, 1e308, "overflow"),
    ],
)
def test_numpy_still_warns(f, bad, message):
    g = warmed(f, np.ones(3))
    assert f.__name__ in native()
    with pytest.warns(RuntimeWarning, match=message):
        g(np.full(3, float(bad)))


def test_numpy_still_raises():
    a = np.eye(4) + 1
    exp, pick, invert = (
        warmed(np.exp, a),
        warmed(lambda x, i: x[i], a, np.array([0])),
        warmed(np.linalg.inv, a),
    )
    assert {"exp", "getitem", "inv"} <= native()
    with np.errstate(under="raise"), pytest.raises(FloatingPointError):
        exp(-1000 * a)
    with pytest.raises(IndexError):
        pick(a, np.array([4]))
    with pytest.raises(np.linalg.LinAlgError):
        invert(0 * a)
