"""Very large matrices go to BLAS and LAPACK, through the inner loops of NumPy's gufuncs."""

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.linalg import _umath_linalg

from tape.backends.native.emit.control import CallLoop
from tape.backends.native.lowering import Lowering, Unsupported, native
from tape.backends.native.numpy_loops import find_loop
from tape.backends.native.rules.host import fail_if_any
from tape.backends.native.steps import Call, cast, compare, load
from tape.backends.native.views import Shape, View, allocate
from tape.graph import Node

GUFUNCS = {"solve": "solve", "inv": "inv", "det": "det", "slogdet": "slogdet", "cholesky": "cholesky_lo"}
DOUBLE = np.dtype(np.float64)


def call_gufunc(
    lowering: Lowering,
    gufunc: np.ufunc,
    reads: list[View],
    writes: list[View],
    batch: Shape,
    core: Sequence[int],
) -> None:
    """Run a gufunc's loop over operands that all start with the ``batch`` axes.

    ``core`` gives the lengths that the signature names, in order of first appearance.
    """
    loop = find_loop(gufunc, tuple(view.buffer.dtype for view in reads + writes))
    if loop is None:
        raise Unsupported
    flat = []
    for view in reads + writes:
        shape = (prod(batch), *view.shape[len(batch) :])
        merged = view.reshape(shape)
        if merged is None:
            merged = lowering.store(load(view), view.shape, range(len(view.shape))).reshape(shape)
        assert merged
        flat.append(merged)
    strides = [[stride * view.buffer.dtype.itemsize for stride in view.strides] for view in flat]
    ordered = [each[0] for each in strides] + [stride for each in strides for stride in each[1:]]
    routine = CallLoop(loop, (prod(batch), *core), tuple(ordered))
    work = 1000 + reads[0].size * max(core)
    lowering.steps.append(Call(routine, flat[: len(reads)], flat[len(reads) :], work, can_fail=True))


def by_lapack(lowering: Lowering, node: Node) -> None:
    """Lower a function of ``np.linalg`` to its own loop."""
    batch = np.broadcast_shapes(*(value.shape[:-2] for value in node.inputs))
    reads = []
    for value in node.inputs:  # As in np.linalg, every dtype is computed in float64.
        shape = batch + value.shape[-2:]
        reads.append(lowering.store(cast(lowering.read(value, shape), DOUBLE), shape, range(len(shape))))
    writes = [allocate(value.shape, DOUBLE) for value in node.outputs]
    core = [value.shape[-1] for value in node.inputs]
    call_gufunc(lowering, getattr(_umath_linalg, GUFUNCS[node.op_type]), reads, writes, batch, core)
    if node.op_type not in ("det", "slogdet"):  # The loop reports a failure by filling its result with NaN.
        corners = writes[0].pick(range(len(batch)))
        fail_if_any(lowering, compare("isnan", load(corners)), batch)
    for value, view in zip(node.outputs, writes):
        if value.dtype == DOUBLE:
            lowering.bind(value, view)
        else:
            lowering.define(value, cast(load(view), native(value.dtype)))
