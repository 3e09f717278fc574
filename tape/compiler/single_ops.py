"""Native code for the large ops of an eager step that keeps recurring.

NumPy runs an op on one core, and slowly if the last axis is short. With the products and factorisations native
too, BLAS's threads stay asleep; they would spin for a while after each, and halve the speed of native threads.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import dispatch, ops
from tape.compiler.builder import WEAK_TYPES, weak_dtype
from tape.compiler.recurring import LaidOutGraph, Signatures
from tape.context import local
from tape.dispatch import Family, Op
from tape.fingerprints import freeze
from tape.recording import replays
from tape.recording.rehearsals import memory_order

Kernel = Callable[[Sequence[Any]], Any]
"""Gives an op's result, or ``None`` if NumPy must."""

_ON_MATRICES = ("matmul", "solve", "solve_triangular", "inv", "det", "slogdet", "cholesky", "qr", "svd")
_ON_STACKS = ("eigh", "eigvalsh", "svdvals")  # LAPACK's either way, but threads share the matrices
_DTYPES = frozenset(map(np.dtype, "fdFD?"))
_NEVER_WARN = ("where", "getitem", "max", "min")
_ANY_SIZE = range(sys.maxsize)  # most results are temporaries, whose memory must not stay with their op


def _fixed(op: Op, operands: Sequence[Any]) -> tuple[Any, ...]:
    """An exponent to write into the code, where it turns a power into products and a square root."""
    y = operands[-1]
    return (y,) if op.op_type == "power" and type(y) in (int, float) and abs(y) <= 8 and not y % 0.5 else ()


def _compiled(op: Op, operands: Sequence[Any], attrs: dict[str, Any]) -> Kernel | None:
    """One op, for operands like these. Most of Python's scalars are inputs, since they may change."""
    fixed, graph = _fixed(op, operands), LaidOutGraph()
    dtypes = [_dtype(op, operands, position) for position in range(len(operands) - len(fixed))]
    with local.context.only((graph,)), np.errstate(all="ignore"):
        result = op(*map(graph.take, map(np.asarray, operands, dtypes)), *fixed, **attrs)
        is_tuple = isinstance(result, tuple)
        for y in result if is_tuple else (result,):
            # Native code gives no warnings, so a result that may deserve one is left to NumPy.
            if (
                y.dtype.kind in "fc"
                and op.op_type not in _NEVER_WARN
                and not graph.guard(np.isfinite(y).all())
            ):
                return None
            graph.give(graph.value_of(y), y._data)
    run = graph.function(_ANY_SIZE)
    if run is None:
        return None

    def kernel(operands: Sequence[Any]) -> Any:
        outputs = run([*map(np.asarray, operands, dtypes)])
        return outputs and (tuple(outputs) if is_tuple else outputs[0])

    return kernel


def _dtype(op: Op, operands: Sequence[Any], position: int) -> Any:
    x = operands[position]
    return weak_dtype(op, operands, position) if type(x) in WEAK_TYPES else x.dtype


class _Signature(replays.Counted):
    kernel: Kernel | None = None
    is_native = False


_signatures = Signatures(_Signature)


def run_large(op: Op, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """The result of ``op`` on the data of tensors: by native code if it is large, and at most a tape records."""
    recorders = local.context.recorders
    if len(recorders) > 1 or (recorders and recorders[0].shortcut is None):
        return op.eager(*operands, **attrs)
    specs = [type(x) if type(x) in WEAK_TYPES else (x.shape, x.strides, x.dtype) for x in operands]
    key = (op, freeze(attrs) if attrs else None, _fixed(op, operands), *specs)
    signature = _signatures[key]
    if signature.sightings and signature.is_native and signature.kernel and np.geterr()["under"] == "ignore":
        result = signature.kernel(operands)
        if result is not None:
            return result
        signature.is_native = False  # as with a mask of infinities, it would most likely miss again
    result = op.eager(*operands, **attrs)
    if not signature.sightings:
        if not signature.kernel and _is_worth_it(op, operands, result):
            signature.kernel = _compiled(op, operands, attrs)
        signature.sightings, signature.is_native = 1, signature.kernel is not None
    return result


def _is_worth_it(op: Op, operands: Sequence[Any], result: Any) -> bool:
    results = result if isinstance(result, tuple) else (result,)
    if not replays.is_large(op, list(map(np.shape, operands)), results[0].shape, results[0].dtype):
        return False
    data = range(1 if op is ops.getitem else len(operands))
    if not _DTYPES.issuperset([*(_dtype(op, operands, i) for i in data), *(y.dtype for y in results)]):
        return False
    if op.op_type in _ON_MATRICES or (op.op_type in _ON_STACKS and operands[0].ndim > 2):
        return True
    if op.family not in (Family.ELEMENTWISE, Family.REDUCTION) and op not in (ops.getitem, ops.cumsum):
        return False
    # Native code would first copy a strided operand; and some ops only make a view.
    arrays = [x for x in operands if type(x) is np.ndarray]
    is_dense = all(x.flags.c_contiguous or memory_order(x) for x in arrays)
    return is_dense and not any(np.may_share_memory(x, results[0]) for x in arrays)


dispatch.for_large.append(run_large)
