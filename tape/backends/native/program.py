"""From a graph to a program: lower each node, fuse, choose the loops, and place the buffers."""

from collections.abc import Mapping

from tape.backends.native.arena import place_buffers
from tape.backends.native.fusion import fuse
from tape.backends.native.lowering import Lowering, native
from tape.backends.native.overwriting import updates_behind
from tape.backends.native.rules import lower_node
from tape.backends.native.rules.host import copy_into
from tape.backends.native.rules.indexing import update_inputs
from tape.backends.native.rules.scan import lower_scan
from tape.backends.native.steps import FIRST_SLOT, Program
from tape.backends.native.tiles import plan_calls
from tape.backends.native.views import allocate
from tape.graph import Graph, Value


def build_program(
    graph: Graph, carries: int = 0, overwritten: Mapping[int, int] = {}
) -> tuple[Program, list[bool]]:
    """Plan a graph whose inputs and outputs are C-contiguous.

    The first ``carries`` inputs may be written at any time. For each, the list says whether the output of
    the same number is left in that input's memory, and not in its own. ``overwritten`` gives the inputs
    that are updated at the very end, and the outputs that they then are.
    """
    updates = [node for result in overwritten.values() for node in updates_behind(graph, result)]
    postponed = set(updates)
    nodes = [node for node in graph.nodes if node not in postponed]
    lowering = Lowering(Graph(graph.inputs, nodes + updates, graph.outputs))
    inputs = []
    for index, value in enumerate(graph.inputs):
        view = allocate(value.shape, native(value.dtype))
        view.buffer.slot, view.buffer.writable = FIRST_SLOT + index, index < carries
        lowering.bind(value, view)
        inputs.append(view.buffer)
    for lowering.position, node in enumerate(nodes):
        if node.op_type == "scan":
            lower_scan(lowering, node, build_program)
        else:
            lower_node(lowering, node)
    views = [lowering.peek(value) for value in graph.outputs[:carries]]
    in_place = [view.is_whole and view.buffer is buffer for view, buffer in zip(views, inputs)]
    for index, value in enumerate(graph.outputs):
        if not (index < carries and in_place[index]) and index not in overwritten.values():
            _deliver(lowering, value, FIRST_SLOT + len(inputs) + index)
    if updates:
        update_inputs(lowering, updates)
    steps, host_ops = lowering.steps, lowering.host_ops
    del lowering  # a long program's recipes take megabytes, which the next stages can reuse
    calls = plan_calls(fuse(steps))
    return Program(calls, *place_buffers(calls), host_ops), in_place


def _deliver(lowering: Lowering, value: Value, slot: int) -> None:
    """Compute an output straight into the caller's memory if that is possible, and else copy it."""
    view = lowering.peek(value)
    if not (view.is_whole and view.buffer.writable and view.buffer.slot is None):
        view = allocate(value.shape, native(value.dtype))
        copy_into(lowering, view, value)
    view.buffer.slot, view.buffer.stored = slot, True
