"""Checks that generated code runs on objects whose contents the Python may have read."""

import builtins
import datetime
import io
import logging
import mmap
import os
import pickle
import random
import re
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from operator import is_
from typing import Any

import numpy as np
import optree
from numpy._core.umath import _extobj_contextvar

from tape.compiler.source import same_atom

IMMUTABLE = (optree.PyTreeSpec, re.Pattern, np.finfo, np.iinfo, np.errstate)
GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)

_CLOCKS = [
    getattr(time, name + unit)
    for name in ("time", "monotonic", "perf_counter", "process_time", "thread_time")
    for unit in ("", "_ns")
]
_OUTSIDE = [
    time.localtime, time.gmtime, time.strftime, os.urandom, os.getpid, os.getenv, os.listdir, os.stat,
    os.path.exists, uuid.uuid1, uuid.uuid4, builtins.open, builtins.input, builtins.globals, np.load,
    np.loadtxt, np.fromfile,
]  # fmt: skip
_VOLATILE = {id(function) for function in (*_CLOCKS, *_OUTSIDE)}


error_state = _extobj_contextvar.get
"""Gives an object that ``np.errstate`` and ``np.seterr`` replace, in a fiftieth of ``np.geterr``'s time."""


def floating_point_errors_raise() -> bool:
    return not {"raise", "call"}.isdisjoint(np.geterr().values())


def is_volatile(x: Any) -> bool:
    """Whether ``x`` is a function that can answer differently with no change that a guard could see."""
    owner = getattr(x, "__self__", None) if type(x) is type(len) else None
    return id(x) in _VOLATILE or (
        owner in (datetime.datetime, datetime.date) if type(owner) is type else False
    )


def is_output(x: Any) -> bool:
    """Whether ``x`` is a stream or a logger. A compiled call skips what is written to those."""
    if isinstance(x, io.IOBase):
        return not x.closed and x.writable()
    return isinstance(x, logging.Logger | logging.LoggerAdapter) or x is sys.stdout or x is sys.stderr


def is_frozen(array: Any) -> bool:
    """Whether ``array`` and what it is a view of are read-only. Such an array is taken at its word."""
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        array = array.base
    return array is None or (isinstance(array, bytes | mmap.mmap) and memoryview(array).readonly)


def array_check(array: Any) -> Callable[[Any], bool]:
    """A test of whether an ndarray has the bits that ``array`` has now."""
    shape, dtype, content = array.shape, array.dtype, array.tobytes("A")
    is_fortran = array.flags.fnc

    def same(other: Any) -> bool:
        flags = other.flags
        if other.shape != shape or other.dtype != dtype or flags.fnc != is_fortran:
            return False
        if len(content) < 4096 or not flags.forc or dtype.kind in "mM":
            return bool(other.tobytes("A") == content)
        return bool(content.startswith(other.T if is_fortran else other))  # memcmp, with no copy

    return same


def same_atoms(items: Any, known: Sequence[Any]) -> bool:
    """Whether ``items`` yields the atoms ``known``."""
    return len(items) == len(known) and (all(map(is_, items, known)) or all(map(same_atom, items, known)))


def pickled(x: Any) -> bytes | None:
    """All that a library's object holds, or ``None`` if it cannot say."""
    try:
        return pickle.dumps(x, protocol=5)
    except Exception:
        return None
