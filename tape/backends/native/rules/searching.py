"""``searchsorted``, as a bisection of fixed depth that all the lanes make together."""

import numpy as np

from tape.backends.native.lowering import Lowering, Unsupported
from tape.backends.native.rules.host import fail_if_any
from tape.backends.native.steps import INDEX, Expr, apply, cast, compare, literal, load
from tape.backends.native.views import constant_view
from tape.graph import Node


def searchsorted(lowering: Lowering, node: Node) -> None:
    """A call whose array is out of order, or holds NaN, is left to NumPy."""
    (a, v), (result,) = node.inputs, node.outputs
    dtype, shape = np.result_type(a.dtype, v.dtype), result.shape
    if len(a.shape) != 1 or a.shape[0] < 2 or node.attrs["side"] not in ("left", "right"):
        raise Unsupported
    count = a.shape[0]
    table = lowering.store(cast(lowering.read(a, a.shape), dtype), a.shape)
    is_ordered = compare("less_equal", *(load(table.narrow(0, start, count - 1)) for start in (0, 1)))
    fail_if_any(lowering, compare("logical_not", is_ordered), (count - 1,))
    wanted = load(lowering.store(cast(lowering.read(v, shape), dtype), shape))
    stays = "less_equal" if node.attrs["side"] == "left" else "less"  # NaN never does, and so goes last.

    def moved(place: Expr, probe: int, step: int) -> Expr:
        item = Expr("gather", dtype, (place,), table.narrow(0, probe, 1).pick([]).broadcast(shape))
        further = apply("add", place, load(constant_view(np.array(step, INDEX)).broadcast(shape)))
        return apply("where", compare(stays, wanted, item), place, further)

    place = literal(0, INDEX)
    while half := count // 2:
        place, count = load(lowering.store(moved(place, half, half), shape)), count - half
    lowering.define(result, moved(place, 0, 1))
