import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape.recording import jacobians
from tests.engine.test_tape import peak_memory
from tests.op_table import values

quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)
V = np.array([0.3, -0.7, 0.5])


def difference(f, x, direction, step=1e-3):
    at = lambda t: f(x + t * step * direction)
    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


def numerical_jacobian(f, x):
    columns = [difference(f, x, unit.reshape(x.shape)) for unit in np.eye(x.size)]
    return np.stack(columns, -1).reshape(np.shape(columns[0]) + x.shape)


# Each turns a map of 3-vectors into another, by a transform and, independently, by plain NumPy.
TRANSFORMS = {
    "grad": (lambda f: tape.grad(lambda x: f(x) @ V), lambda f: lambda x: V @ numerical_jacobian(f, x)),
    "jvp": (lambda f: lambda x: tape.jvp(f, (x,), (x,))[1], lambda f: lambda x: difference(f, x, x)),
    "vjp": (lambda f: lambda x: tape.vjp(f, x)[1](x)[0], lambda f: lambda x: x @ numerical_jacobian(f, x)),
    "jacobian": (lambda f: lambda x: tape.jacobian(f)(x) @ V, lambda f: lambda x: difference(f, x, V)),
    "columns": (
        lambda f: lambda x: tape.jacobian(lambda s: f(x * s))(x[0] * 0 + 1),
        lambda f: lambda x: difference(f, x, x),
    ),
    "vmap": (
        lambda f: lambda x: tape.vmap(f)(np.stack([x, x * V])).sum(0),
        lambda f: lambda x: f(x) + f(x * V),
    ),
    "recompute": (tape.recompute_grad, lambda f: f),
}


def write(x):
    y = x * x
    y[1:] += np.sin(x[0])
    y[::-1][0] = x[1] * y[0]
    return y


STEPS = [
    np.sin,
    np.tanh,
    write,
    lambda x: x * np.sum(np.cos(x)),
    lambda x: np.where(V > 0, x * x, np.cos(x)),
    lambda x: np.cos(x)[[2, 0, 0]] * x,
    lambda x: np.cumsum(np.sin(x)),
    lambda x: np.linalg.solve(np.cos(x[:, None] * V) + 4 * np.eye(3), x),
    lambda x: np.concatenate([x[1:], np.prod(np.sin(x), keepdims=True)]),
    tape.custom_gradient(lambda x: (np.sin(x), lambda g: g * np.cos(x))),
]


def check_stack(names, steps):
    """The outermost transform against numerical derivatives of the rest."""

    def f(x):
        for step in steps:
            x = step(x)
        return x

    for name in names[1:]:
        f = TRANSFORMS[name][0](f)
    actual, expected = (transform(f)(V + 0.1) for transform in TRANSFORMS[names[0]])
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("names", list(itertools.product(TRANSFORMS, repeat=2)), ids="-".join)
def test_every_pair_of_transforms(names):
    for step in STEPS:
        check_stack(names, [step])


@quick
@given(
    st.tuples(*[st.sampled_from(list(TRANSFORMS))] * 3),
    st.lists(st.sampled_from(STEPS), min_size=1, max_size=3),
)
def test_triples_of_transforms_on_random_programs(names, steps):
    check_stack(names, steps)


def forward(f):
    return lambda x: tape.jvp(f, (x,), (1.0,))[1]


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product([tape.grad, forward], repeat=2)))
def test_no_perturbation_confusion(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(x))(3.0) == 1
    assert outer(inner(lambda x: 3 * x))(1.0) == 0


@pytest.mark.parametrize("tape_first", [True, False])
def test_a_tape_differentiates_a_tangent_whichever_is_entered_first(tape_first):
    x = tape.Variable(2.0)
    t, accumulator = tape.GradientTape(), tape.ForwardAccumulator(x, 1.0)
    first, second = (t, accumulator) if tape_first else (accumulator, t)
    with first, second:
        slope = accumulator.jvp(x**3)
    assert t.gradient(slope, x).item() == 12


def test_tangents_can_be_asked_for_after_every_block_has_closed():
    x = tape.Variable([2.0, -1.0])
    with tape.GradientTape() as t, tape.ForwardAccumulator(x, np.ones(2)) as outer:  # noqa: SIM117
        with tape.ForwardAccumulator(x, np.ones(2)) as inner:
            y = np.maximum(x, 0) ** 3
    assert outer.jvp(inner.jvp(y)).tolist() == t.gradient(inner.jvp(y), x).tolist() == [12, 0]


def test_an_accumulator_sees_a_backward_pass():
    x = tape.Variable(V)
    with tape.ForwardAccumulator(x, np.ones(3)) as accumulator:
        with tape.GradientTape() as t:
            y = np.sum(x**3)
        gradient = t.gradient(y, x)
    assert_allclose(accumulator.jvp(gradient), 6 * V)
    with pytest.raises(ValueError, match="after the accumulator's block"):
        accumulator.jvp(gradient * 2)


def test_forward_mode_keeps_nothing_for_dead_values():
    x = np.ones(50_000)

    def f(x):
        for _ in range(200):
            x = np.sin(x)
        return x

    assert peak_memory(lambda: tape.jvp(f, (x,), (x,))) < 30 * x.nbytes


@pytest.mark.parametrize("shapes", [((2, 3), (4,)), ((2,), (5, 3)), ((), (3,)), ((3,), ()), ((2,), (0,))])
def test_jacobians_in_both_modes_and_in_chunks(shapes, monkeypatch):
    x, mix = values(*shapes[0]), values(*shapes[1], int(np.prod(shapes[0])), seed=1)
    f = lambda x: np.sin(mix @ np.cos(x).reshape(-1))
    assert_allclose(tape.jacobian(f)(x), numerical_jacobian(f, x), atol=1e-9)
    monkeypatch.setattr(jacobians, "_CHUNK_ELEMENTS", 20)
    assert_allclose(tape.jacobian(f)(x), numerical_jacobian(f, x), atol=1e-9)


def test_a_jacobians_memory_is_bounded():
    wide = np.linspace(0, 1, 100_000)
    f = lambda x: np.cumsum(x) * np.sum(np.sin(x[0] * wide))
    assert peak_memory(lambda: tape.jacobian(f)(np.ones(400))) < 400 * wide.nbytes / 4


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("copies", [1, 4])
def test_a_row_of_a_jacobian_is_not_poisoned_by_another(copies):
    found = tape.jacobian(lambda x: np.stack([np.sqrt(x)] * copies))(np.array([0.0, 1.0]))
    assert_array_equal(found, [[[np.inf, 0], [0, 0.5]]] * copies)


def test_jacobians_of_nests_and_complex_values():
    found = tape.jacobian(lambda p: {"sum": p[0] + p[1], "none": 1.0})((V, 2.0))
    assert_array_equal(found["sum"][0], np.eye(3))
    assert_array_equal(found["sum"][1], np.ones(3))
    assert_array_equal(found["none"][0], np.zeros(3))
    assert_allclose(tape.jacobian(lambda x: np.exp(x * 1j))(V), np.diag(1j * np.exp(1j * V)))
    assert_allclose(tape.jacobian(lambda z: abs(z) ** 2)(V + 1j), np.diag(2 * (V + 1j)))


def test_hessian_and_its_product():
    f = lambda x: np.sum(np.sin(x[1:] * x[:-1]))
    expected = numerical_jacobian(tape.grad(f), V)
    assert_allclose(tape.hessian(f)(V), expected, atol=1e-9)
    assert_allclose(tape.hvp(f, (V,), (V + 1,)), expected @ (V + 1), atol=1e-9)
    assert tape.hvp(lambda a, b: a * a * b, (2.0, 3.0), (1.0, 0.0)) == (6, 4)


def test_a_tapes_jacobians():
    x, w = tape.Variable(values(4, 3)), tape.Variable(values(3, 2))
    with tape.GradientTape(persistent=True) as t:
        y = np.sin(x @ w)
    by_x, by_w = t.jacobian(y, [x, w])
    assert_allclose(by_w, numerical_jacobian(lambda w: np.sin(x.numpy() @ w), w.numpy()), atol=1e-9)
    assert_allclose(t.batch_jacobian(y, x), by_x.numpy()[range(4), :, range(4)])
    assert t.jacobian(y, tape.Variable(1.0), unconnected_gradients="none") is None
    with pytest.raises(ValueError, match="same batch"):
        t.batch_jacobian(y, w)
    with tape.GradientTape() as once:
        y = x * x
    assert once.jacobian(y, x).shape == (4, 3, 4, 3)
    with pytest.raises(RuntimeError, match="persistent=True"):
        once.jacobian(y, x)


def test_ravel_round_trips_and_is_differentiable():
    tree = {"w": np.ones((2, 2), np.float32), "b": 3.0}
    vector, unravel = tape.ravel(tree)
    assert (vector.tolist(), unravel(vector)["w"].dtype) == ([3, 1, 1, 1, 1], np.float32)
    assert tape.grad(lambda v: unravel(v)["b"] * unravel(v)["w"][1, 1])(vector).tolist() == [1, 0, 0, 0, 3]


def test_vmap_axes_nests_and_keywords():
    a, b = values(2, 5), values(5, 3)
    f = lambda p, scale, *, shift: (p["a"][:, None] * p["b"] * scale + shift, scale)
    mapped, same = tape.vmap(f, ({"a": 1, "b": 0}, None), (-1, None))(
        {"a": a, "b": b}, 2.0, shift=np.arange(5)
    )
    assert_allclose(mapped, a[:, None] * b.T * 2 + np.arange(5))
    assert (type(mapped), same) == (np.ndarray, 2)
    assert tape.vmap(lambda x: 1.0)(np.zeros(2)).tolist() == [1, 1]
    assert tape.vmap(np.sum)(np.zeros((0, 3))).shape == (0,)


@st.composite
def subscripts(draw):
    """An index into shape (3, 3, 3), with a batch of two for each array and whether it is mapped."""
    batch = arrays.arrays(np.intp, st.sampled_from([(2,), (2, 2), (2, 1, 2)]), elements=st.integers(-3, 2))
    item = st.one_of(st.integers(-3, 2), st.slices(3), st.tuples(batch, st.booleans()))
    items = draw(st.lists(item, max_size=3))
    for extra in draw(st.sets(st.sampled_from([None, ...]))):
        items.insert(draw(st.integers(0, len(items))), extra)
    return items


@quick
@given(subscripts(), st.booleans(), st.booleans())
def test_vmap_of_any_subscript_matches_a_loop(items, map_x, map_value):
    pairs = [item for item in items if isinstance(item, tuple)]

    def f(_, x, scale, *indices):
        remaining = iter(indices)
        index = tuple(next(remaining) if isinstance(item, tuple) else item for item in items)
        picked = x[index]
        y = tape.tensor(x)
        y[index] = np.arange(picked.size).reshape(picked.shape) * scale
        return picked, y

    args = [(np.zeros(2), True), (values(2, 3, 3, 3), map_x), (np.array([1.0, 2.0]), map_value), *pairs]
    in_axes = [0 if mapped else None for _, mapped in args]
    actual = tape.vmap(f, in_axes)(*(x if mapped else np.asarray(x[0]) for x, mapped in args))
    for i in range(2):
        for batch, expected in zip(actual, f(*(x[i * mapped] for x, mapped in args))):
            assert_array_equal(batch[i], expected, strict=True)


@pytest.mark.parametrize(
    "use",
    [
        tape.vmap(np.positive),
        lambda v: tape.vmap(lambda x, shared: shared, (0, None), None)(V, v),
        tape.recompute_grad(np.positive),
        tape.grad_pass_through(np.floor),
        tape.custom_gradient(lambda x: (x, lambda g: g)),
        lambda v: tape.grad(tape.custom_gradient(lambda x: (np.sum(x), lambda g: v)))(V),
        lambda v: tape.jvp(lambda x: x, (V,), (v,))[1],
        lambda v: tape.vjp(lambda x: x, V)[1](v)[0],
        lambda v: tape.hvp(lambda x: x @ x / 2, (V,), (v,)),
        lambda v: tape.grad(lambda x: (x @ x, v), has_aux=True)(V)[1],
        lambda v: tape.scan(lambda total, x: (total, x), 0.0, v)[1],
        lambda v: tape.scan(lambda total, x: (total, None), v, V)[0],
        lambda v: tape.ravel([v])[0],
    ],
)
def test_a_variable_that_only_a_transform_uses_is_watched(use):
    v = tape.Variable(V)

    def step():
        with tape.GradientTape() as t:
            y = np.sum(use(v) ** 2) / 2
        return t.gradient(y, v), use(v)

    compiled = tape.function(step)
    for value in range(1, 6):
        v.assign(np.full(3, float(value)))
        assert_array_equal(compiled(), [[value] * 3] * 2)


@tape.vmap
def doubled(x):
    return 2 * x


def test_transformed_functions_pickle_and_bind_as_methods():
    for f in (tape.vmap(tape.grad(np.square)), doubled):
        assert_array_equal(pickle.loads(pickle.dumps(f))(V), 2 * V)

    class Model:
        scale = 3.0
        slope = tape.grad(lambda self, x: self.scale * x, argnums=1)

    assert Model().slope(1.0) == 3


def test_bad_input_names_the_argument():
    kept, v = [], tape.Variable(0.0)
    tape.vmap(lambda x: kept.append(x) or x)(V)
    for call, message in [
        (lambda: tape.vmap(np.add)(V, np.ones(2)), r"args\[0\] has 3, args\[1\] has 2"),
        (lambda: tape.vmap(np.add)(V, 1.0), r"args\[1\].*None in in_axes"),
        (lambda: tape.vmap(np.add, (0,))(V, V), "in_axes"),
        (lambda: tape.vmap(lambda x: x if x > 0 else -x)(V), "np.where"),
        (lambda: tape.vmap(lambda x: x[x > 0])(np.stack([V, -V])), "np.where"),
        (lambda: tape.vmap(v.assign_add)(V), "once for all examples"),
        (lambda: kept[0] + 1, "vmap that has ended"),
        (lambda: tape.jvp(np.add, (V, V), (V, np.ones(2))), r"tangents\[1\] has shape \(2,\)"),
        (lambda: tape.jvp(np.add, (V, V), (V,)), "tangents must be nested"),
        (lambda: tape.jvp(np.sin, V, V), r"\(x,\)"),
        (lambda: tape.vjp(np.sin, V)[1](np.ones(2)), "gradient has shape"),
    ]:
        with pytest.raises(tape.TapeError, match=message):
            call()
    assert v.item() == 0
