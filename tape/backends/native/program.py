"""From a graph to a program: lower each node, fuse, choose the loops, and place the buffers."""

from collections.abc import Sequence

from tape.backends.native.arena import place_buffers
from tape.backends.native.fusion import fuse
from tape.backends.native.tiles import plan_calls
from tape.backends.native.lowering import Lowering, native
from tape.backends.native.rules import lower_node
from tape.backends.native.rules.host import copy_into
from tape.backends.native.rules.scan import lower_scan
from tape.backends.native.steps import FIRST_SLOT, Program
from tape.backends.native.views import Buffer, allocate
from tape.graph import Graph, Value


def build_program(graph: Graph, carries: int = 0) -> tuple[Program, list[bool]]:
    """Plan a graph whose inputs and outputs are C-contiguous.

    The first ``carries`` inputs may be overwritten. For each, the list says whether the output of the
    same number is left in that input's memory, and not in its own.
    """
    lowering = Lowering(graph)
    inputs = []
    for index, value in enumerate(graph.inputs):
        view = allocate(value.shape, native(value.dtype))
        view.buffer.slot, view.buffer.writable = FIRST_SLOT + index, index < carries
        lowering.bind(value, view)
        inputs.append(view.buffer)
    for lowering.position, node in enumerate(graph.nodes):
        if node.op_type == "scan":
            lower_scan(lowering, node, build_program)
        else:
            lower_node(lowering, node)
    in_place = _deliver(lowering, graph.outputs, inputs, carries)
    calls = plan_calls(fuse(lowering.steps))
    return Program(calls, *place_buffers(calls), lowering.host_ops), in_place


def _deliver(lowering: Lowering, outputs: Sequence[Value], inputs: list[Buffer], carries: int) -> list[bool]:
    """Compute each output straight into the caller's memory where that is possible, and else copy it."""
    in_place = []
    for index, value in enumerate(outputs):
        view = lowering.peek(value)
        if index < carries:
            in_place.append(view.is_whole and view.buffer is inputs[index])
            if in_place[-1]:
                continue
        if not (view.is_whole and view.buffer.writable and view.buffer.slot is None):
            view = allocate(value.shape, native(value.dtype))
            copy_into(lowering, view, value)
        view.buffer.slot, view.buffer.stored = FIRST_SLOT + len(inputs) + index, True
    return in_place
