"""Every row of the op table on JAX, against NumPy.

Compiling dominates, so a row's values and gradients are traced into one XLA program, at one sample. To run
every sample op by op as well, which takes many minutes, set TAPE_TEST_EVERY_SAMPLE=1.
"""

import os

import jax
import numpy as np
import pytest
import scipy.special

import tape
from tape import dispatch, registry
from tape.errors import UnsupportedError
from tests.op_table import all_rows
from tests.support import assert_same, leaves
from tests.test_ops import Smooth, reference

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ROWS = list(all_rows())


def value_and_gradient(row):
    """A function of the first sample that gives the row's results and gradients, and what it should give."""
    sample = (row.samples or row.edges)[0]
    case = Smooth(row, sample)
    is_smooth = row.samples and case.args and case.kept
    gradient = lambda *xs: case.gradient(*(xs[place] for place in case.places)) if is_smooth else []
    both = lambda function, xs: [gradient(*xs), leaves(function(*map(np.copy, xs)))]
    return (lambda *xs: both(row.function, xs)), sample, both(reference(row), sample)


def check(actual, expected):
    assert_same(actual[0], expected[0], rtol=1e-9 if all(g.dtype.char in "dD" for g in expected[0]) else None)
    assert_same(actual[1], expected[1])


def check_op_by_op(f, sample, expected, device):
    with tape.device(device):
        check(f(*map(tape.tensor, sample)), expected)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_values_and_gradients_are_numpys(row, device):
    f, sample, expected = value_and_gradient(row)
    hardware = tape.tensor(0, device=device)._data.buffer.device
    try:
        with jax.enable_x64(True):
            actual = jax.jit(tape.to_jax(f))(*jax.device_put(sample, hardware))
    except UnsupportedError:  # a shape or a branch depends on the data
        check_op_by_op(f, sample, expected, device)
    else:
        check(actual, expected)
    if os.environ.get("TAPE_TEST_EVERY_SAMPLE"):
        check_op_by_op(f, sample, expected, device)
        for inputs in [*row.samples, *row.edges]:
            actual = row.function(*(tape.tensor(x, device=device) for x in inputs))
            assert_same(actual, reference(row)(*map(np.copy, inputs)))


def test_only_the_documented_ops_lack_a_kernel(device):
    from tape.backends.jax_backend.lowering import KERNELS

    tape.tensor(0, device=device)
    registry.load_everything()
    elementwise = {name for name, op in dispatch.OPS.items() if op.family is dispatch.Family.ELEMENTWISE}
    special = {name for name in [*elementwise, *dir(scipy.special)] if not hasattr(np, name)}
    # Two layers of tape.nn are single ops only to a derivative.
    lacking = {name for name in dispatch.OPS.keys() - KERNELS.keys() - special if not name.startswith("nn.")}
    assert lacking == {"nonzero", "logm", "sqrtm", "solve_sylvester", "dst"}
