"""Native code for the large ops of an eager step that keeps recurring.

NumPy runs an op on one core, and slowly if the last axis is short. With the products and factorisations native
too, BLAS's threads stay asleep; they would spin for a while after each, and halve the speed of native threads.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape import dispatch, ops
from tape.compiler.builder import WEAK_TYPES, weak_dtype
from tape.compiler.passes import freeze
from tape.compiler.recurring import NativeGraph
from tape.context import local
from tape.dispatch import Family, Op
from tape.graph import inverse
from tape.recording import replays
from tape.recording.rehearsals import memory_order

_ON_MATRICES = ("matmul", "solve", "solve_triangular", "inv", "det", "slogdet", "cholesky")
_DTYPES = frozenset(map(np.dtype, "fd?"))
_NEVER_WARN = ("where", "getitem", "max", "min")
_MOST_SIGNATURES = 512
_ANY_SIZE = range(sys.maxsize)  # most results are temporaries, whose memory must not stay with their op


class _Kernel:
    """One op, compiled for operands like these. Python's scalars are inputs, since they may change."""

    def __init__(self, op: Op, operands: Sequence[Any], attrs: dict[str, Any]) -> None:
        self.dtypes = [_dtype(op, operands, position) for position in range(len(operands))]
        arrays = list(map(np.asarray, operands, self.dtypes))
        self.orders = list(map(memory_order, arrays))
        builder = NativeGraph()
        with local.context.only((builder,)), np.errstate(all="ignore"):
            result = op(*map(builder.add_array, arrays, self.orders), **attrs)
            self.is_tuple = isinstance(result, tuple)
            results = result if self.is_tuple else (result,)
            # Native code gives no warnings, so a result that may deserve one is left to NumPy.
            watched = [y for y in results if y.dtype.kind == "f" and op.op_type not in _NEVER_WARN]
            is_finite = all(builder.guard(np.isfinite(y).all()) for y in watched)
            orders = [memory_order(y._data) for y in results]
            outputs = [ops.transpose(y, axes=order) if order else y for y, order in zip(results, orders)]
        self.inverses = list(map(inverse, orders))
        self.run = builder.compile(list(map(builder.value_of, outputs)), _ANY_SIZE) if is_finite else None

    def __call__(self, operands: Sequence[Any]) -> Any:
        arrays = map(np.asarray, operands, self.dtypes)
        outputs = self.run and self.run([x.transpose(o) if o else x for x, o in zip(arrays, self.orders)])
        if not outputs:
            return None
        results = [y.transpose(o) if o else y if y.ndim else y[()] for y, o in zip(outputs, self.inverses)]
        return tuple(results) if self.is_tuple else results[0]


def _dtype(op: Op, operands: Sequence[Any], position: int) -> Any:
    x = operands[position]
    return weak_dtype(op, operands, position) if type(x) in WEAK_TYPES else x.dtype


class _Signature(replays.Counted):
    kernel: _Kernel | None = None
    is_native = False


_signatures: dict[Any, _Signature] = {}


def run_large(op: Op, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """The result of ``op`` on the data of tensors: by native code if it is large, and at most a tape records."""
    recorders = local.context.recorders
    if len(recorders) > 1 or (recorders and recorders[0].shortcut is None):
        return op.eager(*operands, **attrs)
    specs = [type(x) if type(x) in WEAK_TYPES else (x.shape, x.strides, x.dtype) for x in operands]
    key = (op, freeze(attrs) if attrs else None, *specs)
    signature = _signatures.get(key)
    if signature is None:
        if len(_signatures) > _MOST_SIGNATURES:
            _signatures.clear()
        signature = _signatures[key] = _Signature()
    if signature.sightings and signature.is_native and np.geterr()["under"] == "ignore":
        result = signature.kernel(operands)  # type: ignore[misc]
        if result is not None:
            return result
        signature.is_native = False  # as with a mask of infinities, it would most likely miss again
    result = op.eager(*operands, **attrs)
    if not signature.sightings:
        signature.sightings, signature.is_native = 1, _is_worth_it(op, operands, result)
        if signature.is_native and not (signature.kernel and signature.kernel.run):
            signature.kernel = _Kernel(op, operands, attrs)
    return result


def _is_worth_it(op: Op, operands: Sequence[Any], result: Any) -> bool:
    results = result if isinstance(result, tuple) else (result,)
    if not replays.is_large(op, list(map(np.shape, operands)), results[0].shape):
        return False
    data = range(1 if op is ops.getitem else len(operands))
    if not _DTYPES.issuperset([*(_dtype(op, operands, i) for i in data), *(y.dtype for y in results)]):
        return False
    if op.op_type in _ON_MATRICES:
        return True
    if op.family not in (Family.ELEMENTWISE, Family.REDUCTION) and op is not ops.getitem:
        return False
    # Native code would first copy a strided operand; and some ops only make a view.
    arrays = [x for x in operands if type(x) is np.ndarray]
    is_dense = all(x.flags.c_contiguous or memory_order(x) for x in arrays)
    return is_dense and not any(np.may_share_memory(x, results[0]) for x in arrays)


dispatch.for_large.append(run_large)
