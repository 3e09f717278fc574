"""The generic checks that every row of the op table goes through."""

import itertools

import numpy as np
import pytest

import tape
from tape.context import Recorder, local
from tape.dispatch import OPS
from tape.recording import batching_rules
from tests.op_table import all_rows
from tests.support import assert_same, directional, inner, is_inexact, leaves, random_like

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
every_row = pytest.mark.parametrize("row", all_rows(), ids=lambda row: row.name)


def reference(row):
    return row.reference or row.function


def tensors(arrays):
    return [tape.tensor(x) for x in arrays]


class Smooth:
    """A sample of a row, as a function from its inexact inputs to a list of its inexact outputs."""

    def __init__(self, row, sample):
        self.row, self.sample = row, sample
        self.places = [i for i, x in enumerate(sample) if is_inexact(x)]
        self.args = [sample[i] for i in self.places]
        outputs = leaves(reference(row)(*(np.copy(x) for x in sample)))
        self.kept = [i for i, y in enumerate(outputs) if is_inexact(y)]
        rng = np.random.default_rng(0)
        self.weights = [random_like(outputs[i], rng) for i in self.kept]
        self.directions = [random_like(x, rng) for x in self.args]

    def call(self, function, convert, args):
        given = dict(zip(self.places, args))
        outputs = leaves(function(*(convert(given.get(i, x)) for i, x in enumerate(self.sample))))
        return [outputs[i] for i in self.kept]

    def plain(self, *args):
        return self.call(reference(self.row), np.copy, args)

    def __call__(self, *args):
        return self.call(self.row.function, tape.tensor, args)

    def loss(self, *args):
        return sum(np.sum(np.real(np.conj(w) * y)) for w, y in zip(self.weights, self(*args)))

    def gradient(self, *args):
        return list(tape.grad(self.loss, tuple(range(len(args))))(*args))


def smooth_cases(row):
    cases = [Smooth(row, sample) for sample in row.samples]
    return [case for case in cases if case.args and case.kept]


@every_row
def test_values_and_dtypes_are_numpys(row):
    for sample in [*row.samples, *row.edges]:
        inputs = tensors(sample)
        assert_same(row.function(*inputs), reference(row)(*(np.copy(x) for x in sample)))
        assert_same(inputs, list(sample), rtol=1e-300)


@every_row
def test_reverse_mode_matches_numerical_derivatives(row):
    for case in smooth_cases(row):
        gradient = case.gradient(*case.args)
        assert [(g.shape, g.dtype) for g in gradient] == [(x.shape, x.dtype) for x in case.args]
        expected = inner(case.weights, directional(case.plain, case.args, case.directions))
        assert inner(gradient, case.directions) == pytest.approx(
            expected, rel=row.tolerance, abs=row.tolerance
        )


@every_row
def test_second_order_matches_numerical_derivatives(row):
    for case in smooth_cases(row):

        def slope(*args, case=case):
            return sum(np.sum(np.real(np.conj(d) * g)) for d, g in zip(case.directions, case.gradient(*args)))

        product = tape.grad(slope, tuple(range(len(case.args))))(*case.args)
        for actual, expected in zip(product, directional(case.gradient, case.args, case.directions)):
            np.testing.assert_allclose(actual, expected, rtol=10 * row.tolerance, atol=10 * row.tolerance)


@every_row
def test_every_subset_of_unneeded_inputs(row):
    for case in smooth_cases(row):
        full = case.gradient(*case.args)
        for size in range(1, len(case.args)):
            for subset in itertools.combinations(range(len(case.args)), size):
                assert_same(tape.grad(case.loss, subset)(*case.args), [full[i] for i in subset])


@every_row
def test_forward_mode_matches_numerical_derivatives(row):
    for case in smooth_cases(row):
        _, tangents = tape.jvp(case, case.args, case.directions)
        for actual, expected in zip(
            tangents, directional(case.plain, case.args, case.directions), strict=True
        ):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(actual, expected, rtol=row.tolerance, atol=row.tolerance)


@every_row
def test_the_modes_nest_in_either_order(row):
    for case in smooth_cases(row)[:1]:
        argnums = tuple(range(len(case.args)))
        _, expected = tape.jvp(case.gradient, case.args, case.directions)
        slope = tape.grad(lambda *args, c=case: tape.jvp(c.loss, args, c.directions)[1], argnums)
        assert_same(slope(*case.args), expected, rtol=row.tolerance)
        for actual, numerical in zip(expected, directional(case.gradient, case.args, case.directions)):
            np.testing.assert_allclose(actual, numerical, rtol=10 * row.tolerance, atol=10 * row.tolerance)


def nudged(x):
    """A second example near ``x``, so that it stays in the function's domain."""
    return np.asarray(x * 1.01) if is_inexact(x) else x


@every_row
def test_vmap_matches_a_loop(row, monkeypatch):
    monkeypatch.setattr(batching_rules, "loop", lambda op, *_: pytest.fail(f"{op} has no batching rule"))
    for sample in () if row.dynamic else row.samples:
        places = range(len(sample))
        for mapped in {tuple(places), *((place,) for place in places)}:
            second = [nudged(x) if place in mapped else x for place, x in enumerate(sample)]
            batches = [np.stack([x, second[p]]) if p in mapped else x for p, x in enumerate(sample)]
            in_axes = tuple(0 if place in mapped else None for place in places)
            results = [leaves(reference(row)(*map(np.copy, example))) for example in (sample, second)]
            actual = tape.vmap(lambda *args: leaves(row.function(*args)), in_axes)(*tensors(batches))
            assert_same(actual, [np.stack(pair) for pair in zip(*results)])


@every_row
def test_vmap_and_gradients_nest_in_either_order(row):
    for case in () if row.dynamic else smooth_cases(row)[:1]:
        batches = [np.stack([x, nudged(x)]) for x in case.args]
        expected = [
            np.stack(pair) for pair in zip(case.gradient(*case.args), case.gradient(*map(nudged, case.args)))
        ]
        assert_same(tape.vmap(case.gradient)(*batches), expected, rtol=row.tolerance)
        total = tape.grad(lambda *args, c=case: np.sum(tape.vmap(c.loss)(*args)), tuple(range(len(batches))))
        assert_same(total(*batches), expected, rtol=row.tolerance)


@every_row
@pytest.mark.filterwarnings("error::tape.FallbackWarning")
def test_compiled_values_and_gradients_match_eager(row):
    for case in smooth_cases(row)[:1]:

        def both(*args, case=case):
            return [*case(*args), *case.gradient(*args)]

        compiled = tape.function(both)
        for args in [case.args] * 3 + [[nudged(x) for x in case.args]] * (not row.dynamic):
            assert_same(
                compiled(*tensors(args)), [np.asarray(y) for y in both(*tensors(args))], row.tolerance
            )
        assert compiled.compile_count == 1


def test_every_op_is_reached_by_a_row():
    class Listener(Recorder):
        def record(self, op, inputs, attrs, output):
            reached.add(op.op_type)

    class Derivative(Listener):  # which sees a compound op in place of its parts
        differentiates = True

    reached, context = set(), local.context
    with context.only((Listener(), Derivative())):
        for row in all_rows():
            for sample in [*row.samples, *row.edges]:
                row.function(*tensors(sample))
            for case in smooth_cases(row):
                tape.jvp(case.gradient, case.args, case.directions)
    assert set(OPS) - reached <= {"to_device", "scan"}  # which have tests of their own
