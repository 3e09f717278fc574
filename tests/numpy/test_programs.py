"""Whole programs, ported by changing their imports."""

import inspect

import numpy as np
import pytest

import tape
from tape.compiler import FallbackWarning
from tests.numpy import programs
from tests.op_table import positive, values
from tests.support import directional

pytestmark = pytest.mark.filterwarnings(f"error::{FallbackWarning.__module__}.FallbackWarning")

PORTED = {}
exec(
    inspect.getsource(programs)
    .replace("import numpy", "import tape.numpy")
    .replace("from scipy", "from tape.scipy"),
    PORTED,
)

READINGS = values(8, 2).cumsum(0)
READINGS[2], READINGS[4, 0], READINGS[5, 1] = np.nan, np.nan, np.nan
INPUTS = {
    "kalman_likelihood": (np.array([0.9, 0.5, 0.2, 0.7]), READINGS),
    "censored_regression": (np.array([0.3, 30, -0.5, -0.2]), values(20, 2), np.maximum(values(20), 0), 0.0),
    "hmm_likelihood": (np.array([1, 0.5, -1, 0, 1.5]), np.sort(values(9))),
    "heat_misfit": (positive(4, 4), values(6, 6)),
    "phase_misfit": (values(5, 5), positive(8, 8)),
}


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("mode", ["eager", "compiled", "forward", "vmap"])
def test_the_port_has_the_value_and_gradient_of_the_original(name, mode):
    (theta, *data), ported = INPUTS[name], PORTED[name]
    original = lambda theta: getattr(programs, name)(theta, *data)
    direction = values(*theta.shape, seed=7)
    step = tape.value_and_grad(lambda theta: ported(theta, *data))
    if mode == "forward":
        value, slope = tape.jvp(lambda theta: ported(theta, *data), (theta,), (direction,))
    else:
        if mode == "compiled":
            step = tape.function(step)
            step(theta * 1.01), step(theta * 1.02)
        value, gradient = (
            step(theta)
            if mode != "vmap"
            else [x[1] for x in tape.vmap(step)(np.stack([theta * 1.01, theta]))]
        )
        slope = np.vdot(gradient, direction)
    assert value == pytest.approx(original(theta), rel=1e-10)
    assert slope == pytest.approx(directional(original, [theta], [direction])[0], rel=1e-7)
