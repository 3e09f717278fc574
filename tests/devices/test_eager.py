"""NumPy's dtypes and errors on a JAX device."""

import jax
import numpy as np
import pytest
from ml_dtypes import bfloat16

import tape
from tests.support import assert_same

X = np.array([1.0, 2.0, 3.0])
SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])


def test_float64_needs_no_global_setting(device):
    x = tape.tensor(1 + 2.0**-40, device=device)
    assert (x * 3 - 3).item() == 3 * 2.0**-40
    assert jax.numpy.ones(1).dtype == np.float32


@pytest.mark.parametrize(
    "other", [np.float32(2), np.ones(3, np.int32), np.ones(3, np.uint8), 2, 2.5, 1j, True]
)
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, np.float32])
def test_promotion_is_numpys(device, dtype, other):
    f = lambda x: (x * other, np.where([True, False, True], x, other), np.sum(x), x / other)
    assert_same(f(tape.tensor(X, dtype, device)), f(X.astype(dtype)))


def test_python_integers_that_do_not_fit(device):
    x = tape.tensor(X, np.int8, device)
    assert_same(x < 300, np.ones(3, bool))
    with pytest.raises(OverflowError):
        x + 300


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("wrap", [lambda f: f, tape.function], ids=["eager", "compiled"])
def test_half_precision(device, dtype, wrap, host_ops):
    f = tape.value_and_grad(lambda w, x: np.mean(np.maximum(np.tanh(x @ w), 0) ** 2 * 0.5))
    w, x = np.eye(3) / 4, np.array([X, -X, X / 2])
    on_device = wrap(f)
    for _ in range(3):
        results = on_device(tape.tensor(w, dtype, device), tape.tensor(x, dtype, device))
        for result, expected in zip(results, f(w, x)):
            assert result.dtype == dtype
            np.testing.assert_allclose(result.numpy().astype(float), expected, rtol=0.03)
    assert not host_ops


def test_products_are_full_precision_unless_the_user_asks():
    x = np.ones((2, 2), np.float32)
    traced = lambda: str(jax.make_jaxpr(tape.to_jax(lambda x: x @ x))(x))
    assert "HIGHEST" in traced()
    with jax.default_matmul_precision("tensorfloat32"):
        assert "HIGHEST" not in traced()


def write(x, index, value):
    x = x.copy()
    x[index] = value
    return x


FAILURES = {
    "row": lambda x, put: x[3],
    "host indices": lambda x, put: x[[0, 3]],
    "device indices": lambda x, put: x[put([0, -4])],
    "huge index": lambda x, put: x[put([2**32])],
    "too many indices": lambda x, put: x[0, 0],
    "write": lambda x, put: write(x, put([3]), 1.0),
    "write's shape": lambda x, put: write(x, slice(2), x),
    "broadcast": lambda x, put: x + np.ones(2),
    "matmul": lambda x, put: x @ np.ones((2, 2)),
    "empty max": lambda x, put: x[:0].max(),
    "negative power": lambda x, put: put([2]) ** put([-1]),
    "bool minus bool": lambda x, put: (x > 0) - (x > 1),
    "solve": lambda x, put: np.linalg.solve(put(SINGULAR), x[:2]),
    "inv": lambda x, put: np.linalg.inv(put(SINGULAR)),
    "cholesky": lambda x, put: np.linalg.cholesky(put(-SINGULAR)),
}


@pytest.mark.parametrize("f", FAILURES.values(), ids=FAILURES)
def test_errors_are_numpys(device, f):
    with pytest.raises(Exception) as expected:
        f(X, np.array)
    with pytest.raises(expected.type) as caught:
        f(tape.tensor(X, device=device), lambda x: tape.tensor(x, device=device))
    assert isinstance(caught.value, tape.TapeError)


def test_the_last_write_wins(device):
    index = np.arange(1000) % 3
    assert_same(write(tape.tensor(X, device=device), index, np.arange(1000.0)), np.array([999.0, 997, 998]))


def test_the_callers_array_is_never_aliased(device):
    array = np.ones(1 << 16)
    x = tape.tensor(array, device=device)
    y = x * array
    array[:] = 5
    assert_same([x, y], [np.ones(1 << 16)] * 2)


def test_one_kernel_serves_every_row_and_minibatch(device):
    data = np.arange(120.0).reshape(40, 3)
    f = tape.grad(lambda x, n: sum(np.sum(x[i] * x[i : i + 2]) for i in range(n)))
    x = tape.tensor(data, device=device)
    f(x, 3)
    kernels = len(x._data.backend.ops.compiled)
    assert_same(f(x, 39), f(data, 39))
    assert len(x._data.backend.ops.compiled) == kernels


def test_a_write_reuses_memory_that_nothing_else_holds(device):
    x = tape.tensor(np.zeros(4096), device=device)
    x[0] = 1
    address = x._data.buffer.unsafe_buffer_pointer()
    x[1], x[[2, 3]] = 2, 3
    assert x._data.buffer.unsafe_buffer_pointer() == address
    for hold in (tape.tensor, np.copy, np.asarray, lambda x: x.astype(float), lambda x: x.real * 1):
        before, held = x.numpy(), hold(x)
        x[0] += 1
        assert_same(held, before)
    with pytest.raises(IndexError):
        x[tape.tensor([0, 4096], device=device)] = 9
    assert_same(x[:5], np.array([6.0, 2, 3, 3, 0]))


def test_random_draws_are_those_of_the_host(device):
    draws = lambda rng: [rng.random(3), rng.normal(size=3), rng.integers(10, size=3), rng.permutation(5)]
    expected = [x.numpy() for x in draws(tape.random.Generator(1))]
    with tape.device(device):
        actual = draws(tape.random.Generator(1))
    assert {x.device for x in actual} == {device}
    assert_same(actual, expected)


@pytest.mark.parametrize("wrap", [lambda f: f, tape.function], ids=["eager", "compiled"])
def test_nan_survives_large_maxima(device, wrap):
    x = np.ones(100_000, np.float32)
    x[3] = np.nan
    f = wrap(lambda x: [x.max(), x.min(), np.maximum(x, 0).sum(), np.minimum(2, x).sum()])
    for _ in range(3):
        assert_same(f(tape.tensor(x, device=device)), [np.float32("nan")] * 4)


@pytest.mark.parametrize("ufunc", [np.floor_divide, np.remainder, np.power, np.gcd])
def test_integer_extremes(device, ufunc):
    x, y = np.array([7, 0, -(2**63), 3]), np.array([0, 0, 6, 70])
    with np.errstate(all="ignore"):
        assert_same(ufunc(tape.tensor(x, device=device), y), ufunc(x, y))


@pytest.mark.parametrize("with_jax_kernel", [False, True])
def test_a_users_op(device, with_jax_kernel, host_ops):
    name = f"scaled_{with_jax_kernel}"
    op = tape.register_op(
        name, lambda x, y, k: k * x * y, (lambda x, y, k: k * x * y) if with_jax_kernel else None
    )
    tape.register_gradient(name)(lambda op, g: [g * op.attrs["k"] * op.inputs[1], None])
    x = tape.tensor(X, device=device)
    for k in (2, 3):
        value, gradient = tape.value_and_grad(lambda x, k=k: np.sum(op(x, X, k=k)))(x)
        assert gradient.device == device
        assert_same([value, gradient], [k * np.sum(X * X), k * X])
    assert host_ops == ([] if with_jax_kernel else [name] * 2)


def test_a_custom_gradient(device):
    @tape.custom_gradient
    def scaled(x):
        return x, lambda g: g * x

    x = tape.tensor(X, device=device)
    assert_same(tape.grad(lambda x: np.sum(scaled(x)))(x), X)
    assert_same(tape.jvp(scaled, (x,), (X,))[1], X * X)
    assert_same(tape.jacobian(scaled)(x), np.diag(X))
