"""``tape.random.Generator``: its distributions, its stream and its gradients."""

import numpy as np
import pytest
from scipy import stats

import tape
from tape.random import Generator
from tests.compiler.support import assert_same, hits

N = 20_000
CONTINUOUS = {
    "random": ((), stats.uniform()),
    "uniform": ((-1, 3), stats.uniform(-1, 4)),
    "standard_normal": ((), stats.norm()),
    "normal": ((1, 2), stats.norm(1, 2)),
    "lognormal": ((0, 0.5), stats.lognorm(0.5)),
    "standard_exponential": ((), stats.expon()),
    "exponential": ((3,), stats.expon(0, 3)),
    "laplace": ((1, 2), stats.laplace(1, 2)),
    "logistic": ((1, 2), stats.logistic(1, 2)),
    "gumbel": ((1, 2), stats.gumbel_r(1, 2)),
    "standard_cauchy": ((), stats.cauchy()),
}
P = np.array([0.1, 0.0, 0.6, 0.3])


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_distributions(name):
    parameters, distribution = CONTINUOUS[name]
    draws = getattr(Generator(1), name)(*parameters, size=N).numpy()
    assert stats.kstest(draws, distribution.cdf).pvalue > 1e-3
    assert abs(stats.spearmanr(draws[1:], draws[:-1]).statistic) < 4 / N**0.5


@pytest.mark.parametrize(
    ("draw", "probabilities"),
    [
        (lambda rng: rng.integers(-2, 3, N) + 2, [0.2] * 5),
        (lambda rng: rng.integers(3, size=N, endpoint=True, dtype=np.uint8), [0.25] * 4),
        (lambda rng: rng.integers(0, 3 * 2**62, N, np.uint64) >> 62, [1 / 3] * 3),
        (lambda rng: rng.integers(0, 2**64, N, np.uint64) % 4, [0.25] * 4),
        (lambda rng: rng.binomial(3, 0.25, N), stats.binom(3, 0.25).pmf(range(4))),
        (lambda rng: rng.choice(4, N, p=P), P),
        (lambda rng: np.stack([rng.choice(4, 2, False, P)[0] for _ in range(500)]), P),
        (lambda rng: np.stack([rng.permutation(3)[1] for _ in range(500)]), [1 / 3] * 3),
    ],
)
def test_discrete_distributions(draw, probabilities):
    counts, expected = np.bincount(draw(Generator(2)).numpy().astype(int)), np.array(probabilities)
    assert not counts[expected == 0].any()
    assert stats.chisquare(counts[expected > 0], expected[expected > 0] * counts.sum()).pvalue > 1e-3


def test_the_bits_are_splitmix64s():
    rng, expected = Generator(0), []
    state, stride = (variable.item() for variable in rng.variables)
    for step in range(5):
        z = (state + step * stride) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        expected.append(((z ^ z >> 31) >> 11) / 2**53)
    assert [*rng.random(3).tolist(), rng.random().item(), rng.random().item()] == expected


def test_the_stream_is_the_same_compiled_and_fresh_each_call():
    def drawer():
        rng = Generator(3)
        return lambda x, scale, high: (
            rng.normal(x, scale),
            rng.random(2, np.float32),
            rng.integers(high, size=3),
            rng.permutation(x),
            rng.choice(x, 2, replace=False),
            rng.choice(4, p=P),
        )

    plain, compiled, x = drawer(), tape.function(drawer()), np.arange(5, dtype=np.float32)
    results = [compiled(x, 0.5 + n, 10 + n) for n in range(5)]
    assert_same(results, [plain(x, 0.5 + n, 10 + n) for n in range(5)])
    assert results[0][0].dtype == np.float32
    assert (compiled.compile_count, hits(compiled)) == (1, 3)


def test_gradients_flow_through_the_parameters():
    noise = Generator(4).standard_normal(6).numpy()
    loc, scale = tape.grad(lambda m, s: np.sum(Generator(4).normal(m, s, 6) ** 2), (0, 1))(1.0, 2.0)
    assert (loc, scale) == pytest.approx((np.sum(2 + 4 * noise), np.sum((2 + 4 * noise) * noise)))


def test_vectors_shuffles_and_children():
    rng, cov = Generator(5), np.array([[2.0, 1.0], [1.0, 1.0]])
    np.testing.assert_allclose(np.cov(rng.multivariate_normal([1, 2], cov, N).numpy().T), cov, atol=0.06)
    x = np.arange(20)
    rng.shuffle(x)
    assert sorted(x) == list(range(20)) != list(x)
    assert len({child.random().item() for child in rng.spawn(3)}) == 3


def test_state_is_saved_and_restored(tmp_path):
    rng, other = Generator(6), Generator(7)
    rng.random(5)
    tape.save(tmp_path / "rng.safetensors", rng.variables)
    tape.restore(tmp_path / "rng.safetensors", other.variables)
    assert_same(other.normal(size=3), rng.normal(size=3))


@pytest.mark.parametrize(
    "bad",
    [
        lambda rng: Generator(-1),
        lambda rng: rng.normal(0, -1),
        lambda rng: rng.normal(0, tape.tensor([1, -1])),
        lambda rng: rng.normal(np.zeros(3), size=2),
        lambda rng: rng.random(-1),
        lambda rng: rng.random(2, int),
        lambda rng: rng.integers(0),
        lambda rng: rng.integers(300, dtype=np.uint8),
        lambda rng: rng.choice(3, 4, replace=False),
        lambda rng: rng.choice(4, p=2 * P),
        lambda rng: rng.shuffle([1, 2]),
    ],
)
def test_bad_input_draws_nothing(bad):
    rng = Generator(8)
    with pytest.raises(tape.TapeError):
        bad(rng)
    assert_same(rng.random(), Generator(8).random())


@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (lambda rng, n: rng.gamma(2.0, 3.0, n), 6),
        (lambda rng, n: rng.beta(1, b=3, size=n), 0.25),
        (lambda rng, n: rng.poisson(np.full(n, 4.0)), 4),
        (lambda rng, n: rng.binomial(10**9, 0.5, n), 5e8),
        (lambda rng, n: rng.dirichlet([1.0, 3.0], n)[:, 1], 0.75),
        (lambda rng, n: rng.rayleigh(2.0, n), 2 * np.sqrt(np.pi / 2)),
    ],
)
def test_other_distributions_are_fresh_and_the_same_compiled(draw, mean):
    rng, twin = tape.random.Generator(0), tape.random.Generator(0)
    compiled = tape.function(lambda: draw(rng, 20_000))
    samples = [compiled().numpy() for _ in range(4)]
    assert compiled.compile_count == 1
    np.testing.assert_allclose(samples, [draw(twin, 20_000).numpy() for _ in range(4)], rtol=1e-12)
    assert len({sample.tobytes() for sample in samples}) == 4
    assert np.mean(samples) == pytest.approx(mean, rel=0.02)


def test_a_gamma_draw_has_a_gradient_by_its_scale_alone():
    def draw(shape, scale):
        return tape.random.Generator(0).gamma(shape, scale)

    assert tape.grad(draw, 1)(2.0, 3.0) == draw(2.0, 1.0).item()
    with pytest.raises(tape.TapeError, match="standard_gamma has no gradient"):
        tape.grad(draw)(2.0, 3.0)


@pytest.mark.parametrize("dtype", [bool, np.bool_, "bool"])
def test_booleans_by_any_name(dtype):
    drawn = Generator(0).integers(2, size=50, dtype=dtype)
    assert drawn.dtype == bool and set(drawn.tolist()) == {False, True}


def test_out_is_filled():
    out = np.zeros(3)
    assert Generator(0).standard_gamma(2.0, out=out) is out
    assert out.tolist() == Generator(0).standard_gamma(2.0, 3).tolist()
