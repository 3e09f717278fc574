"""QR by generated kernels, and the decompositions that LAPACK has to finish."""

import sys
from dataclasses import replace
from math import prod

import numpy as np
from numpy.linalg import _umath_linalg

from tape.backends.native import blocked
from tape.backends.native.householder import householder, panel_width
from tape.backends.native.lowering import Lowering, Unsupported, native
from tape.backends.native.machine import MACHINE
from tape.backends.native.rules.gufuncs import DOUBLE, by_lapack, call_gufunc, deliver, in_double
from tape.backends.native.rules.host import redo_on_host
from tape.backends.native.rules.matmul import matmul, matrices_in
from tape.backends.native.steps import BOOL, apply, cast, compare, literal, load, position
from tape.backends.native.views import View, allocate
from tape.graph import Node, Value

_ALL = slice(None)
_SMALL = 8192
"""Up to so many elements LAPACK keeps to one thread, and the kernels would not repay their compiling."""


def _by_kernels(lowering: Lowering, node: Node) -> tuple[View, View]:
    (a,), (q, r) = node.inputs, node.outputs
    columns, axis, width = a.shape[-1], len(a.shape) - 2, panel_width(a.shape[-1])
    w, basis = (blocked.padded(shape, DOUBLE, width) for shape in (a.shape, q.shape))
    lowering.assign(blocked.part(w, _ALL, slice(columns, None)), literal(0, DOUBLE))
    lowering.assign(blocked.part(w, _ALL, slice(columns)), cast(load(lowering.view(a)), DOUBLE))
    lowering.assign(basis, cast(compare("equal", *(position(basis.shape, axis + k) for k in (0, 1))), DOUBLE))
    doubt = lowering.store(literal(False, BOOL), ())
    lowering.steps += householder(w, basis, doubt, columns)
    results = (
        blocked.part(basis, _ALL, slice(q.shape[-1])),
        blocked.part(w, slice(r.shape[-2]), slice(columns)),
    )
    redo_on_host(lowering, node, doubt, list(results))
    return results


def _by_gufuncs(lowering: Lowering, node: Node) -> tuple[View, View]:
    (a,), (q, r) = node.inputs, node.outputs
    batch, core = a.shape[:-2], [*a.shape[-2:], min(a.shape[-2:])]
    packed, scales = in_double(lowering, a, a.shape), allocate((*batch, core[2]), DOUBLE)
    call_gufunc(lowering, _umath_linalg.qr_r_raw, [packed], [scales], batch, core, overwrites=True)
    basis = allocate(q.shape, DOUBLE)
    gufunc = _umath_linalg.qr_reduced if q.shape[-1] == core[2] else _umath_linalg.qr_complete
    call_gufunc(lowering, gufunc, [packed, scales], [basis], batch, core)
    return basis, blocked.part(packed, slice(r.shape[-2]))


def _has_kernels(a: Value) -> bool:
    return MACHINE.has_fma and prod(a.shape) > _SMALL


def _qr(lowering: Lowering, node: Node) -> None:
    (a,), (q, r) = node.inputs, node.outputs
    if 0 in a.shape:
        raise Unsupported
    basis, packed = (_by_kernels if _has_kernels(a) else _by_gufuncs)(lowering, node)
    deliver(lowering, q, basis)
    is_below = compare("greater", position(r.shape, len(r.shape) - 2), position(r.shape, len(r.shape) - 1))
    lowering.define(r, cast(apply("where", is_below, literal(0, DOUBLE), load(packed)), native(r.dtype)))


def _by_qr(lowering: Lowering, node: Node) -> None:
    """``svd`` or ``svdvals`` of an oblong matrix, from that of its triangular factor."""
    (a,), results = node.inputs, list(node.outputs)
    batch, (short, long), is_wide = a.shape[:-2], sorted(a.shape[-2:]), a.shape[-2] < a.shape[-1]

    def turned(view: View) -> Value:
        view = view.flip() if is_wide else view
        result = Value(view.shape, DOUBLE)
        lowering.bind(result, view)
        return result

    q, r, vectors = (Value((*batch, rows, short), DOUBLE) for rows in (long, short, short))
    _qr(lowering, Node("qr", np.linalg.qr, (turned(matrices_in(lowering, a, DOUBLE, batch)),), (q, r)))
    if node.op_type == "svdvals":
        by_lapack(lowering, replace(node, inputs=(r,)))
        return
    side = 2 if is_wide else 0  # The result that has the long vectors.
    results[side], whole = vectors, Value(results[side].shape, DOUBLE)
    by_lapack(lowering, replace(node, inputs=(turned(lowering.view(r)),), outputs=tuple(results)))
    factors = (vectors, turned(lowering.view(q))) if is_wide else (q, vectors)
    matmul(lowering, Node("matmul", np.matmul, factors, (whole,)))
    deliver(lowering, node.outputs[side], lowering.peek(whole))


def _svd(lowering: Lowering, node: Node) -> None:
    (a,), values = node.inputs, node.outputs[node.op_type == "svd"]
    if node.op_type == "svdvals" and ("singular values", a) in lowering.memo:
        deliver(lowering, values, lowering.memo["singular values", a])
        return
    # LAPACK starts with QR from the same ratio on, so the signs agree.
    is_oblong = max(a.shape[-2:]) > min(a.shape[-2:]) * 11 // 6 and not node.attrs.get("full_matrices")
    (_by_qr if is_oblong and _has_kernels(a) else by_lapack)(lowering, node)
    view = lowering.view(values)
    view.buffer.last_use = sys.maxsize  # No update in place may take it over.
    lowering.memo["singular values", a] = view


RULES = dict.fromkeys(("eigh", "eigvalsh"), by_lapack) | {"qr": _qr, "svd": _svd, "svdvals": _svd}
