"""The gradient of a matrix times its own transpose takes one product."""

import numpy as np
import pytest

import tape
from tape.compiler.expansion import for_native_code
from tests.compiler.support import assert_same, warm

rng = np.random.default_rng(0)
GRAMS = {
    "rows": (lambda x, w: x @ x.mT * w, lambda x, w: (w + w.mT) @ x),
    "columns": (lambda x, w: x.mT @ x * w, lambda x, w: x @ (w + w.mT)),
    "after another use": (lambda x, w: x @ x.mT * w + x**2, lambda x, w: (w + w.mT) @ x + 2 * x),
    "before another use": (lambda x, w: x**2 + x @ x.mT * w, lambda x, w: (w + w.mT) @ x + 2 * x),
}


@pytest.mark.parametrize("shape", [(5, 5), (3, 7, 7), (401, 401)])
@pytest.mark.parametrize("name", GRAMS)
def test_one_product_gives_the_gradient(name, shape, monkeypatch):
    (f, expected), graphs, (x, w) = GRAMS[name], [], rng.normal(size=(2, *shape))
    spy = lambda graph: graphs.append(for_native_code(graph)) or graphs[-1]
    monkeypatch.setattr("tape.compiler.program.for_native_code", spy)
    step = tape.function(tape.value_and_grad(lambda x, w: np.sum(f(x, w))))
    assert_same(warm(step, x, w), (np.sum(f(x, w)), expected(x, w)), rtol=1e-9)
    assert [node.op_type for node in graphs[-1].nodes].count("matmul") == 2


def test_other_sums_of_products_keep_their_value():
    def f(a, b):
        shared = a @ b
        return a @ b.T + b @ a.T, a @ a + a.T @ b, shared + a.T @ b, shared, a[0] + b.T @ a + b @ a

    a, b = rng.normal(size=(2, 6, 6))
    assert_same(warm(tape.function(f), a, b), f(a, b), rtol=1e-12)
