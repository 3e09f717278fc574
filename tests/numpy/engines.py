"""The ways in which one derivative can be computed."""

import warnings

import numpy as np
import pytest

import tape
from tape.compiler import FallbackWarning
from tests.support import DEVICE


def reverse(f, x):
    return tape.jacobian(f)(x) if np.ndim(f(tape.tensor(x))) else tape.grad(f)(x)


def forward(f, x):
    """One tangent at a time, with no other element in it at all, put together as ``reverse`` does."""
    x = tape.tensor(x)
    columns = []
    for place in np.ndindex(x.shape):
        chosen = np.zeros(x.shape, bool)
        chosen[place] = True
        along = lambda element, chosen=chosen: f(np.where(chosen, element, x))
        steps = [1, 1j] if x.dtype.kind == "c" else [1]
        columns.append(sum(tape.jvp(along, (x[place],), (x.dtype.type(s),))[1] * s for s in steps))
    return np.stack(columns, -1).reshape(columns[0].shape + x.shape)


def repeated(f, x):
    """A backward pass that recurs is replayed as generated code."""
    return [reverse(f, x) for _ in range(5)][-1]


def compiled(f, x):
    function = tape.function(lambda x: reverse(f, x))
    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        return [function(tape.tensor(x)) for _ in range(3)][-1]


def on_jax(engine):
    def run(f, x):
        pytest.importorskip("jax")
        with tape.device(DEVICE):
            return engine(f, tape.tensor(x))

    return run


ENGINES = {
    "reverse": reverse, "forward": forward, "repeated": repeated, "compiled": compiled,
    "jax": on_jax(reverse), "jax compiled": on_jax(compiled),
}  # fmt: skip
every_engine = pytest.mark.parametrize("engine", ENGINES.values(), ids=ENGINES)
