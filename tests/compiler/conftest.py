import warnings

import pytest

from tape.compiler import FallbackWarning


@pytest.fixture(autouse=True)
def fallbacks_are_errors():
    """A test that expects the plain Python to run must say so."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        yield
