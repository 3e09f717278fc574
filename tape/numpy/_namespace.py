"""What ``tape.numpy`` has in place of NumPy's own names."""

from typing import Any

import numpy as np

from tape import ops
from tape.numpy import (  # noqa: F401 - they fill the table
    _einsum,
    _elementwise,
    _joining,
    _metadata,
    _padding,
    _selection,
    _sorting,
)
from tape.numpy._creation import creating
from tape.numpy._protocols import FUNCTIONS, drop_in
from tape.numpy._ufuncs import Ufunc

from tape.numpy import _methods  # isort: skip  # noqa: F401 - it needs the table filled

_CREATING = {
    np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.copy, np.zeros, np.ones,
    np.empty, np.full, np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.eye, np.identity, np.tri,
    np.arange, np.linspace, np.logspace, np.geomspace,
}  # fmt: skip


def members() -> dict[str, Any]:
    """Tape's version of each name that needs one."""
    found: dict[str, Any] = {}
    made: dict[Any, Any] = {}  # aliases, such as abs and absolute, stay one object
    for name, member in vars(np).items():
        if name.startswith("_") or not callable(member) or not (member in FUNCTIONS or member in ops.UFUNCS):
            continue
        make: Any = Ufunc if isinstance(member, np.ufunc) else creating if member in _CREATING else drop_in
        found[name] = made.setdefault(member, make(member))
    return found
