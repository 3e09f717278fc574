from dataclasses import dataclass

import pytest

import tape
from tests.support import DEVICE


@dataclass
class Mode:
    """One way of running a step: eager or compiled, on one device."""

    compiled: bool
    device: str

    def wrap(self, f):
        return tape.function(f) if self.compiled else f

    def call(self, f, *args):
        """The result of a late call, since the first ones record."""
        f = self.wrap(f)
        return [f(*args) for _ in range(3 if self.compiled else 1)][-1]

    def tensor(self, x):
        return tape.tensor(x, device=self.device)


MODES = {
    "eager": Mode(False, "cpu"),
    "compiled": Mode(True, "cpu"),
    "jax": Mode(False, DEVICE),
    "jax-compiled": Mode(True, DEVICE),
}


@pytest.fixture(params=MODES)
def mode(request):
    if "jax" in request.param:
        pytest.importorskip("jax")
    return MODES[request.param]
