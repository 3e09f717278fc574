"""Arrays and functions that cross to JAX and PyTorch."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tape
from tests.support import assert_same

X = np.array([1.0, 2.0, 3.0], np.float32)


@pytest.mark.parametrize("on_host", [True, False])
@pytest.mark.parametrize("library", ["jax.numpy", "torch"])
def test_dlpack_both_ways(library, on_host, device):
    where = "cpu" if on_host else device
    x = tape.tensor(X, device=where)
    theirs = pytest.importorskip(library).from_dlpack(x)
    back = tape.numpy.from_dlpack(theirs, device=where)
    if library == "torch":
        theirs += 1  # neither tensor may see this
    assert back.device == where
    assert_same([x, back], [X, X])


def test_dlpack_refuses_to_lose_a_gradient(device):
    with pytest.raises(tape.TapeError, match="stop_gradient"):
        tape.grad(lambda x: jnp.from_dlpack(x * 2).sum())(tape.tensor(X, device=device))


def test_the_path_for_arrays_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(tape.placement, "is_on_accelerator", lambda x: True)
    x = tape.placement.from_dlpack(pytest.importorskip("torch").from_numpy(X.astype(float)))
    assert x.device == "jax:cpu:0"
    assert_same(x, X.astype(float))


def test_to_jax_keeps_custom_rules_under_every_transform():
    @tape.custom_gradient
    def clipped(x):
        return x, lambda g: np.clip(g, -1, 4)

    f = tape.to_jax(lambda x: np.sum(clipped(x) ** 2))
    assert_same(jax.jit(f)(X), np.float32(14))
    for transform in (jax.grad, lambda f: jax.jit(jax.grad(f)), lambda f: jax.vmap(jax.grad(f))):
        assert_same(transform(f)(X), np.array([2, 4, 4], np.float32))
    assert_same(jax.grad(lambda x: jax.vmap(f)(x).sum())(X), np.array([2, 4, 4], np.float32))


def test_to_jax_at_second_order_and_with_complex_values():
    f = tape.to_jax(lambda x: x**2 * tape.stop_gradient(x))
    assert jax.grad(jax.grad(lambda x: f(x) ** 2))(1.0) == 12
    z = np.complex64(1 + 2j)
    g = lambda z: abs(z * z + 1j)
    assert_same(jax.grad(lambda z: abs(tape.to_jax(lambda z: z * z + 1j)(z)))(z), jax.grad(g)(z))


def test_to_jax_takes_nests_integers_and_captured_state(device):
    scale = tape.Variable(X, device=device)

    @tape.to_jax
    def f(params, rows, *, power):
        out = tape.numpy.zeros(3, np.float32)
        out[:2] = params["w"][rows] ** power
        return {"loss": np.sum(out * scale), "best": np.argmax(out)}

    gradient = jax.jit(jax.grad(lambda p, rows: f(p, rows, power=2)["loss"]))({"w": X}, np.array([2, 2]))
    assert_same(gradient["w"], np.array([0, 0, 18], np.float32))
    with pytest.raises(IndexError):
        f({"w": X}, np.array([0, 3]), power=2)
    assert np.isnan(jax.jit(lambda rows: f({"w": X}, rows, power=2)["loss"])(np.array([0, 3])))


def test_to_jax_refuses_a_gradient_from_another_draw():
    rng = np.random.default_rng(0)
    gradient = jax.grad(tape.to_jax(lambda x: np.sum(x * rng.random(3, np.float32))))
    for f in (gradient, jax.jit(gradient)):
        with pytest.raises(tape.TapeError, match="random"):
            f(X)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_to_jax_of_other_transforms(wrap):
    def f(x):
        last, _ = tape.scan(lambda h, row: (np.sin(h * row + 0.5), h), x[0], x)
        rows = tape.vmap(tape.grad(lambda v: v**3))(tape.recompute_grad(lambda x: x * X)(x))
        return last + np.sum(tape.function(tape.nn.gelu)(rows / 100))

    assert_same(wrap(jax.grad(tape.to_jax(f)))(X), tape.grad(f)(X))


def test_to_jax_calls_numpy_kernels_without_rounding():
    nudge = tape.register_op("nudge_up", lambda x: np.nextafter(x, np.inf))
    tape.register_gradient("nudge_up")(lambda op, g: [g * 7])
    x = X.astype(float)
    with jax.enable_x64(True):
        values, gradients = jax.jit(jax.vmap(jax.value_and_grad(tape.to_jax(nudge))))(x)
        assert list(np.asarray(values)) == list(np.nextafter(x, np.inf))
        assert_same(gradients, np.full(3, 7.0))


@pytest.mark.parametrize("on_host", [True, False])
def test_from_jax_under_every_transform(on_host, device):
    where = "cpu" if on_host else device
    cube = tape.from_jax(lambda x, *, power: jnp.sum(x["a"] ** power))
    f = lambda x: cube({"a": x}, power=3)
    x, array = tape.tensor(X, float, where), X.astype(float)
    compiled = tape.function(tape.grad(f))
    for gradient in (tape.grad(f), tape.vmap(tape.grad(f)), compiled, compiled, compiled):
        assert_same(gradient(x), 3 * array**2)
    assert_same(tape.hessian(f)(x), np.diag(6 * array))
    assert_same(tape.jvp(f, (x,), (array,))[1], np.sum(3 * array**3))
    assert (f(x).device, compiled.compile_count) == (where, 1)


@pytest.mark.filterwarnings("error")
def test_from_jax_takes_the_numbers_of_a_compiled_function():
    tiled = tape.from_jax(lambda x, count, scale: jnp.tile(x, count) * scale)
    f = tape.function(lambda x, count, scale: tiled(x, count, scale))
    for count, scale in [(2, 1.0), (2, 2.0), (2, 3.0), (2, 4.0), (3, 5.0)]:
        assert_same(f(X, count, scale), np.tile(X, count) * scale)


def test_from_jax_with_several_outputs_and_complex_values():
    f = tape.from_jax(lambda z, k: {"square": z * z * k, "sign": (z.real > 0).astype(int)})
    loss = lambda square: abs(square + 1j)
    assert_same(
        tape.grad(lambda z: loss(f(z, 2.0)["square"]))(1 + 2j), tape.grad(lambda z: loss(z * z * 2))(1 + 2j)
    )


def test_plain_jax_runs_an_exported_gradient(tmp_path):
    w = tape.Variable(X)
    gradient = tape.grad(lambda x, rows: np.sum(np.where(x > 0, np.sqrt(x), 0)[rows] * w))
    data = tape.export(gradient, tape.TensorSpec((3,), np.float32), np.zeros(3, np.int32))
    (tmp_path / "f").write_bytes(data)
    program = """
import sys, jax, numpy as np
sys.modules["tape"] = None
f = jax.export.deserialize(bytearray(open("f", "rb").read()))
assert f.call(np.float32([0, 1, 4]), np.int32([0, 1, 2])).tolist() == [0, 1, 0.75]
assert np.isnan(f.call(np.float32([0, 1, 4]), np.int32([0, 1, 3]))).all()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60, cwd=tmp_path)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_step_lowers_for_accelerators(platform):
    def loss(w, rows):
        return np.sum(np.linalg.solve(w @ w.T, np.tanh(w[rows])).max(0))

    data = tape.export(
        tape.grad(loss), np.eye(3, dtype=np.float32), np.int32([0, 1, 1]), platforms=[platform]
    )
    exported = jax.export.deserialize(bytearray(data))
    assert exported.platforms == (platform,)
    assert "f64" not in exported.mlir_module()


def test_export_refuses_what_it_cannot_express():
    count = tape.Variable(0.0)
    host_only = tape.register_op("host_only", np.sort)
    cases = {
        "np.where": lambda x: x if x[0] > 0 else -x,
        "depends on the data": lambda x: x[x > 0],
        "jax_kernel": host_only,
        "changes a variable": lambda x: count.assign_add(x[0]),
    }
    for message, f in cases.items():
        with pytest.raises(tape.TapeError, match=message):
            tape.export(f, X)
    assert count.item() == 0
    with pytest.raises(tape.TapeError, match="tpu"):
        tape.export(lambda a: np.linalg.eig(a + 0j)[0], np.eye(2), platforms=["tpu"])
    with pytest.raises(tape.TapeError, match="every length"):
        tape.export(np.sin, tape.TensorSpec((None,), float))
