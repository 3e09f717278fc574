"""Naming devices, moving between them, and devices of the user's own."""

import subprocess
import sys
import threading

import numpy as np
import pytest

import tape
from tests.support import assert_same

X = np.array([1.0, 2.0, 3.0])


def test_devices_are_listed():
    assert tape.devices()[0] == "cpu"
    assert {f"jax:cpu:{i}" for i in range(4)} <= set(tape.devices())


def test_the_default_device_nests_and_belongs_to_a_thread(device):
    seen = []
    with tape.device(device):
        thread = threading.Thread(target=lambda: seen.append(tape.tensor(X).device))
        thread.start()
        thread.join()
        with tape.device("cpu"):
            seen.append(tape.tensor(X).device)
        seen += [tape.Variable(X).device, tape.numpy.zeros(2).device]
    assert [*seen, tape.tensor(X).device] == ["cpu", "cpu", device, device, "cpu"]


def test_results_stay_on_the_hardware_that_was_named():
    x = tape.tensor(X, device="jax:cpu:2")
    for y in (x * X, np.sum(x[:0]), np.where(True, 1.0, x), tape.function(lambda x: x[:0].sum() + X)(x)):
        assert (y.device, y._data.buffer.device.id) == ("jax:cpu:2", 2)


@pytest.mark.parametrize("source", ["cpu", "jax:cpu:0"])
@pytest.mark.parametrize("target", ["cpu", "jax:cpu:2"])
def test_derivatives_flow_through_a_move(source, target):
    f = lambda x: np.sum((x * x).to_device(target) ** 2)
    x = tape.tensor(X, device=source)
    gradient = tape.grad(f)(x)
    assert gradient.device == source
    assert_same(gradient, 4 * X**3)
    assert_same(tape.grad(lambda x: np.sum(tape.grad(f)(x)))(x), 12 * X**2)
    assert_same(tape.jvp(f, (x,), (X,))[1], np.sum(4 * X**4))
    assert_same(tape.vmap(f)(x), X**4)
    assert_same(tape.hessian(f)(x), np.diag(12 * X**2))


def test_a_host_scalar_follows_and_its_gradient_comes_home(device):
    w = tape.Variable(X)
    with tape.GradientTape() as t:
        y = np.sum(w * w) * tape.tensor(X, device=device)
    gradient = t.gradient(y, w, output_gradients=np.ones(3))
    assert (y.device, gradient.device) == (device, "cpu")
    assert_same(gradient, 12 * X)


def test_full_like_stays_on_the_device_of_its_model(device):
    model = tape.tensor([1.0, 2.0], device=device)
    assert np.full_like(model, tape.tensor(3.0)).device == device
    assert tape.grad(lambda fill: np.sum(np.full_like(model, fill) * model))(3.0) == 3


def test_gradients_that_never_touch_the_device_still_end_on_it(device):
    a, b = tape.Variable(X, device=device), tape.Variable(X, device=device)
    with tape.GradientTape() as t:
        y = np.sum(a[1:])
    gradients = t.gradient(y, [a, b])
    assert [g.device for g in gradients] == [device, device]
    assert_same(gradients, [np.array([0.0, 1, 1]), np.zeros(3)])


@pytest.mark.parametrize("wrap", [lambda f: f, tape.function], ids=["eager", "compiled"])
def test_plain_arrays_follow(device, wrap):
    w = tape.tensor(X, device=device)
    f = wrap(tape.grad(lambda w, x: np.sum(w * (x / 2)), (0, 1)))
    for x in (X, X + 1, X + 2):
        assert_same(f(w, x), (x / 2, X / 2))


def test_the_plain_arguments_of_a_transform_follow(device):
    data = tape.tensor(X, device=device)
    f = lambda x: np.sum(data * (x * x))
    results = [
        (tape.grad(f)(X), 2 * X**2),
        (tape.vjp(f, X)[1](1.0)[0], 2 * X**2),
        (tape.jvp(f, (X,), (X,))[1], np.sum(2 * X**3)),
        (tape.hvp(f, (X,), (X,)), 2 * X**2),
        (tape.hessian(f)(X), np.diag(2 * X)),
        (tape.vmap(tape.grad(f))(np.eye(3)), np.diag(2 * X)),
    ]
    for actual, expected in results:
        assert isinstance(actual, np.ndarray | np.generic)
        assert_same(actual, expected)


@pytest.mark.parametrize("other", ["cpu", "jax:cpu:0"])
def test_two_devices_are_named_in_the_error(other):
    with pytest.raises(tape.TapeError, match="to_device") as caught:
        tape.tensor(X, device="jax:cpu:1") + tape.tensor(X, device=other)
    assert "'jax:cpu:1'" in str(caught.value) and repr(other) in str(caught.value)


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("jax:cpu:9", "JAX_NUM_CPU_DEVICES"),
        ("gpu:99", "cuda"),
        ("tpu:99", "tpu]"),
        ("cuda:0", "gpu:0"),
        (0, "name"),
    ],
)
def test_an_unknown_device_is_an_error(name, remedy):
    with pytest.raises(tape.TapeError, match=remedy):
        tape.tensor(X, device=name)


def test_without_jax():
    program = """
import sys, pytest, tape
assert "jax" not in sys.modules
sys.modules["jax"] = None
assert tape.devices() == ["cpu"]
for use in (lambda: tape.tensor(1.0, device="gpu:0"), lambda: tape.to_jax(abs), lambda: tape.ParallelDevice("gpu")):
    with pytest.raises(ImportError, match="pip install"):
        use()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


def test_a_tpu_refuses_float64():
    from tape.backends.jax_backend.device import single

    tpu = single("jax:cpu:3")
    tpu.platform, tpu.name = "tpu", "pretend-tpu"
    x = tape.tensor(X, np.float32, device=tpu)
    assert (x * 2.0).dtype == np.float32
    for use in (lambda: tape.tensor(X, device=tpu), lambda: x * X, lambda: x.astype(float)):
        with pytest.raises(tape.TapeError, match="float32"):
            use()
    with pytest.raises(tape.TapeError, match="float32"):
        tape.tensor(X, device="jax:cpu:0").to_device(tpu)


class Box:
    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype


class Boxes(tape.Backend):
    def from_numpy(self, array):
        return Box(array.copy())

    def to_numpy(self, buffer):
        return buffer.array


def test_two_methods_make_a_device():
    backend = Boxes()
    tape.register_device("boxes", backend)
    assert "boxes" in tape.devices()
    f = tape.function(tape.grad(lambda x: np.sum(x**3) if x[0] > 0 else np.sum(x[[0, 0]])))
    for x, expected in [(X, 3 * X**2)] * 3 + [(-X, np.array([2.0, 0, 0]))]:
        gradient = f(tape.tensor(x, device="boxes"))
        assert gradient.device == "boxes"
        assert_same(gradient, expected)
    for name, other in [
        ("boxes", Boxes()),
        ("cpu", Boxes()),
        ("gpu:0", Boxes()),
        ("again", backend),
        ("b", Boxes),
    ]:
        with pytest.raises(tape.TapeError):
            tape.register_device(name, other)


@pytest.mark.parametrize("inner", ["cpu", "jax:cpu:0"])
@pytest.mark.parametrize("wrap", [lambda f: f, tape.function], ids=["eager", "compiled"])
def test_logging_reports_forward_and_backward_ops(inner, wrap):
    log = []
    x = tape.tensor(X, device=tape.LoggingDevice(inner, log.append))
    f = wrap(tape.value_and_grad(lambda x: np.sum(np.sin(x))))
    for _ in range(3):
        log.clear()
        assert_same(f(x), (np.sum(np.sin(X)), np.cos(X)))
        seen = [entry[:3] for entry in log]
        assert seen[:3] == [("sin", ((3,),), ((3,),)), ("sum", ((3,),), ((),)), ("cos", ((3,),), ((3,),))]
        assert all(entry.seconds > 0 for entry in log)
