from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import tape
from tape import nn

Pair = namedtuple("Pair", "left right")


@dataclass
class Scale(nn.Module):
    start: float
    device: str = "cpu"

    def __post_init__(self):
        self.weight = tape.Variable(self.start, device=self.device)

    def forward(self, x):
        return self.weight * x


class Model(nn.Module):
    def __init__(self):
        self.layers = [Scale(2.0), {"inner": Pair(Scale(3.0), None)}]
        self.tied = self.layers[0].weight
        self.calls = tape.Variable(0)
        self.first = self.layers[0].forward
        self.layers[0].parent = self

    def forward(self, x):
        return self.tied * self.layers[1]["inner"].left(self.first(x))


def test_variables_are_found_once_through_nests_ties_and_cycles():
    model = Model()
    assert list(model.named_variables()) == ["layers.0.weight", "layers.1.inner.left.weight", "calls"]
    assert [v.item() for v in model.variables] == [2, 3, 0]
    assert [v.item() for v in model.trainable_variables] == [2, 3]


def test_call_with_reaches_tied_variables_and_stored_methods():
    model = Model()
    value, gradient = tape.value_and_grad(lambda p: model.call_with(p, x=1.0))([5.0, 7.0])
    assert (value, gradient) == (175, [70, 25])
    assert model.call_with({"layers.0.weight": 1.0}, 1.0).item() == 3
    assert model.call_with(model.trainable_variables, 1.0).item() == model(1.0).item() == 12


def test_meta_learning_differentiates_through_an_update(mode):
    model = Scale(3.0, mode.device)

    def meta_gradient(x):
        with tape.GradientTape() as outer:
            with tape.GradientTape() as inner:
                loss = model(x) ** 2
            adapted = [model.weight - 0.1 * inner.gradient(loss, model.weight)]
            after = model.call_with(adapted, x) ** 2
        return outer.gradient(after, model.weight)

    # One step turns w into 0.2 w, so the loss after it is (0.4 w) ** 2.
    assert mode.call(meta_gradient, mode.tensor(2.0)).item() == pytest.approx(2 * 0.16 * 3)


def test_a_variable_reached_through_a_closure_is_refused():
    model = Model()
    model.first = lambda x: model.tied * x
    with pytest.raises(tape.TapeError, match=r"replaced 'layers\.0\.weight'.*closure"):
        model.call_with([1.0, 1.0], 1.0)
    assert model(1.0).item() == 12


@pytest.mark.parametrize(
    ("parameters", "message"),
    [([1.0], "a value for each"), ({"weigth": 1.0}, "no variable 'weigth'"), ([np.ones(2), 1.0], "shape")],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(tape.TapeError, match=message):
        Model().call_with(parameters, 1.0)


def test_a_set_of_variables_is_refused():
    model = Model()
    model.extra = {tape.Variable(1.0)}
    with pytest.raises(tape.TapeError, match="'extra' is a set"):
        model.named_variables()
