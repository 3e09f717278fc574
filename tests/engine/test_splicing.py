"""A composite function that recurs runs natively. A tape must not be able to tell."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tape
from tape import compositions
from tape.compiler import splicing
from tape.compiler.recurring import Signatures
from tape.scipy import special
from tests.op_table import all_rows, values
from tests.support import assert_same
from tests.test_ops import smooth_cases

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(compositions, "_LARGE", 1)
    monkeypatch.setattr(splicing, "_ELEMENTS", 1)
    monkeypatch.setattr(splicing, "_signatures", Signatures(splicing._Signature))


def spliced():
    return any(signature.spliced and signature.spliced.run for signature in splicing._signatures.values())


def reaches_a_composite(row):
    return row.name.startswith("nn.") or any(name in row.name for name in ("softmax", "logsumexp", "solve"))


@pytest.mark.parametrize("row", list(filter(reaches_a_composite, all_rows())), ids=lambda row: row.name)
def test_values_and_gradients_stay_the_same(row):
    for case in smooth_cases(row)[:1]:
        first, *_, last = ([*case(*case.args), *case.gradient(*case.args)] for _ in range(4))
        assert_same(last, [np.asarray(x) for x in first], rtol=1e-11)


def test_the_tape_has_the_same_entries_and_differentiates_its_own_gradient():
    w, x, results = tape.Variable(values(3, 4)), values(5, 4), []
    for _ in range(4):
        data = x.copy()
        with tape.GradientTape(persistent=True) as t:
            y = np.sum(special.softmax(tape.nn.linear(data, w), -1) ** 2)
            entries = [(op.op_type, op.unneeded_gradients) for op in t.operations]
            data[:] = 0
            slope = np.sum(t.gradient(y, w) ** 2)
        results.append((entries, [slope.numpy(), t.gradient(slope, w).numpy()]))
    assert spliced()
    assert results[-1][0] == results[0][0]
    assert_same(results[-1][1], results[0][1], rtol=1e-12)


def test_discarded_elements_stay_harmless():
    gradient = tape.grad(lambda x: np.sum(tape.nn.max_pool1d(np.sqrt(x), 2)[0]))
    for _ in range(4):
        assert_array_equal(
            gradient(np.array([[0.0, 1.0, 4.0, 0.0], [np.nan, 0, 0, 0]])), [[0, 0.5, 0.25, 0], [0] * 4]
        )
    assert spliced()


def test_an_error_is_raised_as_before():
    logits = tape.tensor(values(2, 3))
    for _ in range(4):
        tape.nn.cross_entropy(logits, np.array([0, 2]))
    assert spliced()
    with pytest.raises(IndexError, match="outside the range"):
        tape.nn.cross_entropy(logits, np.array([0, 3]))
