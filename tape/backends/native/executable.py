"""Compile a graph into a function on arrays."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tape.backends.native import jit
from tape.backends.native.arena import ALIGNMENT
from tape.backends.native.complexes import is_complex, split_complex
from tape.backends.native.entry import Header, Port, make_builtin
from tape.backends.native.lowering import Unsupported, is_emitted, native
from tape.backends.native.overwriting import find_overwritten
from tape.backends.native.program import build_program
from tape.backends.native.table import address_of, all_calls, link
from tape.graph import Graph, GuardMiss, Value, interpret

Array = np.ndarray[Any, Any]
_RELEASE_GIL_FROM_CYCLES = 50_000
_RECYCLE_FROM_BYTES = 64 * 1024
_MAX_RECYCLED = 3
# What the recycler's loop sees for a block that only its list holds.
_UNREFERENCED = next(sys.getrefcount(block) for block, _ in [(np.empty(0), 0)])


@dataclass(frozen=True, slots=True)
class Executable:
    """A compiled graph.

    ``run(*inputs)`` gives a tuple of fresh C-contiguous arrays, or None if an input has another shape or
    dtype, a guard fails, or an op would raise. ``host_ops`` names the ops that run outside native code.

    ``overwritten`` lists the inputs, among those that the graph ``replaces``, that a successful run updates
    and returns as outputs. The caller must pass writable arrays that nothing else can see.
    """

    run: Callable[..., tuple[Array, ...] | None]
    host_ops: list[str]
    overwritten: tuple[int, ...] = ()


def _conform(shape: tuple[int, ...], dtype: np.dtype[Any], item: Any) -> Array:
    """An input as native code reads it: contiguous, aligned and in the machine's byte order."""
    if type(item) not in (np.ndarray, float, int, bool, complex) and not isinstance(item, np.generic):
        raise GuardMiss
    array = np.asarray(item, order="C")
    if array.shape != shape or (array.dtype != dtype and native(array.dtype) != dtype):
        raise GuardMiss
    return array if array.flags.aligned and array.dtype.isnative else array.astype(dtype)


class _Recycler:
    """Makes a large output, in the memory of an earlier one that is no longer referenced if there is one.

    Fresh memory costs a page fault for every few thousand bytes, which can exceed the computation.
    """

    def __init__(self, value: Value, keeps: bool) -> None:
        self._shape, self._dtype, self._keeps = value.shape, value.dtype, keeps
        self._blocks: list[tuple[Array, int]] = []

    def __call__(self) -> Array:
        for block, offset in self._blocks:
            if sys.getrefcount(block) == _UNREFERENCED:
                return np.ndarray(self._shape, self._dtype, block, offset)
        block = np.empty(prod(self._shape) * self._dtype.itemsize + ALIGNMENT, np.uint8)
        offset = -address_of(block) % ALIGNMENT
        if self._keeps:
            self._blocks = [*self._blocks[1 - _MAX_RECYCLED :], (block, offset)]
        return np.ndarray(self._shape, self._dtype, block, offset)


def _port(value: Value, helper: Callable[..., Array] | None, keep: list[Any], source: int = -1) -> list[int]:
    dtype, shape = native(value.dtype), np.array(value.shape, np.intp)
    keep += dtype, shape, helper
    is_scalar = not value.shape and is_emitted(dtype)
    fields = {
        Port.DTYPE: id(dtype),
        Port.RANK: len(shape),
        Port.SHAPE: address_of(shape),
        Port.SCALAR_TYPE: id(dtype.type) if is_scalar else 0,
        Port.PYTHON_TYPE: id(float) if is_scalar and dtype == np.float64 else 0,
        Port.SOURCE: source,
        Port.HELPER: id(helper) if helper else 0,
    }
    return [fields[field] for field in Port]


def _values(graph: Graph) -> Iterator[Value]:
    yield from graph.inputs + graph.outputs
    for node in graph.nodes:
        yield from node.inputs + node.outputs
        if node.op_type == "scan":
            yield from _values(node.attrs["body"])


def _interpreted(graph: Graph) -> Executable:
    """For arrays that are not plain bytes in the machine's order."""

    def run(*inputs: Any) -> tuple[Array, ...] | None:
        try:
            pairs = zip(graph.inputs, inputs, strict=True)
            arrays = [_conform(v.shape, native(v.dtype), x).astype(v.dtype, copy=False) for v, x in pairs]
            with np.errstate(all="ignore"):
                return tuple(np.array(result, order="C") for result in interpret(graph, arrays))
        except Exception:
            return None

    return Executable(run, [node.op_type for node in graph.nodes])


def compile_graph(graph: Graph, lends: range = range(0)) -> Executable:
    """Compile a graph for this machine.

    It keeps its arena and the memory of its outputs for the next run, but not blocks with a size in ``lends``,
    which it leaves to the allocator.

    >>> from tape.graph import Node
    >>> x, y = Value((2,), np.dtype(float)), Value((2,), np.dtype(float))
    >>> compile_graph(Graph([x], [Node("square", np.square, (x,), (y,))], [y])).run(np.array([2.0, 3.0]))
    (array([4., 9.]),)
    """
    if any(v.dtype.hasobject for v in _values(graph)) or not all(v.dtype.isnative for v in graph.outputs):
        return _interpreted(graph)
    real = split_complex(graph) if any(map(is_complex, _values(graph))) else graph
    overwritten = find_overwritten(real)
    try:
        program, _ = build_program(real, overwritten=overwritten)
    except Unsupported:  # One of the updates has to run on the host.
        (program, _), overwritten = build_program(real), {}
    sources = {result: source for source, result in overwritten.items()}
    new_arena = partial(np.empty, program.arena_bytes + ALIGNMENT, np.uint8)
    arena = None if program.arena_bytes in lends else new_arena()  # None always looks taken
    keep: list[Any] = [arena, new_arena]
    ports = []
    for value in graph.inputs:
        ports += _port(value, partial(_conform, value.shape, native(value.dtype)), keep)
    for index, value in enumerate(graph.outputs):
        nbytes = prod(value.shape) * value.dtype.itemsize
        maker = _Recycler(value, nbytes not in lends) if nbytes >= _RECYCLE_FROM_BYTES else None
        ports += _port(value, maker, keep, sources.get(index, -1))
    # A worker may need the GIL to report an error in one of SciPy's loops.
    is_long = program.work > _RELEASE_GIL_FROM_CYCLES or any(call.tasks > 1 for call in all_calls(program))
    with jit.lock:
        header = {
            Header.INPUTS: len(graph.inputs),
            Header.OUTPUTS: len(graph.outputs),
            Header.TABLE: link(program, keep),
            Header.RELEASES_GIL: int(is_long),
            Header.ARENA: id(arena),
            Header.NEW_ARENA: id(new_arena),
        }
        run = make_builtin([header[field] for field in Header] + ports, keep)
    return Executable(run, program.host_ops, tuple(overwritten))
