"""pandas operands work as their values, unless pandas would have aligned them."""

import numpy as np
import pytest

import tape
import tape.numpy as tnp

pd = pytest.importorskip("pandas")
FRAME = pd.DataFrame({"x": [1.0, 2.0, 4.0], "y": [3.0, 5.0, 6.0]}, index=list("abc"))

MODELS = {
    "line": lambda a, b, x, y: a + b * x - y,
    "reflected": lambda a, b, x, y: y - (x * b + a),
    "ufuncs": lambda a, b, x, y: np.subtract(np.add(a, np.exp(np.multiply(x, b))), y),
    "namespace": lambda a, b, x, y: tnp.hypot(tnp.maximum(a, tnp.tanh(b * x)), y),
    "two branches": lambda a, b, x, y: (a * x) ** 2 / -(b + y),
    "product": lambda a, b, x, y: (a * x) @ y + b,
    "design matrix": lambda a, b, x, y: (
        tnp.matmul(x.to_frame(), tnp.array([a * b])) - y if hasattr(x, "index") else x * a * b - y
    ),
}


def gradient(model, x, y):
    parameters = tape.Variable(0.5), tape.Variable(0.25)
    with tape.GradientTape() as t:
        loss = np.sum(model(*parameters, x, y) ** 2)
    return [g.item() for g in t.gradient(loss, parameters)]


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_equal_labels_work_as_values(model):
    assert gradient(model, FRAME.x, FRAME.y) == pytest.approx(gradient(model, *FRAME.to_numpy().T))


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("y", [FRAME.y[::-1], FRAME.y.reset_index(drop=True)], ids=["reordered", "renamed"])
def test_different_labels_raise(model, y):
    with pytest.raises(tape.TapeError, match=r"test_pandas.py.*different labels"):
        gradient(model, FRAME.x, y)


def test_a_series_lines_up_with_the_columns_of_a_frame():
    f = lambda w, centre: np.sum(w * FRAME - centre)
    assert tape.grad(f)(1.0, FRAME.mean()) == 21
    with pytest.raises(ValueError, match="different labels"):
        tape.grad(f)(1.0, FRAME.mean()[::-1])


def test_functions_and_indices_take_values():
    f = lambda w: np.sum(np.where(FRAME.x > 1, w, 0) + w[FRAME.x.astype(int) % 3]) + np.dot(FRAME.y, w)
    np.testing.assert_allclose(tape.grad(f)(np.ones(3)), [3, 8, 8])


def test_without_a_tensor_pandas_gets_its_own_result():
    pd.testing.assert_series_equal(tnp.add(FRAME.x, FRAME.y[::-1]), FRAME.x + FRAME.y)


def test_a_tensor_can_fill_a_frame():
    frame = pd.DataFrame({"x": tnp.arange(2.0)})
    frame["y"] = tnp.ones(2)
    assert frame.to_dict("list") == {"x": [0, 1], "y": [1, 1]}
    assert list(frame.dtypes) == [float, float]
    assert pd.Series(tnp.ones(2)).dtype == float
