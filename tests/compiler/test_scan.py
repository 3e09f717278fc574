"""``scan`` means what its Python loop means, under every transform, and compiles as a loop."""

import numpy as np
import pytest

import tape
from tape.compiler import FallbackWarning
from tests.compiler.support import assert_same, check, warm

RNG = np.random.default_rng(0)
W, XS = RNG.normal(size=(3, 3)) / 2, RNG.normal(size=(9, 3))


def loop(f, carry, xs, reverse=False):
    ys = []
    for x in xs[::-1] if reverse else xs:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, np.stack(ys[::-1] if reverse else ys)


def recurrence(scan, reverse=False):
    def objective(w, xs):
        def step(carry, x):
            h, total, count = carry
            h = np.tanh(h @ w + x * tape.stop_gradient(h[0]) ** 0)
            return (h, total * 0.5 + np.sum(h * x), count + 1), h**2 * count

        (h, total, _), ys = scan(step, (np.ones(3), np.float64(0), np.int64(0)), xs, reverse=reverse)
        return np.sum(h) * total + np.sum(np.sin(ys))

    return objective


TRANSFORMS = {
    "value": lambda f: f,
    "grad": lambda f: tape.grad(f, (0, 1)),
    "jvp": lambda f: lambda w, xs: tape.jvp(f, (w, xs), (w + 1, xs - 1)),
    "grad of grad": lambda f: tape.grad(lambda w, xs: np.sum(tape.grad(f)(w, xs) ** 2), (0, 1)),
    "hvp": lambda f: lambda w, xs: tape.hvp(f, (w, xs), (w + 1, xs - 1)),
    "grad of jvp": lambda f: tape.grad(lambda w, xs: tape.jvp(f, (w, xs), (w, xs))[1]),
    "hessian": tape.hessian,
    "third": lambda f: lambda w, xs: tape.grad(tape.grad(tape.grad(lambda s: f(s * w, xs))))(1.0),
    "vmap rows": lambda f: lambda w, xs: tape.vmap(f, (None, 0))(w, np.stack([xs, -xs])),
    "vmap shared": lambda f: lambda w, xs: tape.vmap(f, (0, None))(np.stack([w, w.T]), xs),
    "vmap of grad": lambda f: lambda w, xs: tape.vmap(tape.grad(f), (None, 0))(w, np.stack([xs, -xs])),
    "grad of vmap": lambda f: tape.grad(lambda w, xs: tape.vmap(f, (None, 0))(w, np.stack([xs, -xs])).sum()),
}


def is_rolled(compiled):
    return "scan x" in compiled.explain()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_agree_with_the_loop(name, reverse):
    scanned, looped = (TRANSFORMS[name](recurrence(scan, reverse)) for scan in (tape.scan, loop))
    compiled = check(scanned, (W, XS), (W.T, -XS), repeats=2)
    assert_same(compiled(W / 2, XS), looped(W / 2, XS), 1e-9)
    assert compiled.compile_count == 1
    assert is_rolled(compiled)


def test_the_gradient_agrees_with_numerical_derivatives():
    gradient = warm(tape.function(tape.grad(recurrence(tape.scan))), W, XS)
    f, direction = recurrence(loop), RNG.normal(size=(3, 3)) * 1e-6
    assert np.sum(gradient * direction) == pytest.approx((f(W + direction, XS) - f(W - direction, XS)) / 2)


def test_the_graph_does_not_grow_with_the_length():
    def recorded(length):
        f = tape.function(tape.grad(lambda a, xs: tape.scan(lambda h, x: (a * h + x, None), 0.0, xs)[0]))
        assert warm(f, 0.5, np.ones(length)) == pytest.approx(4)
        return f.explain().splitlines()[2]

    assert recorded(100) == recorded(100_000)


def test_closed_over_variables_numbers_and_draws():
    def trainer():
        w, rng = tape.Variable(W), tape.random.Generator(0)

        def train(xs, dt):
            step = lambda h, x: (h + dt / 2 * np.tanh(h @ w + x + rng.normal(size=3)), h)
            with tape.GradientTape() as t:
                loss = np.sum(tape.scan(step, np.zeros(3), xs)[1] ** 2)
            w.assign_sub(0.01 * t.gradient(loss, w))
            return loss

        return train

    plain, compiled = trainer(), tape.function(trainer())
    for dt in (0.1, 0.2, 0.3, 0.4):
        assert_same(compiled(XS, dt), plain(XS, dt), 1e-9)
    assert (compiled.compile_count, is_rolled(compiled)) == (1, True)


def summing(c, x):
    return (c[0] + 2.0, c[1] + c[2] * x, c[2] / 2), (x * x, np.float64(2), x)


def written(carry, x):
    buffer, i = carry
    buffer[i] = x[0]
    return [buffer, i + 1], buffer


@pytest.mark.parametrize(
    "f",
    [
        lambda xs: tape.scan(lambda c, x: (c + x, c * x), 0.0, xs.astype(np.float32)[:, 0]),
        lambda xs: tape.scan(lambda c, x: (c + x, None), 0.0, xs, reverse=True),
        lambda xs: tape.scan(lambda c, _: (c * 0.5, {"c": c, "one": 1}), xs, None, length=8),
        lambda xs: tape.scan(lambda c, x: (None, x["a"] * x["b"]), None, {"a": xs, "b": np.arange(9)}),
        lambda xs: tape.scan(lambda c, x: (c[::-1], c[0] * x), (xs[0], xs[1]), xs),
        lambda xs: tape.scan(lambda c, x: (c + x, c), tape.tensor(XS[0]), xs),
        lambda xs: tape.scan(summing, (1.0,) * 3, xs[:, 0]),
        tape.grad(lambda xs: tape.scan(lambda c, x: (xs[0, 1] * c + x**2, c), 1.0, xs[:, 0])[1].sum()),
        lambda xs: tape.scan(written, [np.zeros(9), 0], xs),
        lambda xs: tape.scan(lambda c, r: tape.scan(lambda d, x: (d / 2 + x, d), c, r), xs[0, 0], xs @ xs.T),
        tape.grad(lambda xs: abs(tape.scan(lambda c, x: (c * np.exp(x[0] * 1j) + x[1], c), 1j, xs)[0])),
    ],
)
def test_results_have_the_types_of_the_loop(f):
    assert is_rolled(check(f, (XS,), (2 * XS,)))


def test_no_steps():
    carry, ys = tape.scan(lambda c, x: (c + x, c * x), np.ones(3), XS[:0])
    assert_same((carry, ys), (np.ones(3), np.zeros((0, 3))))


def test_a_branch_in_the_step():
    f = lambda xs: tape.scan(lambda c, x: (c + x if x > 0 else c * x, c), 1.0, xs)
    check(f, (np.arange(1.0, 10),), (np.arange(9.0)[::-1] - 2,), (XS[:, 0],))


def test_a_custom_rule_and_an_override_in_the_step():
    halved = tape.custom_gradient(lambda x: (np.sin(x), lambda g: g * x / 2))

    def rounded(x):
        with tape.override_gradient({"rint": lambda op, g: [g]}):
            return np.rint(x)

    for op in (halved, rounded):
        check(tape.grad(lambda xs, op=op: tape.scan(lambda c, x: (op(c + x), c), xs[0], xs)[0].sum()), (XS,))


def test_a_step_with_side_effects_runs_every_time():
    def f(xs):
        seen = []
        return tape.scan(lambda c, x: (seen.append(1) or c + x, c), xs[0], xs), len(seen)

    check(f, (XS,))
    rng = np.random.default_rng(0)
    noisy = tape.function(lambda: tape.scan(lambda c, _: (c, rng.random()), 0.0, None, length=9)[1])
    with pytest.warns(FallbackWarning):
        assert len({*noisy(), *noisy(), *noisy()}) == 27


def test_a_bad_index_in_a_late_step_raises():
    f = tape.function(lambda table, rows: tape.scan(lambda c, i: (c + table[i], None), 0.0, rows)[0])
    rows = np.zeros(3000, int)
    assert warm(f, np.ones(3), rows) == 3000
    rows[20] = 3
    with pytest.raises(IndexError):
        f(np.ones(3), rows)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((lambda c, x: c, 0.0, XS), "pair"),
        ((lambda c, x: (c, x), 0.0, (XS, XS[1:])), r"one length.*\[8, 9\]"),
        ((lambda c, x: (c, x), 0.0, None), "one length"),
        ((lambda c, x: (c, x), 0.0, 1.0), "first axis"),
        ((lambda c, x: (c[0], x), (0.0, 0.0), XS), "nested like"),
        ((lambda c, x: (np.concatenate([c, x]), x), XS[0], XS), "changed shape"),
    ],
)
def test_bad_input(args, message):
    with pytest.raises(tape.TapeError, match=message):
        tape.scan(*args)


def padded(scan, w, xs):
    """Steps that are padding give infinities, which ``where`` leaves out."""
    _, ys = scan(lambda h, x: (h * 0.5 + x, np.log(x * np.exp(h * w[0]))), np.ones(3), xs)
    return np.sum(np.where(xs > 0, ys, 0))


def frozen(scan, w, xs):
    """Padding leaves the carry as it is."""

    def step(h, x):
        return np.where(x > 0, np.sqrt(h * x * np.exp(w[0])), h), None

    return np.sum(scan(step, np.ones(3), xs)[0])


def dead_end(scan, w, xs):
    """The last carry is NaN, through a matrix product, but unused."""
    rows = np.concatenate([xs, np.full((1, 3), np.nan)])
    return np.sum(scan(lambda h, x: (np.tanh((h + x) @ w), h * 2), np.ones(3), rows)[1])


def diagnostic(scan, w, xs):
    """One carry has no slope, and the result does not depend on it."""

    def step(carry, x):
        h, size = carry
        return (np.tanh(h @ w + x), size + np.sqrt(x * 0) @ w), None

    return np.sum(scan(step, (np.ones(3), np.zeros(3)), xs)[0][0])


def clock(scan, w, xs):
    """A carry that depends on nothing that is watched starts where it has no slope."""

    def step(carry, x):
        h, t = carry
        return (np.sin(h * w[0] + x * np.sqrt(t)), t + 1), None

    return np.sum(scan(step, (np.ones(3), np.zeros(3)), xs)[0][0])


def upstream(scan, w, xs):
    """The step reads only part of a row, and of what it shares; the rest has no slope."""
    shared, rows = np.sqrt(w**2 * [1, 1, 0]), np.sqrt((xs + 1) * [1, 0, 1])
    return np.sum(scan(lambda h, x: (np.tanh(h * shared[0, 0] + x[0]), h), np.ones(3), rows)[1])


def early(scan, w, xs):
    """Only the first steps count, and the carry is infinite after them."""
    _, ys = scan(lambda h, x: (np.exp(h * w[0] ** 2 + x) * 30, h), np.ones(3), xs)
    return np.sum(np.log(ys[:2]))


def rotating(scan, w, xs):
    """Two carries trade places, so the one that counts does too."""

    def step(carry, x):
        a, b = carry
        return (np.sqrt(b), a * np.exp(w[0] * x)), None

    return np.sum(scan(step, (np.zeros(3), np.ones(3)), xs)[0][0])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["grad", "jvp", "hvp", "grad of jvp", "vmap of grad"])
@pytest.mark.parametrize("f", [padded, frozen, dead_end, diagnostic, clock, upstream, early, rotating])
@pytest.mark.parametrize("reverse", [False, True])
def test_what_the_loop_discards_cannot_poison_a_derivative(f, name, reverse):
    def scan(step, carry, xs):
        carry, ys = tape.scan(step, carry, xs[::-1] if reverse else xs, reverse=reverse)
        return carry, ys[::-1] if reverse and ys is not None else ys

    def objective(w, xs):
        return f(scan, w, np.maximum(xs, 0))

    derivative, xs = TRANSFORMS[name](objective), np.where(XS > -0.5, abs(XS), -1)
    expected = derivative(W, xs)
    assert all(np.isfinite(x).all() for x in tape.nests.flatten(expected)[0])
    compiled = tape.function(derivative)
    assert_same(compiled(W, xs), expected, 1e-9)
    assert_same(warm(compiled, W, xs), expected, 1e-9)
    assert is_rolled(compiled)
