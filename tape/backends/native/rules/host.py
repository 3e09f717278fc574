"""Steps that leave the generated loops: Python kernels, and checks that reject the call."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.backends.heap import hold_heap
from tape.backends.native.emit.control import CallPython, SameBytes
from tape.backends.native.lowering import Lowering, Unsupported, is_emitted
from tape.backends.native.steps import BOOL, Call, Expr
from tape.backends.native.views import Shape, View, allocate, constant_view
from tape.graph import Node, Value, run_kernel

Array = np.ndarray[Any, Any]
_CALLBACK_CYCLES = 10_000


def _window(view: View) -> Callable[[int], Array]:
    """A function from the address of a view's first element to an ndarray over it."""
    dtype, shape = view.buffer.dtype, view.shape
    if not view.size:
        return lambda address: np.empty(shape, dtype)
    low, high = view.span()
    memory: Any = ctypes.c_char * ((high - low + 1) * dtype.itemsize)
    before, strides = (view.offset - low) * dtype.itemsize, [s * dtype.itemsize for s in view.strides]
    return lambda address: np.ndarray(shape, dtype, memory.from_address(address - before), before, strides)


def _call_python(
    lowering: Lowering,
    compute: Callable[[list[Array]], Sequence[Array]],
    reads: list[View],
    writes: list[View],
    is_conditional: bool = False,
) -> None:
    windows, count = [_window(view) for view in reads + writes], len(reads)
    largest = max((view.size * view.buffer.dtype.itemsize for view in reads + writes), default=0)

    def callback(*addresses: int) -> None:
        arrays = [window(address) for window, address in zip(windows, addresses)]
        with np.errstate(all="ignore"):
            results = compute(arrays[:count])
        for target, result in zip(arrays[count:], results):
            target[...] = result
        hold_heap(largest)

    work = _CALLBACK_CYCLES + sum(view.size for view in writes)
    lowering.steps.append(
        Call(CallPython(len(windows), is_conditional), reads, writes, work, can_fail=True, objects=[callback])
    )


def run_on_host(lowering: Lowering, node: Node) -> None:
    """Run a node's own kernel between native steps."""

    def compute(arrays: list[Array]) -> Sequence[Array]:
        # Copies, since a kernel that kept an argument would keep a pointer into the arena.
        inputs = [
            a.astype(v.dtype) if v.constant is None else v.constant for a, v in zip(arrays, node.inputs)
        ]
        return run_kernel(node, inputs)

    results = [lowering.allocate(value) for value in node.outputs]
    _call_python(lowering, compute, [lowering.view(value) for value in node.inputs], results)
    lowering.host_ops.append(node.op_type)
    for value, view in zip(node.outputs, results):
        lowering.bind(value, view)


def redo_on_host(lowering: Lowering, node: Node, doubt: View, results: list[View]) -> None:
    """If ``doubt`` is true, replace the native results of a node with those of its own kernel."""
    reads = [doubt, *map(lowering.view, node.inputs)]
    _call_python(lowering, lambda arrays: run_kernel(node, arrays[1:]), reads, results, is_conditional=True)
    for view in results:
        view.buffer.version += 1


def copy_into(lowering: Lowering, target: View, value: Value) -> None:
    """Copy a value of any dtype."""
    if is_emitted(value.dtype):
        lowering.assign(target, lowering.read(value, target.shape))
    else:
        _call_python(lowering, lambda arrays: arrays, [lowering.view(value)], [target])


def contiguous(lowering: Lowering, value: Value) -> View:
    """The value in C order, copied only if it has to be."""
    view = lowering.peek(value)
    copy = allocate(value.shape, view.buffer.dtype)
    if view.strides == copy.strides:
        return lowering.view(value)
    copy_into(lowering, copy, value)
    return copy


def _expect(lowering: Lowering, view: View, expected: Array) -> None:
    wanted = constant_view(np.frombuffer(expected.tobytes(), np.uint8))
    lowering.steps.append(Call(SameBytes(wanted.size), [view, wanted], [], wanted.size, can_fail=True))


def guard(lowering: Lowering, node: Node) -> None:
    """Compare a value, bit for bit, with the one that was recorded."""
    (value,), expected = node.inputs, node.attrs["expected"]
    if not value.dtype.isnative or expected.nbytes != lowering.peek(value).size * value.dtype.itemsize:
        raise Unsupported
    _expect(lowering, contiguous(lowering, value), expected)


def fail_if_any(lowering: Lowering, condition: Expr, shape: Shape) -> None:
    """Reject the call if the condition holds anywhere."""
    if 0 not in shape:
        found = allocate((), BOOL)
        lowering.assign(found.broadcast(shape), condition, combine="maximum")
        _expect(lowering, found, np.array(False))
