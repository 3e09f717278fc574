import numpy as np
import pytest

import tape
from tape import optim
from tape.tensors import Deferred

RNG = np.random.default_rng(0)
START, GRADIENTS = RNG.normal(size=(2, 3)), RNG.normal(size=(6, 2, 3))


def sgd_reference(p, gradients, lr, momentum=0, dampening=0, weight_decay=0, nesterov=False, maximize=False):
    buffer = None
    for g in gradients:
        g = (-g if maximize else g) + weight_decay * p
        if momentum:
            buffer = g if buffer is None else momentum * buffer + (1 - dampening) * g
            g = g + momentum * buffer if nesterov else buffer
        p = p - lr * g
    return p


def adam_reference(
    p, gradients, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, amsgrad=False, maximize=False, shrink=0
):
    m = v = peak = 0
    for t, g in enumerate(gradients, 1):
        g = (-g if maximize else g) + weight_decay * p
        m, v = betas[0] * m + (1 - betas[0]) * g, betas[1] * v + (1 - betas[1]) * g * g
        peak = np.maximum(peak, v) if amsgrad else v
        p = p * (1 - lr * shrink) - lr * m / (1 - betas[0] ** t) / (np.sqrt(peak / (1 - betas[1] ** t)) + eps)
    return p


def adamw_reference(p, gradients, lr, weight_decay=0.01):
    return adam_reference(p, gradients, lr, shrink=weight_decay)


CASES = [
    (optim.SGD, sgd_reference, {}),
    (optim.SGD, sgd_reference, {"momentum": 0.9, "weight_decay": 0.1}),
    (optim.SGD, sgd_reference, {"momentum": 0.9, "nesterov": True, "maximize": True}),
    (optim.SGD, sgd_reference, {"momentum": np.float64(0.5), "dampening": 0.3}),
    (optim.Adam, adam_reference, {}),
    (optim.Adam, adam_reference, {"betas": (0, 0.5), "amsgrad": True, "eps": 0.1}),
    (optim.Adam, adam_reference, {"weight_decay": 0.1, "maximize": True}),
    (optim.AdamW, adamw_reference, {}),
    (optim.AdamW, adamw_reference, {"weight_decay": 0.5}),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("kind", "reference", "options"), CASES)
def test_steps_follow_the_textbook(kind, reference, options, dtype, mode):
    w = tape.Variable(START, dtype, device=mode.device)
    opt = kind([w], lr=0.1, **options)
    step = mode.wrap(lambda g: opt.step([g]))
    for gradient in GRADIENTS:
        step(gradient)
    assert (w.dtype, w.device) == (dtype, mode.device)
    assert {v.device for v in opt.variables} == {mode.device}
    np.testing.assert_allclose(
        w.numpy(), reference(START, GRADIENTS, 0.1, **options), atol=20 * np.finfo(dtype).eps
    )


def test_adam_treats_complex_parts_as_separate_parameters():
    z = tape.Variable(START[0] + 1j * START[1])
    opt = optim.Adam(z, lr=0.1)
    for g in GRADIENTS:
        opt.step(g[0] + 1j * g[1])
    np.testing.assert_allclose([z.numpy().real, z.numpy().imag], adam_reference(START, GRADIENTS, 0.1))


def test_half_precision_survives_a_zero_gradient():
    w = tape.Variable([1, 1], "float16")
    optim.Adam([w], lr=0.5).step([np.float16([0, 1e-4])])
    assert w.dtype == "float16"
    np.testing.assert_allclose(w.numpy(), [1, 0.5], atol=1e-3)


def test_none_skips_a_variable_and_its_step_count():
    a, b = tape.Variable(START), tape.Variable(START)
    opt = optim.Adam({"a": a, "b": b}, lr=0.1)
    for i, g in enumerate(GRADIENTS):
        opt.step({"b": g if i % 2 else None, "a": g})
    np.testing.assert_allclose(a.numpy(), adam_reference(START, GRADIENTS, 0.1))
    np.testing.assert_allclose(b.numpy(), adam_reference(START, GRADIENTS[1::2], 0.1))


def test_a_new_learning_rate_needs_no_recompiling(mode):
    w = tape.Variable(0.0, device=mode.device)
    opt = optim.SGD([w], lr=1)
    step = mode.wrap(lambda: opt.step([w * 0 + 1]))
    for rate in (1, 2, 4, 8):
        opt.lr = rate
        step()
    opt.lr *= 2
    step()
    assert w.item() == -31
    assert getattr(step, "compile_count", 1) == 1


def test_a_step_inside_a_block_changes_nothing_that_the_tape_saved():
    w = tape.Variable([3.0])
    with tape.GradientTape() as t:
        loss = w @ w
        optim.Adam([w], lr=1).step([w * 2])
    assert [op.op_type for op in t.operations] == ["matmul", "multiply"]
    assert t.gradient(loss, w).item() == 6


def test_state_does_not_share_memory_with_the_gradient():
    w, gradient = tape.Variable([0.0]), np.ones(1)
    opt = optim.SGD([w], lr=1, momentum=0.5)
    opt.step([gradient])
    gradient[:] = 0
    opt.step([gradient])
    assert w.item() == -1.5


@pytest.mark.parametrize("options", [{}, {"maximize": True}, {"momentum": 0.5}, {"weight_decay": 0.1}])
def test_sgd_on_gathered_rows(options, mode):
    start, rows = RNG.normal(size=(100, 2)), np.array([3, 7, 3, -1])
    table = tape.Variable(start, device=mode.device)
    opt = optim.SGD([table], lr=0.1, **options)

    @mode.wrap
    def step(rows):
        with tape.GradientTape() as t:
            loss = np.sum(table[rows]) + 2 * np.sum(table[rows[:2]])
        opt.step(t.gradient(loss, [table]))

    for shift in range(4):
        step(rows + shift)
    gradient = np.zeros((100, 2))
    gradient[[3, 7, -1]] = [[4], [3], [1]]
    expected = sgd_reference(start, [np.roll(gradient, shift, 0) for shift in range(4)], 0.1, **options)
    np.testing.assert_allclose(table.numpy(), expected)


def test_a_subclass_of_sgd_sees_gathered_rows_too(mode):
    class SignSGD(optim.SGD):
        def update(self, parameter, gradient, lr, state):
            return super().update(parameter, np.sign(gradient), lr, state)

    table = tape.Variable(np.zeros((100_000, 2)), device=mode.device)
    opt = SignSGD([table], lr=1)

    @mode.wrap
    def step(rows):
        with tape.GradientTape() as t:
            loss = 5 * np.sum(table[rows])
        opt.step(t.gradient(loss, [table]))

    for _ in range(4):
        step(np.array([1]))
    assert table.numpy()[:2].tolist() == [[0, 0], [-4, -4]]


def test_sgd_builds_neither_a_dense_gradient_nor_a_new_table():
    table = tape.Variable(np.ones((100, 2)))
    with tape.GradientTape() as t:
        loss = np.sum(table[[1, 2]] ** 2)
    gradient, address = t.gradient(loss, table), table._data.ctypes.data
    optim.SGD(table, lr=1).step(gradient)
    assert type(gradient) is Deferred
    assert table._data.ctypes.data == address
    assert (np.sum(gradient).item(), table[1, 0].item()) == (8, -1)


@pytest.mark.parametrize(
    ("gradients", "message"),
    [
        ([np.ones(2)], "nested like"),
        ([np.ones(2), np.ones(2)], r"gradients\[1\] has shape \(2,\)"),
        ([np.ones(2), 1.0], r"gradients\[1\] has shape \(\)"),
        ([np.ones(2), np.ones(3) * 1j], "complex"),
        ([np.ones(2), "abc"], "numbers"),
    ],
)
def test_a_bad_gradient_changes_nothing(gradients, message):
    variables = [tape.Variable(np.ones(2)), tape.Variable(np.ones(3))]
    opt = optim.Adam(variables)
    before = [v.numpy() for v in variables + opt.variables]
    with pytest.raises(tape.TapeError, match=message):
        opt.step(gradients)
    np.testing.assert_equal([v.numpy() for v in variables + opt.variables], before)


def test_a_failure_in_the_arithmetic_changes_nothing():
    a, b = tape.Variable([1.0]), tape.Variable([1.0])
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        optim.Adam([a, b]).step([np.ones(1), np.full(1, 1e300)])
    assert a.item() == b.item() == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda w: optim.SGD([]), "no variables"),
        (lambda w: optim.SGD([w, np.ones(2)]), r"variables\[1\] is a ndarray"),
        (lambda w: optim.SGD([w, w]), "twice"),
        (lambda w: optim.SGD([tape.Variable(1)]), "dtype int64"),
        (lambda w: optim.SGD([w], lr=-1), "lr must"),
        (lambda w: optim.SGD([w], lr=lambda step: 1), "schedule"),
        (lambda w: optim.SGD([w], nesterov=True), "nesterov"),
        (lambda w: optim.Adam([w], betas=(0.9, 1)), r"betas\[1\]"),
        (lambda w: optim.clip_by_global_norm([w], -1), "max_norm"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(tape.TapeError, match=message):
        make(tape.Variable(1.0))


@pytest.mark.parametrize("size", [0, 0.1, 10, 1e30])
def test_clipping(size, mode):
    gradients = {
        "a": mode.tensor(np.float32([3 * size, 0])),
        "b": mode.tensor(np.float32(4 * size)),
        "c": None,
    }
    clipped, norm = mode.call(optim.clip_by_global_norm, gradients, 1.0)
    assert norm.item() == pytest.approx(5 * size)
    assert clipped["c"] is None
    assert clipped["a"].dtype == "float32"
    assert clipped["b"].item() == pytest.approx(min(4 * size, 0.8))


def test_clipping_is_differentiable_at_zero():
    gradient = tape.grad(lambda g: np.sum(optim.clip_by_global_norm(g, 1.0)[0]))(np.zeros(2))
    np.testing.assert_array_equal(gradient, [1, 1])


def test_a_learning_rate_that_is_an_argument_needs_no_recompiling():
    w = tape.Variable(0.0)
    opt = optim.SGD([w])

    @tape.function
    def step(lr):
        opt.lr = lr
        opt.step([1.0])

    for lr in (1.0, 2.0, 4.0, 8.0, 16.0):
        step(lr)
    assert (w.item(), step.compile_count) == (-31, 1)
    with pytest.raises(tape.TapeError, match="lr must"):
        step(-1.0)
