"""Backward passes that recur, as in a training loop, run without their bookkeeping.

A pass that is seen a few times is written out as straight-line Python, which gives the same bits. Once its
repeats add up to about the cost of compiling, it becomes native code, which agrees to rounding, and so
do the large ops of its forward pass. Both moments are counted, never timed, so a program gives the same results
on every run.
"""

import math
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np
from numpy.lib.introspect import opt_func_info

from tape.backends.heap import hold_heap
from tape.backends.numpy_kernels import Shape
from tape.dispatch import PLAIN_TYPES, Op, large_shapes
from tape.gradients.partials import dense
from tape.recording.backward import BackwardPass, Seeds
from tape.recording.rehearsals import Replay, Translator, rehearse
from tape.recording.straight_line import StraightLine
from tape.recording.sums import Pieces
from tape.recording.trace import Entry, Trace
from tape.tensors import Tensor

compilers: list[Callable[[], Translator]] = []
"""``tape.compiler`` puts here what turns a pass into native code."""

_LARGE = 1 << 17  # elements, for one op to gain by native code
_MATRIX_CALL = 512  # what LAPACK spends on each matrix of a stack, however small, in the same units
_SPECIAL = 32  # what SciPy spends on an element of a special function
_SLOW_LOOPS = {
    "exp", "expm1", "exp2", "log", "log1p", "log2", "log10", "power", "cbrt", "remainder", "sin", "cos", "tan",
    "sinh", "cosh", "tanh", "arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arccosh", "arctanh",
}  # fmt: skip
_SIGHTINGS = 3  # before a pass is written out, which costs as much as some twenty passes
_WORK = 50_000  # before it is compiled. An entry is one unit, about a microsecond, and so are 4 KB of values
_MOST_ENTRIES = 100_000  # in all the passes that are remembered


class Counted:
    """Something that becomes native code once it has been seen often enough."""

    def __init__(self) -> None:
        self.sightings = 0
        _counted.add(self)


_counted: weakref.WeakSet[Counted] = weakref.WeakSet()


class _Known(Counted):
    """A pass that has been seen."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.entries = trace.entries
        self.sightings = 1
        self.largest = 0  # the bytes of the largest value
        self.compile_at = _SIGHTINGS
        self.replays: dict[bool, Replay | None] = {}  # by whether it is native

    def measure(self, trace: Trace) -> None:
        sizes = trace.sizes()
        self.largest = max(sizes)
        work = len(sizes) + sum(sizes) // 4096 + sum(map(_extra_work, repeat(trace), trace.entries))
        self.compile_at = max(_SIGHTINGS, _WORK // work)

    def replay(self, trace: Trace, sources: Collection[int], seeds: Seeds) -> Replay | None:
        replays = self.replays
        if self.sightings == self.compile_at:
            large_shapes.update(_shapes_of_large_ops(trace))
        if self.sightings >= self.compile_at:
            if True not in replays:
                replays[True] = rehearse(compilers[0](), trace, sources, seeds)
            if replays[True] is not None:
                return replays[True]
        if self.sightings >= _SIGHTINGS and False not in replays:
            replays[False] = _with_the_same_bits(trace, sources, seeds)
        return replays.get(False)


def _extra_work(trace: Trace, entry: Entry) -> int:
    """What a factorisation or a slow ufunc costs, beyond what the size of its values suggests."""
    plan, parents, shape, dtype, _ = entry
    if plan is None or not plan.op.built_in:
        return 0
    op = plan.op
    if 2 in (op.core_dims or ()):
        shape = trace.entries[parents[0]][2]
        calls = 0 if op.op_type == "matmul" else math.prod(shape[:-2])
        return math.prod((*shape, *shape[-1:])) // 16_384 + calls * _MATRIX_CALL // 1024
    if type(shape) is not tuple:
        return 0
    is_special = isinstance(op.kernel, np.ufunc) and not hasattr(np, op.op_type)
    return (_SPECIAL if is_special else _cost(op.op_type, dtype.char) - 1) * math.prod(shape) // 1024


def is_large(op: Op, shapes: Sequence[Shape], result: Shape, dtype: np.dtype[Any]) -> bool:
    """Whether an op with inputs of ``shapes`` is large. Of a product, one input's is enough to tell."""
    work = math.prod(result) if op.op_type == "getitem" else max(map(math.prod, (result, *shapes)))
    if op.op_type == "matmul":
        terms = max(shapes[0][-1:] + shapes[1][-2:][:1])
        work = max(work, math.prod(result) * terms // 4)
    elif 2 in (op.core_dims or ()):
        work = max(work, work * max(shapes[0][-1:] + result[-2:-1], default=1) // 4)
        work = max(work, _MATRIX_CALL * math.prod(shapes[0][:-2]))
    return work * _cost(op.op_type, dtype.char) >= _LARGE


@cache
def _cost(op_type: str, char: str) -> int:
    """The time that NumPy takes over an element, in additions. Only with AVX-512 are all these loops fast."""
    if op_type not in _SLOW_LOOPS or char not in "fd":
        return 1
    signature = char * getattr(np, op_type).nargs
    target = opt_func_info(f"^{op_type}$").get(op_type, {}).get(signature, {}).get("current", "")
    return 1 if target.startswith(("X86_V4", "AVX512")) else 2 * np.dtype(char).itemsize


def _shapes_of_large_ops(trace: Trace) -> Iterator[Shape]:
    for plan, parents, result, dtype, _ in trace.entries:
        if plan is not None and plan.op.built_in:
            shapes = [trace.entries[parent][2] for parent in parents]
            if type(result) is not tuple:  # Of several outputs, the first tells.
                result, dtype = result[0], dtype[0]
            if is_large(plan.op, shapes, result, dtype):
                yield from (shape for shape, parent in zip(shapes, parents) if parent)
    for saved in filter(None, trace.saved):  # data, which the step may compute without a gradient
        yield from (x.shape for x in saved if type(x) is np.ndarray and x.size >= _LARGE)


_known: dict[Any, _Known] = {}


def reverse(trace: Trace, sources: Collection[int], seeds: Seeds) -> dict[int, Any] | None:
    """What a backward pass that consumes ``trace`` would find, or ``None`` if it has to be run."""
    entries = trace.entries
    middle = entries[len(entries) // 2][0]
    key: tuple[Any, ...] = (len(entries), middle, entries[1][2], *sources, None)
    plain, values = [], []
    for node, seed in seeds:
        values.append(seed._data if isinstance(seed, Tensor) else seed)
        plain.append((node, values[-1]))
        key += (node,)
    if len(entries) > _MOST_ENTRIES // 4 or not PLAIN_TYPES.issuperset(map(type, values)):
        return None
    known = _known.get(key)
    if known is None or not _same(known.entries, entries):
        if len(_known) > 256 or sum(other[0] for other in tuple(_known)) > _MOST_ENTRIES:
            _known.clear()
        _known[key] = _Known(trace)
        return None
    if not known.largest:
        known.measure(trace)
    known.sightings += 1
    hold_heap(known.largest)
    replay = known.replay(trace, sources, plain)
    return None if replay is None else replay(trace.saved, values)


def start_counting() -> None:
    """Count from zero, as a new process would. A run and one resumed from its checkpoint then round alike."""
    large_shapes.clear()
    for counted in tuple(_counted):
        counted.sightings = 0


def _same(old: list[Entry], new: list[Entry]) -> bool:
    try:
        return old == new
    except ValueError:  # an attribute is an array
        return False


@np.errstate(all="ignore")
def _with_the_same_bits(trace: Trace, sources: Collection[int], seeds: Seeds) -> Replay | None:
    """A rule may take another route on tensors than on ndarrays, so the written pass has to be tried."""

    def bits(x: Any, shape: Any) -> Any:
        if isinstance(x, Pieces) and x.is_sparse():
            return [bits(piece.value, piece.value.shape) for piece in x.pieces]
        return hash((dense(x, shape) + 0).tobytes())  # adding 0 drops the sign of a zero

    def digest(found: dict[int, Any] | None) -> Any:
        return found and {node: bits(x, trace.entries[node][2]) for node, x in found.items()}

    replay = rehearse(StraightLine(), trace, sources, seeds)
    if replay is None:
        return None
    expected = digest(BackwardPass(trace, sources, consume=False).run(seeds))
    return replay if digest(replay(list(trace.saved), [seed for _, seed in seeds])) == expected else None
