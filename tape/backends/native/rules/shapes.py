"""Ops that only rearrange elements."""

from tape.backends.native.lowering import Lowering
from tape.backends.native.steps import cast
from tape.backends.native.views import axis_order
from tape.graph import Node


def _reshape(lowering: Lowering, node: Node) -> None:
    (result,) = node.outputs
    lowering.alias(result, node.inputs[0], lambda view: view.reshape(result.shape))


def _broadcast(lowering: Lowering, node: Node) -> None:
    (result,) = node.outputs
    lowering.alias(result, node.inputs[0], lambda view: view.broadcast(result.shape))


def _transpose(lowering: Lowering, node: Node) -> None:
    lowering.alias(node.outputs[0], node.inputs[0], lambda view: view.pick(node.attrs["axes"]))


def join(lowering: Lowering, node: Node) -> None:
    """``concatenate`` and ``stack``: each part is computed straight into its place."""
    (result,), axis, start = node.outputs, node.attrs["axis"], 0
    whole = lowering.allocate(
        result, None if result in lowering.interleaved else axis_order(result.shape, [])
    )
    for part in node.inputs:
        extent = 1 if node.op_type == "stack" else part.shape[axis]
        place = whole.narrow(axis, start, extent)
        if node.op_type == "stack":
            place = place.pick([a for a in range(len(result.shape)) if a != axis])
        lowering.assign(place, cast(lowering.read(part, place.shape), whole.buffer.dtype))
        start += extent
    lowering.bind(result, whole)


VIEW_RULES = {
    "reshape": _reshape,
    "copy": _reshape,
    "identity": _reshape,
    "stop_gradient": _reshape,
    "broadcast_to": _broadcast,
    "no_derivative": _broadcast,
    "transpose": _transpose,
}
