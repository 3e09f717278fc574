"""``scan``: the body is a program of its own, which a native loop runs once per step."""

from collections.abc import Callable
from math import prod

import numpy as np

from tape.backends.native.emit.control import Repeat
from tape.backends.native.lowering import Lowering
from tape.backends.native.rules.host import contiguous, copy_into
from tape.backends.native.steps import Call, Program
from tape.backends.native.views import allocate
from tape.graph import Graph, Node


def lower_scan(
    lowering: Lowering, node: Node, build_program: Callable[[Graph, int], tuple[Program, list[bool]]]
) -> None:
    """Each carry alternates between two buffers, unless the body updates it in place."""
    carries, sliced, length = node.attrs["carries"], node.attrs["sliced"], node.attrs["length"]
    program, in_place = build_program(node.attrs["body"], carries)
    lowering.host_ops += program.host_ops
    results = [lowering.allocate(value) for value in node.outputs]
    starts, ends = [], []
    for value, result, stays in zip(node.inputs, results, in_place):
        spare = result if stays else allocate(result.shape, result.buffer.dtype)
        start, end = (spare, result) if length % 2 else (result, spare)
        copy_into(lowering, start, value)
        starts.append(start)
        ends.append(end)
    others = [contiguous(lowering, value) for value in node.inputs[carries:]]
    arena = allocate((program.arena_bytes,), np.dtype(np.uint8))
    reads, writes = starts + others, [*ends, *results[carries:], arena, *starts]

    # The operands are in the order of the body's slots: inputs, then outputs.
    row_bytes = [0] * (len(reads) + len(results))
    for index in (*range(carries, carries + sliced), *range(len(reads) + carries, len(row_bytes))):
        view = (reads + writes)[index]
        row_bytes[index] = prod(view.shape[1:]) * view.buffer.dtype.itemsize
    swaps = tuple((index, len(reads) + index) for index in range(carries) if not in_place[index])
    routine = Repeat(length, node.attrs["reverse"], tuple(row_bytes), swaps, len(reads + writes))
    can_fail = any(call.can_fail for call in program.calls)
    lowering.steps.append(Call(routine, reads, writes, length * program.work, 1, can_fail, [program]))
    for value, view in zip(node.outputs, results):
        lowering.bind(value, view)
