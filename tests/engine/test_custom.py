import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape import registry
from tests.engine.test_tape import peak_memory

X = np.array([0.5, -1.0, 2.0])


@tape.custom_gradient
def tripled(x, scale=1.0):
    """The identity, with a rule that is three times too large, so that its use shows."""
    return x * scale, lambda g: 3 * g * scale


tripled_op = tape.register_op("tripled", lambda x: x)
tape.register_gradient("tripled")(lambda op, g: [3 * g])


@tape.custom_gradient
def exponential(x):
    e = np.exp(x)
    return e, lambda g: g * e


def total(f):
    return lambda x: np.sum(f(x))


SLOPES = {
    "grad": lambda f: tape.grad(total(f))(X),
    "jvp": lambda f: tape.jvp(f, (X,), (np.ones(3),))[1],
    "jacobian": lambda f: np.diag(tape.jacobian(f)(X)),
    "tall jacobian": lambda f: tape.jacobian(lambda s: f(X + s))(0.0),
    "vmap of grad": lambda f: tape.vmap(tape.grad(f))(X),
    "grad of vmap": lambda f: tape.grad(total(tape.vmap(f)))(X),
    "jvp of vmap": lambda f: tape.jvp(tape.vmap(f), (X,), (np.ones(3),))[1],
    "jacobian of vmap of vmap": lambda f: np.diag(tape.jacobian(tape.vmap(tape.vmap(f)))(X[None])[0, :, 0]),
    "recomputed": lambda f: tape.grad(total(tape.recompute_grad(f)))(X),
    "compiled": lambda f: [g(X) for g in [tape.function(tape.grad(total(f)))] * 4][-1],
}


@pytest.mark.parametrize("how", SLOPES)
@pytest.mark.parametrize("f", [tripled, lambda x: tripled(scale=1.0, x=x), tripled_op])
def test_one_rule_holds_everywhere(f, how):
    assert_allclose(SLOPES[how](f), 3)


@pytest.mark.parametrize("f", [exponential, tape.vmap(exponential), tape.recompute_grad(exponential)])
def test_values_that_a_rule_closes_over_have_derivatives(f):
    assert_allclose(tape.hessian(total(f))(X), np.diag(np.exp(X)))
    tape.check_grads(f, (X,), order=3)


def test_a_shared_argument_under_vmap_gets_the_sum():
    @tape.custom_gradient
    def product(w, x):
        return w * x, lambda g: (2 * g * x, g * w)

    assert tape.grad(lambda w: np.sum(tape.vmap(product, (None, 0))(w, X)))(1.0) == 2 * X.sum()


def test_nests_and_several_outputs():
    @tape.custom_gradient
    def mix(p, y, label):
        a, b = p["a"], p["b"]
        return (a * y, {"sum": a + b}), lambda g, h: ({"a": g * y + h, "b": h}, g * a, None)

    tape.check_grads(lambda p, y: mix(p, y, "text"), ({"b": X, "a": X + 1}, X * 2))


def test_methods_and_variables():
    class Layer:
        def __init__(self):
            self.w = tape.Variable(2.0)

        @tape.custom_gradient
        def __call__(self, x):
            def rule(g, variables=None):
                assert variables == [self.w]
                return g * self.w, [10 * np.sum(g * x)]

            return self.w * x, rule

    layer, x = Layer(), tape.Variable(X)
    with tape.GradientTape() as t:
        y = layer(x)
    layer.w.assign(100.0)
    by_x, by_w = t.gradient(y, [x, layer.w])
    assert (by_x.tolist(), by_w.item()) == ([2, 2, 2], 15)


def test_a_captured_tensor_raises_only_if_its_gradient_is_needed():
    def f(x, c):
        return tape.custom_gradient(lambda x: (x * c, lambda g: g * c))(x)

    assert tape.grad(f)(2.0, tape.tensor(3.0)) == 3
    with pytest.raises(tape.TapeError, match="does not take as an argument"):
        tape.grad(f, (0, 1))(2.0, 3.0)
    with pytest.raises(tape.TapeError, match="lose the gradient"):
        tape.grad(lambda c: tape.custom_gradient(lambda x: (x * math.exp(c), lambda g: g))(c))(1.0)


def test_a_rule_sees_the_callers_arrays_as_the_body_did():
    scale, shift, x = np.ones(2), np.ones(2), tape.Variable(np.ones(2))
    f = tape.custom_gradient(lambda x, shift: (x * scale * shift, lambda g: (g * scale * shift, None)))
    with tape.GradientTape() as t:
        y = f(x, shift)
    scale[:] = shift[:] = 5
    assert (t.gradient(y, x).tolist(), scale.tolist()) == ([1, 1], [5, 5])


def test_an_opaque_body_gives_first_derivatives_and_refuses_second():
    @tape.custom_gradient
    def opaque(x):
        e = math.exp(x)
        return e, lambda g: g * e

    assert tape.grad(opaque)(0.0) == 1
    with pytest.raises(TypeError, match="lose the gradient"):
        tape.grad(tape.grad(opaque))(0.0)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda g: np.ones(7), r"shape \(7,\)"),
        (lambda g: np.sum(g), r"shape \(\)"),
        (lambda g: (g, g), "2 gradient"),
    ],
)
def test_a_rule_with_the_wrong_shape_or_count_is_named(rule, message):
    op = tape.register_op("faulty", np.copy)
    tape.register_gradient("faulty")(lambda op, g: rule(g))

    @tape.custom_gradient
    def faulty(x):
        return x, rule

    for f in (op, faulty):
        with pytest.raises(ValueError, match=f"'faulty'.*{message}"):
            tape.grad(total(f))(X)


def test_a_rule_may_write_to_its_gradient_and_a_kernel_to_its_input():
    def kernel(x):
        x *= 2
        return x

    op = tape.register_op("doubled", kernel)

    @tape.register_gradient("doubled")
    def _(op, g):
        g *= 2
        return g

    value, gradient = tape.value_and_grad(lambda x: np.sum(op(x) + x))(X)
    assert (value, gradient.tolist()) == (3 * X.sum(), [3, 3, 3])


def test_an_op_with_attributes_several_outputs_and_unneeded_inputs():
    def kernel(a, b, *, shift):
        x = scipy.linalg.solve(a + shift * np.eye(len(a)), b)
        return x, np.sum(x), np.argmax(x)

    solve, seen = tape.register_op("shifted_solve", kernel), []

    @tape.register_gradient("shifted_solve")
    def _(op, by_x, by_sum, _):
        seen.append((op.op_type, op.unneeded_gradients))
        adjoint = solve(op.inputs[0].T, by_x + by_sum, **op.attrs)[0]
        return [None if 0 in op.unneeded_gradients else -adjoint[:, None] * op.outputs[0], adjoint]

    a, b = tape.Variable(np.arange(9.0).reshape(3, 3) / 9), tape.Variable(X)
    with tape.GradientTape() as t:
        y = solve(a, b, shift=3.0)[1]
    t.gradient(y, b)
    assert seen == [("shifted_solve", {0})]
    tape.check_grads(lambda a, b: solve(a, b, shift=3.0), (a, b))


def test_a_complex_rule_uses_the_public_convention():
    square = tape.register_op("complex_square", np.square)
    tape.register_gradient("complex_square")(lambda op, g: [g * np.conj(2 * op.inputs[0])])
    custom = tape.custom_gradient(lambda z: (z * z, lambda g: g * np.conj(2 * z)))
    for f in (square, tape.vmap(custom), tape.recompute_grad(custom)):
        tape.check_grads(f, (X + 1j,))


def test_registering_again_replaces_the_op_and_its_rule():
    for factor in (2.0, 5.0):
        op = tape.register_op("scaled", lambda x, k=factor: k * x)
        rule = tape.register_gradient("scaled")(lambda op, g, k=factor: [k * g])
        assert tape.value_and_grad(op)(1.0) == (factor, factor)
        assert registry.lookup("scaled") is rule
    assert {"scaled", "multiply"} <= set(registry.list_op_types())


def test_a_missing_rule_raises_only_when_needed():
    op = tape.register_op("ruleless", np.sin)
    f = lambda x: (op(x), x * 2)
    assert tape.grad(lambda x: f(x)[1])(1.0) == 2
    assert tape.jvp(lambda x: f(x)[1], (1.0,), (1.0,))[1] == 2
    for derivative in (tape.grad(op), lambda x: tape.jvp(lambda x: op(x) + x, (x,), (x,))):
        with pytest.raises(tape.TapeError, match=r"'ruleless'.*register_gradient"):
            derivative(1.0)


@pytest.mark.parametrize(
    "rule",
    [
        lambda g: np.minimum(g, 1),
        lambda g: g * g,
        lambda g: g + 1,
        np.sign,
        lambda g: g.numpy(),
        np.tanh,
        tape.register_op("clipped", lambda x: np.clip(x, -5, 5)),
    ],
)
def test_a_rule_that_is_not_linear_is_an_error_in_forward_mode(rule):
    f = tape.custom_gradient(lambda x: (x, rule))
    with pytest.raises(tape.TapeError, match="not linear"):
        tape.jvp(f, (X,), (X,))


def test_overrides_are_scoped_and_per_thread():
    slope = tape.grad(np.sin)
    with pytest.raises(ValueError, match="override_gradient"):
        tape.register_gradient("sin")
    original = registry.lookup("sin")
    with (
        tape.override_gradient({"sin": lambda op, g: [2 * original(op, g)[0]]}),
        ThreadPoolExecutor(1) as pool,
    ):
        assert (slope(0.0), tape.jvp(np.sin, (0.0,), (1.0,))[1], pool.submit(slope, 0.0).result()) == (
            2,
            2,
            1,
        )
    assert slope(0.0) == 1


def test_an_override_applies_around_either_pass():
    x, rules = tape.Variable(1.0), {"exp": lambda op, g: [7 * g]}
    with tape.GradientTape(persistent=True) as t:
        with tape.override_gradient(rules):
            early = np.exp(x)
        late = np.exp(x)
    assert t.gradient(early, x).item() == 7
    with tape.override_gradient(rules):
        assert t.gradient(late, x).item() == 7


def test_an_override_takes_any_of_numpys_names_for_an_op():
    with tape.override_gradient(dict.fromkeys(["round", "abs"], lambda op, g: [2 * g])):
        assert tape.grad(lambda x: abs(np.round(x)))(-1.2) == 4
    with pytest.raises(ValueError, match="custom_gradient"), tape.override_gradient({"mean": print}):
        pass


def test_check_grads_judges_a_function_that_computes_in_single_precision():
    def sine(factor):
        return tape.custom_gradient(lambda x: (np.sin(x.astype("f4")), lambda g: factor * g * np.cos(x)))

    tape.check_grads(sine(1), (X,))
    with pytest.raises(AssertionError, match=r"ratio of 1\.05"):
        tape.check_grads(sine(1.05), (X,))


def test_function_notices_an_override():
    slope = tape.function(tape.grad(np.sin))
    assert [slope(np.float64(0)) for _ in range(4)] == [1] * 4
    with tape.override_gradient({"sin": lambda op, g: [2 * g]}):
        assert [slope(np.float64(0)) for _ in range(4)] == [2] * 4
    assert slope(np.float64(0)) == 1


def test_grad_pass_through():
    assert_array_equal(tape.grad(lambda x: np.sum(tape.grad_pass_through(np.floor)(x) ** 2))(X), [0, -2, 4])


def test_recompute_grad_keeps_at_most_a_third_of_the_memory():
    weights = [tape.Variable(np.eye(16) * 0.9) for _ in range(64)]
    x, gradients = tape.tensor(np.ones((4000, 16))), []

    def run(wrap):
        def segment(h, layers):
            for w in layers:
                h = np.tanh(h @ w)
            return h

        with tape.GradientTape() as t:
            h = x
            for start in range(0, 64, 8):
                h = wrap(lambda h, start=start: segment(h, weights[start : start + 8]))(h)
        gradients.append(t.gradient(h, weights))

    assert peak_memory(lambda: run(tape.recompute_grad)) < peak_memory(lambda: run(lambda f: f)) / 3
    assert_allclose(np.array(gradients[0]), np.array(gradients[1]))


@pytest.mark.parametrize("make", [np.random.default_rng, lambda seed: tape.random.Generator(seed)])
def test_recompute_grad_uses_the_same_draws_and_does_not_disturb_the_stream(make):
    rng, twin = make(0), make(0)
    gradient = tape.grad(total(tape.recompute_grad(lambda x: x * rng.random(64))))(np.zeros(64))
    assert_array_equal(gradient, twin.random(64))
    assert_array_equal(rng.random(3), twin.random(3))


def test_recompute_grad_raises_if_the_second_run_differs():
    f = tape.recompute_grad(lambda x: x * np.random.default_rng().random(4))
    with pytest.raises(RuntimeError, match="other values"):
        tape.grad(total(f))(np.zeros(4))


def test_check_grads_says_where_and_by_how_much():
    f = tape.custom_gradient(lambda x, y: (x * y, lambda g: (g * y, g * x * np.array([1, 1.5, 1]))))
    with pytest.raises(AssertionError, match=r"order-1.*reverse.*args\[1\]\[1\].*ratio of 1.5"):
        tape.check_grads(f, (X, X))
    with pytest.raises(AssertionError, match=r"forward.*output 0\[1\].*args\[1\]"):
        tape.check_grads(f, (X, X), modes=["forward"])
    frozen = tape.custom_gradient(lambda x: (x * x, lambda g: 2 * g * tape.stop_gradient(x)))
    tape.check_grads(frozen, (X.astype(np.float32),), order=1)
    with pytest.raises(AssertionError, match="order-2"):
        tape.check_grads(frozen, (X,))
