"""Random sequences of views and writes, against the same sequence on ndarrays."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices, integer_array_indices
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import tape
import tape.numpy as tnp
from tests.op_table import all_rows
from tests.support import directional, leaves

START = np.linspace(0.3, 1.4, 12).reshape(3, 4)
DIRECTION = np.sin(np.arange(12.0)).reshape(3, 4)

DERIVED = {
    "T": lambda a: a.T,
    "ravel": lambda a: a.ravel(),
    "ravel F": lambda a: a.ravel("F"),
    "reshape": lambda a: a.reshape(-1, 2) if a.size % 2 == 0 else a.reshape(1, -1),
    "flip": np.flip,
    "squeeze": np.squeeze,
    "expand_dims": lambda a: np.expand_dims(a, -1),
    "rolled axes": lambda a: np.moveaxis(a, 0, -1),
    "diagonal": lambda a: np.atleast_2d(a).diagonal(),
    "broadcast": lambda a: np.broadcast_to(a, (2, *a.shape)),
    "split": lambda a: np.array_split(a, 2)[0],
    "real": np.real,
    "copy": lambda a: a.copy(),
    "flatten": lambda a: a.flatten(),
    "sin": np.sin,
}


def assign(a, index, value):
    a[index] = value


def add(a, index, value):
    a[index] += value


def scale(a, index, value):
    a[index] *= np.cos(value)


def with_out(a, index, value):
    np.add(np.sin(a), np.sum(value), out=a, where=np.arange(a.size).reshape(a.shape) % 2 == 0)


def accumulate(a, index, value):
    if not a.flags.writeable:  # ufunc.at does not check
        raise ValueError("read-only")
    np.add.at(a, index, value + 0)


def run(steps, x):
    arrays = [x * 1]
    for step in steps:
        step(arrays)
    return arrays


def loss(steps, x):
    return sum(np.sum(np.sin(a + place)) for place, a in enumerate(run(steps, x)))


class ViewsAndWrites(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.steps = []
        self.arrays, self.tensors = [START * 1], [tape.tensor(START)]

    def take(self, step):
        try:
            step(self.arrays)
        except ValueError as error:
            assert "read-only" in str(error)
            with pytest.raises(ValueError, match="read-only"):
                step(self.tensors)
        else:
            step(self.tensors)
            self.steps.append(step)

    def pick(self, data):
        return data.draw(st.sampled_from([i for i, a in enumerate(self.arrays) if a.ndim and a.size]))

    def index(self, data, place):
        shape = self.arrays[place].shape
        masks = st.integers(0, 9).map(lambda seed: np.random.default_rng(seed).random(shape) < 0.5)
        basic = basic_indices(shape, allow_newaxis=True)
        return data.draw(basic | basic | integer_array_indices(shape, result_shape=st.just((3,))) | masks)

    @rule(data=st.data())
    def subscript(self, data):
        place = self.pick(data)
        index = self.index(data, place)
        self.take(lambda arrays: arrays.append(arrays[place][index]))

    @rule(data=st.data(), name=st.sampled_from(sorted(DERIVED)))
    def derive(self, data, name):
        place = self.pick(data)
        self.take(lambda arrays: arrays.append(DERIVED[name](arrays[place])))

    @rule(data=st.data(), write=st.sampled_from([assign, assign, add, scale, with_out, accumulate]))
    def write(self, data, write):
        place, source = self.pick(data), self.pick(data)
        index = self.index(data, place)
        shape = np.shape(self.arrays[place][index])
        if write is assign and self.arrays[source].shape == shape and np.ndim(self.arrays[place][index]) > 1:
            value = lambda arrays: arrays[source]  # which may overlap the target
        else:
            value = data.draw(
                st.sampled_from(
                    [
                        lambda arrays: np.resize(arrays[source], shape),
                        lambda arrays: arrays[source].mean(),
                        lambda _: 0.5,
                    ]
                )
            )
        self.take(lambda arrays: write(arrays[place], index, value(arrays)))

    @invariant()
    def values_are_numpys(self):
        for tensor, array in zip(self.tensors, self.arrays, strict=True):
            np.testing.assert_allclose(tensor.numpy(), array, rtol=1e-12, atol=1e-12, strict=True)

    def teardown(self):
        f = lambda x: loss(self.steps, x)
        (expected,) = directional(f, [START], [DIRECTION], step=1e-5)
        value, gradient = tape.value_and_grad(f)(START)
        assert value == pytest.approx(f(START))
        assert np.vdot(gradient, DIRECTION) == pytest.approx(expected, rel=1e-6, abs=1e-6)
        assert tape.jvp(f, (START,), (DIRECTION,))[1] == pytest.approx(expected, rel=1e-6, abs=1e-6)
        self.check_compiled(f)

    def check_compiled(self, f):
        pass


class CompiledViewsAndWrites(ViewsAndWrites):
    def check_compiled(self, f):
        compiled = tape.function(tape.value_and_grad(f))
        for shift in (0.0, 0.1, 0.2):
            value, gradient = compiled(tape.tensor(START + shift))
        assert value.item() == pytest.approx(f(START + shift))
        np.testing.assert_allclose(gradient, tape.grad(f)(START + shift), atol=1e-10)


TestEager, TestCompiled = ViewsAndWrites.TestCase, CompiledViewsAndWrites.TestCase
TestEager.settings = settings(max_examples=60, stateful_step_count=14, derandomize=True, deadline=None)
TestCompiled.settings = settings(TestEager.settings, max_examples=12)


@pytest.mark.parametrize("row", all_rows(), ids=lambda row: row.name)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_result_is_a_view_or_a_scalar_where_numpys_is(row):
    for sample in row.samples[:1] * (row.reference is None):
        arrays, tensors = [np.array(x) for x in sample], [tnp.array(x) for x in sample]
        for ours, theirs in zip(leaves(row.function(*tensors)), leaves(row.function(*arrays)), strict=True):
            if isinstance(theirs, np.generic):
                assert tnp.isscalar(ours)
            elif isinstance(ours, tape.Tensor) and isinstance(theirs, np.ndarray) and theirs.size:
                assert [np.shares_memory(ours, x) for x in tensors] == [
                    np.shares_memory(theirs, x) for x in arrays
                ]
                assert ours.flags.writeable or not theirs.flags.owndata or not theirs.flags.writeable


def swept(x):
    u = np.zeros_like(x, shape=(40, 64)) + x
    inner, flat = u[1:-1].T, u.reshape(-1)
    for i in range(1, 5):
        inner[i] = np.sin(inner[i - 1]) * flat[70 * i]
        column, run = inner[i + 1], flat[64 * i : 64 * i + 8]
        column *= 2
        run[::2] = inner[i, 3]
        inner[i].ravel()[:] = 0  # a copy, since the column is strided
    return np.sum(u**2)


def test_small_parts_of_a_large_view_between_writes():
    x, direction = np.linspace(0, 1, 64), np.sin(np.arange(64.0))
    step = tape.function(tape.value_and_grad(swept))
    for value, gradient in (tape.value_and_grad(swept)(x), step(x), step(x), step(x)):
        assert value == pytest.approx(swept(x))
        assert gradient @ direction == pytest.approx(directional(swept, [x], [direction])[0])


def test_out_keeps_its_layout():
    y = tnp.zeros((3, 2))
    np.negative(tnp.ones((2, 3)).T, out=y)
    y.reshape(-1)[1] = 5
    assert y[0].tolist() == [-1, 5]


def test_augmented_assignment_rebinds_a_scalar_and_writes_to_an_array():
    x = tnp.ones(3)
    element, row, boxed = x[0], x[:1], tnp.array(1.0)
    alias = boxed
    element += 1
    row += 2
    boxed += 3
    boxed += 1
    assert (x.tolist(), element, alias) == ([3, 1, 1], 2, 5)


@pytest.mark.parametrize(
    ("write", "error"),
    [
        (lambda x: assign(x, 5, 1.0), IndexError),
        (lambda x: assign(x, [0, 5], 1.0), IndexError),
        (lambda x: assign(x, np.s_[:2], [1.0, 2.0, 3.0]), ValueError),
        (lambda x: assign(x, np.array([True]), 1.0), IndexError),
        (lambda x: assign(x, 0.5, 1.0), IndexError),
        (lambda x: assign(x, 0, "a"), TypeError),
        (lambda x: assign(x.imag, 0, 1.0), ValueError),
        (lambda x: add(x, ..., 1j), TypeError),
        (lambda x: np.add(x, np.ones((2, 3)), out=x), ValueError),
        (lambda x: np.add.at(x, [0, 7], 1.0), IndexError),
        (lambda x: np.put(x, [0, 7], 1.0), IndexError),
    ],
)
def test_a_write_that_fails_changes_nothing(write, error):
    x = tnp.arange(3.0)
    view = x[1:]
    with pytest.raises(error) as caught:
        write(x)
    assert isinstance(caught.value, tape.TapeError)
    assert (x.tolist(), view.tolist()) == ([0, 1, 2], [1, 2])
