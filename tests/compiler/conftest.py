import warnings

import pytest

from tape.compiler import FallbackWarning
from tape.compiler.postponing import Postponer


@pytest.fixture(autouse=True)
def fallbacks_are_errors():
    """A test that expects the plain Python to run must say so."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        yield


@pytest.fixture(params=["numpy", "native"])
def postponing(request, monkeypatch):
    """Recordings postpone every op that they can, and each of the two ways of catching up gets a turn."""
    monkeypatch.setattr(Postponer, "is_worth_compiling", lambda *_: request.param == "native")
    monkeypatch.setattr("tape.compiler.postponing.LARGE", 1)
