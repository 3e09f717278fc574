"""The functions of NumPy that take no recorded tensor, and why. On other tensors they run as usual."""

from typing import Any

import numpy as np

_FILES = "a file or a buffer cannot hold a gradient"
_DATES = "dates have no derivative"
_STRINGS = "strings have no derivative"
_RECORDS = "tensors have no named fields"

BY_FUNCTION: dict[Any, str] = {
    **dict.fromkeys([np.save, np.savez, np.savez_compressed, np.savetxt, np.loadtxt, np.genfromtxt], _FILES),
    **dict.fromkeys([np.frombuffer, np.fromfile, np.fromstring], _FILES),
    **dict.fromkeys(
        [np.busday_count, np.busday_offset, np.is_busday, np.datetime_as_string, np.isnat], _DATES
    ),
}
BY_MODULE = {"numpy.lib.recfunctions": _RECORDS, "numpy.strings": _STRINGS, "numpy.char": _STRINGS}


def reason_to_refuse(function: Any) -> str | None:
    """Why ``function`` has no version in Tape, if that is on purpose."""
    if isinstance(function, np.ufunc) and not function.types:  # only NumPy's string loops go unlisted
        return _STRINGS
    return BY_FUNCTION.get(function) or BY_MODULE.get(getattr(function, "__module__", ""))
