"""``scan``: the body is a program of its own, which a native loop runs once per step."""

from collections.abc import Callable
from math import prod

import numpy as np

from tape.backends.native.emit.control import Repeat
from tape.backends.native.emit.loops import Loops
from tape.backends.native.emit.recurrences import Recurrence
from tape.backends.native.lowering import Lowering, is_emitted
from tape.backends.native.rules.host import contiguous, copy_into
from tape.backends.native.steps import ARENA_SLOT, FIRST_SLOT, Call, Program
from tape.backends.native.views import View, allocate
from tape.graph import Graph, Node

_MAX_INLINED_OPS, _MAX_INLINED_CARRY, _MAX_INLINED_ARENA = 400, 64, 8192


def lower_scan(
    lowering: Lowering, node: Node, build_program: Callable[[Graph, int], tuple[Program, list[bool]]]
) -> None:
    """Add the call that runs a scan."""
    program, in_place = build_program(node.attrs["body"], node.attrs["carries"])
    lowering.host_ops += program.host_ops
    results = [lowering.allocate(value) for value in node.outputs]
    make_call = _inlined if _is_small(node, program) else _repeated
    lowering.steps.append(make_call(lowering, node, program, in_place, results))
    for value, view in zip(node.outputs, results):
        lowering.bind(value, view)


def _row_bytes(node: Node) -> tuple[int, ...]:
    """How far each of the body's inputs and outputs moves with a step."""
    carries, sliced = node.attrs["carries"], node.attrs["sliced"]
    moving = [*range(carries, carries + sliced)]
    moving += range(len(node.inputs) + carries, len(node.inputs + node.outputs))
    return tuple(
        prod(value.shape[1:]) * value.dtype.itemsize * (index in moving)
        for index, value in enumerate(node.inputs + node.outputs)
    )


def _is_small(node: Node, program: Program) -> bool:
    """Whether a call for each loop of the body would cost much beside the loops themselves."""
    nests = [
        call.routine.nest for call in program.calls if isinstance(call.routine, Loops) and call.tasks == 1
    ]
    carries = node.inputs[: node.attrs["carries"]]
    return (
        node.attrs["length"] > 0
        and len(nests) == len(program.calls)
        and sum(len(nest.body.ops) for nest in nests) <= _MAX_INLINED_OPS
        and all(prod(value.shape) <= _MAX_INLINED_CARRY and is_emitted(value.dtype) for value in carries)
        and program.arena_bytes <= _MAX_INLINED_ARENA
    )


def _inlined(
    lowering: Lowering, node: Node, program: Program, in_place: list[bool], results: list[View]
) -> Call:
    inputs, row_bytes = [contiguous(lowering, value) for value in node.inputs], _row_bytes(node)
    constants: list[View] = []

    def locate(view: View) -> tuple[int, int]:
        if view.buffer.constant is not None:
            constants.append(view)
            return len(row_bytes) + len(constants) - 1, 0
        view.check()
        slot, start = program.places[view.buffer]
        return (
            -1 if slot == ARENA_SLOT else slot - FIRST_SLOT,
            start + view.offset * view.buffer.dtype.itemsize,
        )

    nests = tuple(
        (call.routine.nest, tuple(map(locate, (*call.reads, *call.writes))))
        for call in program.calls
        if isinstance(call.routine, Loops)
    )
    carries = tuple((view.buffer.dtype, view.size, stays) for view, stays in zip(results, in_place))
    length, moves = node.attrs["length"], row_bytes + (0,) * len(constants)
    routine = Recurrence(
        length, node.attrs["reverse"], moves, carries, len(inputs), program.arena_bytes, nests
    )
    # The constants are only read, but they come last so that the other operands keep the body's numbers.
    return Call(routine, inputs, results + constants, length * program.work)


def _repeated(
    lowering: Lowering, node: Node, program: Program, in_place: list[bool], results: list[View]
) -> Call:
    """Each carry alternates between two buffers, unless the body updates it in place."""
    carries, length = node.attrs["carries"], node.attrs["length"]
    starts, ends = [], []
    for value, result, stays in zip(node.inputs, results, in_place):
        spare = result if stays else allocate(result.shape, result.buffer.dtype)
        start, end = (spare, result) if length % 2 else (result, spare)
        copy_into(lowering, start, value)
        starts.append(start)
        ends.append(end)
    arena = allocate((program.arena_bytes,), np.dtype(np.uint8))
    reads = starts + [contiguous(lowering, value) for value in node.inputs[carries:]]
    writes = [*ends, *results[carries:], arena, *starts]
    swaps = tuple((index, len(reads) + index) for index in range(carries) if not in_place[index])
    routine = Repeat(length, node.attrs["reverse"], _row_bytes(node), swaps, len(reads + writes))
    can_fail = any(call.can_fail for call in program.calls)
    return Call(routine, reads, writes, length * program.work, can_fail=can_fail, objects=[program])
