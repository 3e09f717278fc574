"""Ops that find positions by comparing elements. Sorting itself is a gather at those positions."""

from typing import Any

import numpy as np

from tape.dispatch import Op


def _argsort(x: Any, axis: int, stable: bool) -> Any:
    return x.argsort(axis, stable=stable)


argsort = Op("argsort", _argsort, constant=True)
argpartition = Op("argpartition", lambda x, kth, axis: x.argpartition(kth, axis), constant=True)
searchsorted = Op("searchsorted", lambda a, v, side: np.searchsorted(a, v, side), inputs="a v", constant=True)
