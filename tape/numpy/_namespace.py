"""What ``tape.numpy`` has in place of NumPy's own names."""

import importlib
from typing import Any

import numpy as np

from tape import ops
from tape.numpy import _applying, _creation, _lookalikes
from tape.numpy._protocols import FUNCTIONS, drop_in
from tape.numpy._ufuncs import Ufunc

# Importing a topic fills the table of functions. The methods of tensors are then made from the table.
for _module in (
    "bits", "calculus", "einsum", "elementwise", "joining", "metadata", "nan", "padding", "polynomials",
    "quantiles", "scimath", "selection", "sorting", "statistics", "methods", "attributes",
):  # fmt: skip
    importlib.import_module(f"{__package__}._{_module}")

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
        make: Any = (
            Ufunc if isinstance(member, np.ufunc) else _creation.creating if member in _CREATING else drop_in
        )
        found[name] = made.setdefault(member, make(member))
    return found | {
        "__array_namespace_info__": _lookalikes.NamespaceInfo,
        "apply_along_axis": _applying.apply_along_axis,
        "asarray_chkfinite": _lookalikes.asarray_chkfinite,
        "c_": _lookalikes.Concatenator(np.c_),
        "from_dlpack": _lookalikes.from_dlpack,
        "fromiter": _creation.fromiter,
        "isscalar": _lookalikes.isscalar,
        "ndarray": _lookalikes.ndarray,
        "r_": _lookalikes.Concatenator(np.r_),
        "vectorize": _applying.vectorize,
    }
