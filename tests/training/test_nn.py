"""What the op table cannot express: state, randomness, kinks and bad input."""

import numpy as np
import pytest
from scipy import special

import tape
from tape import nn
from tape.tensors import Deferred
from tests.support import assert_same

ones = lambda *shape: tape.tensor(np.ones(shape))


def gradient(mode, f, x):
    return mode.call(tape.grad(lambda x: np.sum(f(x))), mode.tensor(x)).numpy()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (nn.relu, [0, 0, 1]),
        (nn.elu, [0, 1, 1]),
        (nn.sigmoid, [0, 0.25, 0]),
        (nn.silu, [0, 0.5, 1]),
        (nn.softplus, [0, 0.5, 1]),
        (nn.logsigmoid, [1, 0.5, 0]),
        (nn.gelu, [0, 0.5, 1]),
        (lambda x: nn.gelu(x, "tanh"), [0, 0.5, 1]),
        (nn.log_softmax, [1, 1, -2]),
    ],
)
def test_gradients_at_zero_and_far_from_it(f, expected, dtype, mode):
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(gradient(mode, f, np.array([-1e30, 0, 1e30], dtype)), expected, atol=1e-7)


def test_relu_and_pooling_pass_nan_on():
    assert np.isnan(nn.max_pool1d(nn.relu(tape.tensor([[np.nan, 1.0]])), 2).item())


def test_tied_elements_of_a_pool_share_the_gradient(mode):
    actual = gradient(mode, lambda x: nn.max_pool1d(x, 2), [[1.0, 1.0, 0.0, 2.0]])
    np.testing.assert_array_equal(actual, [[0.5, 0.5, 0, 1]])


def test_what_relu_and_pooling_discard_cannot_poison_the_gradient(mode):
    for f in (nn.relu, lambda x: nn.max_pool1d(x, 2)):
        np.testing.assert_array_equal(gradient(mode, lambda x, f=f: f(np.sqrt(x)), [[0.0, 4.0]]), [[0, 0.25]])


def test_an_ignored_row_may_hold_nan(mode):
    actual = gradient(mode, lambda x: nn.cross_entropy(x, [0, -100]), [[0.0, 0.0], [np.nan, np.inf]])
    np.testing.assert_array_equal(actual, [[-0.5, 0.5], [0, 0]])


def test_a_class_that_is_ruled_out_adds_nothing(mode):
    actual = gradient(mode, lambda x: nn.cross_entropy(x, [1.0, 0.0, 0.0]), [0.0, 0.0, -np.inf])
    np.testing.assert_array_equal(actual, [-0.5, 0.5, 0])


@pytest.mark.parametrize("label", [-1, 3])
def test_a_bad_label_raises_also_after_good_ones(label, mode):
    for f in (nn.cross_entropy, lambda table, rows: nn.embedding(rows, table)):
        f, x = mode.wrap(f), mode.tensor(np.ones((3, 3)))
        for _ in range(3):
            f(x, mode.tensor([0, 1, 2]))
        with pytest.raises(IndexError, match="outside the range 0 to 2"):
            f(x, mode.tensor([0, label, 2]))


def test_an_embeddings_gradient_is_sparse_inside_and_ordinary_outside():
    table = tape.Variable(np.ones((50, 2)))
    with tape.GradientTape() as t:
        total = nn.embedding([[3, 0], [3, 7]], table, padding_idx=0).sum()
    g = t.gradient(total, table)
    assert type(g) is Deferred
    np.testing.assert_array_equal(g.numpy()[:, 1], np.bincount([3, 3, 7], minlength=50))


def test_batch_norm_tracks_running_statistics(mode):
    mean, variance = (tape.Variable([x, x], trainable=False, device=mode.device) for x in (0.0, 1.0))
    x = np.array([[1.0, 0.0], [3.0, 8.0]])
    step = mode.wrap(tape.grad(lambda x: nn.batch_norm(x, mean, variance, training=True, momentum=0.5).sum()))
    for _ in range(4):
        step(mode.tensor(x))
    np.testing.assert_allclose(mean.numpy(), x.mean(0) * 15 / 16)
    np.testing.assert_allclose(variance.numpy(), 1 / 16 + x.var(0, ddof=1) * 15 / 16)


def test_layer_norm_in_half_precision_does_not_overflow():
    y = nn.layer_norm(tape.tensor([-1000, 1000], "float16"), 2)
    assert (y.dtype, y.numpy().tolist()) == ("float16", [-1, 1])


def test_dropout(mode):
    generator = tape.random.Generator(0)
    step = mode.wrap(tape.value_and_grad(lambda x: nn.dropout(x, 0.2, generator=generator).sum()))
    results = [step(mode.tensor(np.ones(4000, "float32"))) for _ in range(4)]
    for total, g in results:
        assert (g.dtype, set(g.numpy())) == ("float32", {0, 1.25})
        assert total.item() == g.numpy().sum() == pytest.approx(4000, rel=0.05)
    assert len({g.numpy().tobytes() for _, g in results}) == 4
    assert nn.dropout(ones(3), 1, generator=generator).sum().item() == 0
    assert nn.dropout(ones(3), training=False).sum().item() == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.conv2d(ones(1, 3, 4, 4), ones(2, 2, 3, 3)), "3 input channels"),
        (lambda: nn.conv2d(ones(4, 4), ones(2, 2, 3, 3)), "batch, channels, height, width"),
        (lambda: nn.conv1d(ones(1, 2), ones(1, 1, 3)), "larger than the padded input"),
        (lambda: nn.conv1d(ones(1, 5), ones(1, 1, 3), stride=0), "stride"),
        (lambda: nn.conv1d(ones(1, 5), ones(1, 1, 3), stride=2, padding="same"), "stride of 1"),
        (lambda: nn.conv1d(ones(1, 5), ones(2, 1, 3), ones(1)), "bias must have shape"),
        (lambda: nn.max_pool1d(ones(1, 5), 2, padding=2), "half"),
        (lambda: nn.linear(ones(2, 3), ones(3, 4)), "out_features, in_features"),
        (lambda: nn.cross_entropy(ones(2, 3), [0.0, 1.0]), "integers"),
        (lambda: nn.cross_entropy(ones(2, 3), [[0], [1]]), r"must have shape \(2,\)"),
        (lambda: nn.mse_loss(ones(2, 1), ones(2)), "target must have shape"),
        (lambda: nn.mse_loss(ones(2), ones(2), reduction="avg"), "reduction"),
        (lambda: nn.layer_norm(ones(2, 3), 2), "must end with"),
        (lambda: nn.batch_norm(ones(2, 3), None, None), "training=True"),
        (lambda: nn.batch_norm(ones(1, 3), None, None, training=True), "more than one value"),
        (lambda: nn.dropout(ones(2)), "generator="),
        (lambda: nn.dropout(ones(2), 1.5), "between 0 and 1"),
        (lambda: nn.gelu(ones(2), "fast"), "approximate"),
        (lambda: nn.scaled_dot_product_attention(ones(2, 3), ones(2, 4), ones(2, 4)), "queries, width"),
        (lambda: nn.scaled_dot_product_attention(*[ones(2, 2)] * 3, np.eye(2, dtype=int)), "astype"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(tape.TapeError, match=message):
        call()


@pytest.mark.parametrize("f", [nn.gelu, nn.silu, lambda x: nn.layer_norm(x, 2), nn.softmax])
def test_a_row_of_nan_that_is_discarded_later_is_harmless(f, mode):
    with np.errstate(invalid="ignore"):
        actual = gradient(mode, lambda x: f(x)[0], [[1.0, 2.0], [np.nan, np.inf]])
    assert np.isfinite(actual).all()
    assert not actual[1].any()


def test_float32_gelu_is_accurate_to_rounding():
    x = np.concatenate([np.linspace(-12, 12, 20001), np.geomspace(12, 1e38, 50)]).astype("float32")
    exact = x * special.ndtr(x.astype(float))
    assert np.all(abs(nn.gelu(x) - exact) <= 2e-7 * abs(x))


def test_attention_with_dropout_and_a_learned_bias():
    def attend(q, k, v, bias):
        generator = tape.random.Generator(0)
        return nn.scaled_dot_product_attention(q, k, v, bias, 0.5, True, generator=generator)

    rng = np.random.default_rng(0)
    tape.check_grads(attend, (*rng.normal(size=(3, 2, 4, 3)), rng.normal(size=(4, 4))))
    weights = attend(np.zeros((4, 1)), np.zeros((4, 1)), np.eye(4), np.zeros(4))
    assert set((weights.numpy() * np.arange(1, 5)[:, None]).round(9).flat) == {0, 2}


def test_a_recorded_layer_can_be_reversed_by_later_transforms():
    x, w = tape.Variable([[0.5, -1.0]]), np.array([[1.0, 2.0], [3.0, 5.0]])
    f = lambda x: nn.gelu(nn.linear(x, w))
    with tape.GradientTape(persistent=True) as t:
        y = f(x)
        second = t.gradient(y, x).sum()
    assert_same(t.jacobian(y, x), tape.jacobian(f)(x.numpy()))
    assert_same(t.gradient(second, x), tape.hessian(lambda x: f(x).sum())(x.numpy()).sum((2, 3)))


def test_writes_after_a_layer_do_not_change_its_gradient():
    x, w = np.array([[1.0, 3.0]]), tape.Variable([[2.0, 2.0]])
    with tape.GradientTape() as t:
        y = nn.max_pool1d(nn.linear(x, w), 1)
        total = y.sum()
        x[:], y[:] = 0, 100
    assert t.gradient(total, w).numpy().tolist() == [[1, 3]]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_precision_is_kept_also_with_numpy_scalars_as_options(dtype):
    x, option = tape.tensor([[1, 2], [4, 3]], dtype), np.float64(0.5)
    results = [f(x) for f in (nn.gelu, nn.silu, nn.softmax)]
    results += [f(x, option) for f in (nn.elu, nn.leaky_relu, nn.softplus)]
    results += [nn.layer_norm(x, 2, eps=option), nn.scaled_dot_product_attention(x, x, x, scale=option)]
    assert {y.dtype.name for y in results} == {dtype}


@pytest.mark.parametrize(
    "f",
    [
        nn.softmax, nn.log_softmax, nn.logsigmoid, nn.softplus, nn.elu, nn.silu, nn.tanh,
        lambda x: nn.gelu(x, "tanh"), lambda x: nn.mse_loss(x, x[::-1]),
        lambda x: nn.binary_cross_entropy_with_logits(x, [0.25, 0.5, 0.75]),
    ],
)  # fmt: skip
@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_integers_count_as_the_same_floats(f, dtype):
    x = np.array([1, 16, 100], dtype)
    assert_same(f(tape.tensor(x)), f(x.astype(float)))
