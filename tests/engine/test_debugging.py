from xml.etree import ElementTree

import numpy as np
import pytest

import tape

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_a_forward_nan_is_traced_to_its_op_and_line():
    def f(x):
        discarded = np.sqrt(x - 5)
        shifted = np.log(x - 1.5)
        return np.sum(np.where(x > 5, discarded, shifted) * 2)

    message = r"NaN first appeared in log \(input shapes \(2,\)\).*np.log\(x - 1.5\).*index \(1,\)"
    with pytest.raises(FloatingPointError, match=message), tape.detect_anomaly():
        tape.grad(f)(np.array([2.0, 1.0]))


@pytest.mark.parametrize("transform", [tape.grad, lambda f: tape.function(tape.grad(f)), tape.jacobian])
def test_a_backward_infinity_shows_the_forward_line(transform):
    def f(x):
        root = np.sqrt(x)
        return np.sum(root * 2)

    with pytest.raises(tape.TapeError, match=r"backward pass of sqrt.*root = np.sqrt"), tape.detect_anomaly():
        transform(f)(np.array([0.0, 1.0]))


def test_tangents_batches_and_leftovers_are_checked():
    for run in [
        lambda: tape.jvp(np.sqrt, (0.0,), (1.0,)),
        lambda: tape.vmap(tape.grad(np.sqrt))(np.zeros(2)),
        lambda: np.log(tape.tensor(-1.0)),
    ]:
        with pytest.raises(FloatingPointError), tape.detect_anomaly():
            _ = run()


def test_discarded_values_are_no_anomaly():
    with tape.detect_anomaly():
        gradient = tape.grad(lambda x: np.sum(np.where(x > 0, x * np.log(x), 0)))(np.array([0.0, 1.0]))
    assert (type(gradient), gradient.tolist()) == (np.ndarray, [0, 1])


def recorded(name):
    w = tape.Variable(np.ones((2, 2)), name=name)
    with tape.GradientTape() as t:
        np.linalg.slogdet(np.eye(2) + w)[1] * w
    return t


def test_dot_marks_unneeded_edges_and_keeps_names_as_text():
    dot = recorded('w"]; evil [label="\\N').to_dot()
    assert dot.count("style=dashed") == 1
    assert dot.count("->") == 5
    assert r'label="w\"]; evil [label=\"\\N\nfloat64[2, 2]"' in dot


def test_a_tape_shows_itself_as_html():
    page = ElementTree.fromstring(recorded("<script>&")._repr_html_())
    assert {"<script>&", "add", "slogdet", "multiply"} <= set(page.itertext())
