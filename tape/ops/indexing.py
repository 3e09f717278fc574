"""Ops that read and write elements. ``index`` is a ``tape.graph.Index``; its arrays are the last inputs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tape.backends import eager_kernels, numpy_kernels
from tape.dispatch import Family, Op, with_in_place


def _update(op_type: str, in_place: Callable[..., Any], discards: bool) -> Op:
    pure = numpy_kernels.on_a_copy(in_place)
    return with_in_place(Op(op_type, pure, Family.MOVE, "x value *arrays", discards=discards), in_place)


getitem = Op("getitem", eager_kernels.getitem, Family.MOVE, "x *arrays", discards=True)
setitem = _update("setitem", numpy_kernels.setitem_in_place, discards=True)
add_at = _update("add_at", eager_kernels.add_at_in_place, discards=False)
nonzero = Op("nonzero", lambda x: np.flatnonzero(x), constant=True)  # positions in the flattened input
