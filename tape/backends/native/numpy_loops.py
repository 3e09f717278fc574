"""NumPy's inner loops, by pointer. This is the only module that uses that unstable interface."""

import ctypes
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

_CALL_INFO = b"numpy_1.24_ufunc_call_info"
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _CallInfo(ctypes.Structure):
    _fields_ = (
        ("loop", ctypes.c_void_p),
        ("context", ctypes.c_void_p),
        ("auxdata", ctypes.c_void_p),
        ("requires_pyapi", ctypes.c_bool),
    )


@dataclass(frozen=True, eq=False)
class InnerLoop:
    """``function(context, pointers, lengths, strides, auxdata)``, which gives a negative int on failure."""

    function: int
    context: int
    auxdata: int
    dtypes: tuple[np.dtype[Any], ...]
    capsule: object  # Owns the context and the data.


@cache
def find_loop(ufunc: Any, dtypes: tuple[np.dtype[Any], ...]) -> InnerLoop | None:
    """The loop for exactly these dtypes, if it can run without the interpreter."""
    try:
        resolved, capsule = ufunc._resolve_dtypes_and_context(dtypes)
        ufunc._get_strided_loop(capsule)
        info = _CallInfo.from_address(_capsule_pointer(capsule, _CALL_INFO))
    except AttributeError, TypeError, ValueError:
        return None
    if info.requires_pyapi or resolved != dtypes:
        return None
    return InnerLoop(info.loop, info.context or 0, info.auxdata or 0, dtypes, capsule)


def array_function(number: int) -> int:
    """The address of a function in the table of NumPy's C API, whose numbers are fixed for NumPy 2."""
    table = _capsule_pointer(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    return ctypes.c_size_t.from_address(table + number * ctypes.sizeof(ctypes.c_size_t)).value
