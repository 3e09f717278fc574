"""What has no generated kernel goes to LAPACK, through the inner loops of NumPy's gufuncs."""

from collections.abc import Sequence
from math import gcd, prod

import numpy as np
from numpy.linalg import _umath_linalg

from tape.backends.native.emit.control import CallLoop
from tape.backends.native.lowering import Lowering, Unsupported, native
from tape.backends.native.nests import count_tasks
from tape.backends.native.numpy_loops import find_loop
from tape.backends.native.rules.host import fail_if_any
from tape.backends.native.steps import Call, cast, compare, load
from tape.backends.native.views import DType, Shape, View, allocate
from tape.graph import Node, Value

GUFUNCS: dict[str, str | dict[object, str]] = {
    **{name: name for name in ("solve", "inv", "det", "slogdet", "eig")},
    **{name: {"L": f"{name}_lo", "U": f"{name}_up"} for name in ("eigh", "eigvalsh")},
    "cholesky": "cholesky_lo",
    "svd": {True: "svd_f", False: "svd_s"},
    "svdvals": "svd",
}
"""The gufunc of each op, or of each value of the op's one attribute."""
DOUBLE, _COMPLEX = np.dtype(np.float64), np.dtype(np.complex128)
_MAX_SHARED_ORDER = 32  # Threads share a stack of smaller matrices. For larger ones, LAPACK has its own.


def call_gufunc(
    lowering: Lowering,
    gufunc: np.ufunc,
    reads: list[View],
    writes: list[View],
    batch: Shape,
    core: Sequence[int],
    overwrites: bool = False,
    dtypes: Sequence[DType] = (),
) -> None:
    """Run a gufunc's loop over operands that all start with the ``batch`` axes.

    ``core`` gives the lengths that the signature names, in order of first appearance. With ``overwrites``
    the loop also writes to its first operand, which must be in C order. So must a complex operand, as ``dtypes``
    has it, whose view is that of its real parts.
    """
    loop = find_loop(gufunc, tuple(dtypes or [view.buffer.dtype for view in reads + writes]))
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
    work, count = 1000 * prod(batch) + reads[0].size * max(core), prod(batch)
    tasks = gcd(count_tasks(work), count) if max(core) <= _MAX_SHARED_ORDER else 1
    shares = tuple(each[0] * (count // tasks) for each in strides)
    routine = CallLoop(loop, (count // tasks, *core), tuple(ordered), shares)
    written = flat[len(reads) :] + flat[:overwrites]
    lowering.steps.append(Call(routine, flat[: len(reads)], written, work, tasks, can_fail=True))
    reads[0].buffer.version += overwrites


def in_double(lowering: Lowering, value: Value, shape: Shape) -> View:
    """A copy for LAPACK. As in ``np.linalg``, every dtype is computed in float64."""
    return lowering.store(cast(lowering.read(value, shape), DOUBLE), shape, range(len(shape)))


def deliver(lowering: Lowering, result: Value, view: View) -> None:
    """Define a result by a view that may have more precision."""
    if view.buffer.dtype == result.dtype:
        lowering.bind(result, view)
    else:
        lowering.define(result, cast(load(view), native(result.dtype)))


def by_lapack(lowering: Lowering, node: Node) -> None:
    """Lower a function of ``np.linalg`` to its own loop."""
    if any(0 in value.shape for value in node.inputs):
        raise Unsupported
    values, interleaved = node.inputs + node.outputs, getattr(node, "interleaved", ())
    ranks = [2 + (value in interleaved) for value in node.inputs]
    batch = np.broadcast_shapes(*(value.shape[:-rank] for value, rank in zip(node.inputs, ranks)))
    views = [
        in_double(lowering, value, batch + value.shape[-rank:]) for value, rank in zip(node.inputs, ranks)
    ]
    views += [allocate(value.shape, DOUBLE) for value in node.outputs]
    parts = [view.pick(range(len(view.shape) - (value in interleaved))) for view, value in zip(views, values)]
    reads, writes = parts[: len(ranks)], parts[len(ranks) :]
    core = [view.shape[-1] for view in reads]
    if node.op_type.startswith("svd"):
        core = [*reads[0].shape[-2:], min(reads[0].shape[-2:])]
    if node.op_type == "eig":  # NumPy refuses such a matrix before LAPACK sees it.
        fail_if_any(lowering, compare("logical_not", compare("isfinite", load(views[0]))), views[0].shape)
    name = GUFUNCS[node.op_type]
    gufunc = getattr(_umath_linalg, name if isinstance(name, str) else name[next(iter(node.attrs.values()))])
    dtypes = [_COMPLEX if value in interleaved else DOUBLE for value in values]
    call_gufunc(lowering, gufunc, reads, writes, batch, core, dtypes=dtypes)
    if node.op_type not in ("det", "slogdet"):  # The loop reports a failure by filling its result with NaN.
        corners = writes[0].pick(range(len(batch)))
        fail_if_any(lowering, compare("isnan", load(corners)), batch)
    for value, view in zip(node.outputs, views[len(ranks) :]):
        deliver(lowering, value, view)
