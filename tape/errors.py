"""Exceptions. Each is a ``TapeError`` and also the built-in type that Python code expects."""

import linecache
import os
import sys
from typing import NamedTuple

import numpy as np


class TapeError(Exception):
    """The base of every error that Tape raises."""


class TapeValueError(TapeError, ValueError):
    """An argument has the right type, but a wrong value or shape."""


class TapeTypeError(TapeError, TypeError):
    """An argument has the wrong type or dtype."""


class TapeIndexError(TapeError, IndexError):
    """An index is out of range or malformed."""


class TapeAxisError(TapeError, np.exceptions.AxisError):
    """An axis is out of range."""


class TapeLinAlgError(TapeError, np.linalg.LinAlgError):
    """A matrix is singular, not positive definite, or of the wrong shape."""


class TapeOverflowError(TapeError, OverflowError):
    """A Python integer does not fit the dtype that it meets."""


class TapeRuntimeError(TapeError, RuntimeError):
    """A call is not valid in the current state."""


class LeakError(TapeTypeError):
    """A conversion would have cut a recorded value off from its gradient."""


class NotNumericError(TapeTypeError):
    """An operand is not a plain array of numbers."""


class UnsupportedError(TapeTypeError, NotImplementedError):
    """A NumPy function or argument has no meaning for a recorded tensor."""


class NoGradientError(TapeError, LookupError, NotImplementedError):
    """A result needs the gradient of an op that has no rule."""


class AnomalyError(TapeError, FloatingPointError):
    """``detect_anomaly`` saw a NaN or an infinity reach a result."""


class GradientCheckError(TapeError, AssertionError):
    """``check_grads`` found a derivative that differs from the numerical one."""


_TWINS: dict[type[BaseException], type[TapeError]] = {
    ValueError: TapeValueError,
    TypeError: TapeTypeError,
    IndexError: TapeIndexError,
    OverflowError: TapeOverflowError,
    np.exceptions.AxisError: TapeAxisError,
    np.linalg.LinAlgError: TapeLinAlgError,
}


def translate(error: Exception, context: str) -> Exception:
    """Restate one of NumPy's errors as a ``TapeError``. Anyone else's error is returned as it is."""
    kind = type(error)
    if kind.__module__.startswith("numpy") and isinstance(error, TypeError):
        kind = TypeError
    return _TWINS[kind](f"{context}: {str(error).strip()}") if kind in _TWINS else error


class Line(NamedTuple):
    """A place in the user's program."""

    filename: str
    lineno: int

    def __str__(self) -> str:
        source = linecache.getline(self.filename, self.lineno).strip()
        return f"{self.filename}:{self.lineno}" + (f" (`{source}`)" if source else "")


_PACKAGE = os.path.dirname(__file__) + os.sep
_LIBRARIES = ("numpy", "scipy", "pandas", "contextlib", "optree")


def user_line() -> Line:
    """The innermost line on the stack outside Tape and the array libraries."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_PACKAGE)
        or frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES
    ):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)
