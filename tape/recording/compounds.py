"""An op that is one step to a derivative, and a composition of other ops to everything else.

Its rule can then save less than those ops would, and it needs no kernel for a backend and no ``vmap`` rule.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tape.context import local, no_gradients
from tape.dispatch import Family, Op
from tape.recording.batching import Batched
from tape.tensors import Array, Tensor


def compound(op_type: str, formula: Callable[..., Array], family: Family, inputs: str) -> Op:
    """Declare such an op. ``formula`` returns one new array."""
    op = Op(op_type, formula, family, inputs)

    def run(operands: Sequence[Array], attrs: dict[str, Any]) -> Array:
        recorders = local.context.recorders
        # A recorder that replays ops later, or that sees whole batches, must differentiate the parts.
        if any(r.follows_rules for r in recorders) or any(
            isinstance(x, Tensor) and isinstance(x._data, Batched) for x in operands
        ):
            return formula(*operands, **attrs)
        with no_gradients():
            result = formula(*operands, **attrs)
        for recorder in recorders:
            if recorder.differentiates and isinstance(result, Tensor):
                recorder.record(op, operands, attrs, result)
        return result

    op.paths[len(op.input_names)] = run
    return op
