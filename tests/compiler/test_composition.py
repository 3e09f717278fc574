"""``function`` around every transform, and on devices."""

import numpy as np
import pytest

import tape
import tape.numpy as tnp
from tape.compiler import FallbackWarning
from tests.compiler.support import assert_same, check, hits, warm
from tests.support import DEVICE

X = np.array([0.3, -0.7, 1.1, 0.5])


def objective(x):
    y = tnp.zeros(4)
    y[1:] = np.sin(x[:-1]) * x[1:]
    y[0] += x[2] ** 3
    return np.sum(y * x[::-1]) + np.sum(np.where(x > 0, np.sqrt(abs(x)), 0))


def with_anomaly_detection(x):
    with tape.detect_anomaly():
        return tape.grad(objective)(x)


def with_an_accumulator(x):
    x = tape.tensor(x)
    with tape.ForwardAccumulator(x, np.ones(4)) as accumulator:
        y = objective(x)
    return accumulator.jvp(y)


def with_tape_jacobian(x):
    x = tape.tensor(x)
    with tape.GradientTape() as t:
        t.watch(x)
        y = x[1:] * objective(x)
    return t.jacobian(y, x)


@tape.custom_gradient
def custom(x):
    e = np.exp(x)
    return e, lambda g: g * e / 2


TRANSFORMED = {
    "jacobian": tape.jacobian(lambda x: x[1:] * objective(x)),
    "hessian": tape.hessian(objective),
    "hvp": lambda x: tape.hvp(objective, (x,), (x * 2,)),
    "jvp": lambda x: tape.jvp(objective, (x,), (x * 2,)),
    "vjp": lambda x: tape.vjp(objective, x)[1](2.0),
    "vmap": lambda x: tape.vmap(tape.grad(objective))(np.stack([x, x * 2])),
    "deep": tape.grad(lambda x: tape.vmap(tape.grad(tape.grad(lambda s: objective(s * x))))(x[:2]).sum()),
    "custom_gradient": tape.grad(lambda x: objective(custom(x))),
    "custom under vmap": lambda x: tape.vmap(tape.grad(custom))(x),
    "recompute_grad": tape.grad(tape.recompute_grad(objective)),
    "detect_anomaly": with_anomaly_detection,
    "accumulator": with_an_accumulator,
    "tape jacobian": with_tape_jacobian,
    "ravel": lambda x: tape.ravel({"a": x[:2], "b": x * 2})[0],
}


@pytest.mark.parametrize("wrap", [np.array, tape.tensor])
@pytest.mark.parametrize("name", TRANSFORMED)
def test_transforms_compile_once(name, wrap):
    compiled = check(TRANSFORMED[name], *[(wrap(X * k),) for k in (1, -2, 3, -4)], repeats=1)
    assert (compiled.compile_count, hits(compiled)) == (1, 2)


def test_an_anomaly_in_a_late_call_is_reported():
    @tape.function
    def f(x):
        with tape.detect_anomaly():
            return tape.grad(lambda x: np.sum(np.sqrt(x)))(x)

    warm(f, np.ones(2))
    with pytest.raises(FloatingPointError):
        f(np.zeros(2))


def test_a_rule_that_reads_state_or_is_replaced():
    op, scale = tape.register_op("scaled_rule", lambda x: x * 1), [2.0]
    tape.register_gradient("scaled_rule")(lambda op, g: [g * scale[0]])
    f = tape.function(tape.grad(op))
    assert warm(f, 1.0) == 2
    scale[0] = 3.0
    assert warm(f, 1.0) == 3
    tape.register_gradient("scaled_rule")(lambda op, g: [-g])
    assert f(1.0) == -1


def test_a_training_step_on_a_device():
    def trainer():
        with tape.device(DEVICE):
            w, rng = tape.Variable(X), tape.random.Generator(0)
            optimizer = tape.optim.Adam([w], lr=0.1)

        def step(x, rows, scale):
            with tape.GradientTape() as t:
                h, _ = tape.scan(lambda h, x: (np.tanh(h * w + x), None), w * scale, x)
                loss = np.sum(h[rows] * rng.normal(size=2))
            optimizer.step(t.gradient(loss, [w]))
            return loss, x.sum()

        return step

    plain, compiled = trainer(), tape.function(trainer())
    for n in range(4):
        args = np.outer(np.arange(7) + n, X) / 9, np.array([0, n]), n / 2
        result = compiled(*args)
        assert_same(result, plain(*args))
    assert (result[0].device, compiled.compile_count, hits(compiled)) == (DEVICE, 1, 2)
    assert "scan x2" in compiled.explain()


def test_each_device_has_its_own_variant_and_the_same_stream():
    f = tape.function(lambda x: x * 2)
    for device in ("cpu", DEVICE, "cpu"):
        assert warm(f, tape.tensor(X, device=device)).device == device
    draws = [tape.random.Generator(0, device).normal(size=5) for device in ("cpu", DEVICE)]
    assert_same(*draws, 1e-12)
    with pytest.warns(FallbackWarning, match="several devices"):
        other = tape.LoggingDevice()
        tape.function(lambda x, y: (x * 2, y * 2))(
            tape.tensor(X, device=DEVICE), tape.tensor(X, device=other)
        )
