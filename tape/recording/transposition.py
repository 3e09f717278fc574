"""Forward derivatives from backward ones: a linear map is the transpose of its transpose."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import registry
from tape.context import Recorder, local
from tape.creation import like
from tape.dispatch import Family, Op
from tape.errors import NoGradientError
from tape.gradients.partials import dense
from tape.recording.batching import Batched
from tape.recording.plans import plan_for
from tape.recording.results import Request
from tape.recording.trace import Trace
from tape.tensors import Array, Placed, Tensor, is_inexact


class Transposed(Recorder):
    """Runs ``backward`` once on stand-in gradients and records it, to run that record in reverse.

    Args:
        backward: Takes a gradient for each of ``outputs`` and returns one, or ``None``, per input.
        blame: If given, ``backward`` is checked to be linear, and the error names this.
    """

    differentiates = True

    def __init__(
        self,
        backward: Callable[[list[Tensor]], Sequence[Array]],
        outputs: Sequence[Tensor],
        blame: str | None,
    ) -> None:
        self.trace = Trace()
        self.blame = blame
        stand_ins = [like(np.ones(y.shape, y.dtype), y) for y in outputs]
        self.request = Request(self.trace, stand_ins, [[self.trace.add_leaf(u)] for u in stand_ins])
        context = local.context
        context.push(self)
        try:
            parts = backward(stand_ins)
        finally:
            context.pop(self)
        self.nodes = [self._node(part) for part in parts]
        if blame and any(
            not node and part is not None and _concrete(part).any() for node, part in zip(self.nodes, parts)
        ):
            raise self._not_linear("it returns a value that was not computed from it")

    def push_forward(self, tangents: Sequence[Any], keeps_masks: bool = False) -> list[Any]:
        """The tangent of each output, or ``None`` for zero, given that of each input."""
        seeds = [
            (node, tangent) for node, tangent in zip(self.nodes, tangents) if node and tangent is not None
        ]
        if keeps_masks:
            return self.request.with_masks(seeds, [True] * len(self.request.sources))
        totals = self.request.totals(seeds)
        return [t if t is None else dense(t, u.shape) for t, u in zip(totals, self.request.sources)]

    def _node(self, x: Any) -> int:
        return self.trace.nodes.get(x._key, 0) if isinstance(x, Tensor) else 0

    def tracks(self, tensor: Tensor) -> bool:
        return self._node(tensor) > 0

    def record(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any], output: Any) -> None:
        parents = tuple(map(self._node, inputs))
        if any(parents):
            if self.blame and not _is_linear(op, inputs, parents, attrs):
                raise self._not_linear(f"it applies {op.op_type} to it")
            if not op.constant:
                self.trace.add(plan_for(op, parents, None), parents, inputs, attrs, output)

    def _not_linear(self, reason: str) -> Exception:
        return NoGradientError(
            f"{self.blame} is not linear in the upstream gradient ({reason}), so it defines no "
            "forward-mode derivative. Use reverse mode, or make the rule linear."
        )


def _is_linear(op: Op, inputs: Sequence[Any], parents: Sequence[int], attrs: dict[str, Any]) -> bool:
    """Whether ``op`` is linear in the inputs that have parents. Unless that is evident, it is tried."""
    if op.constant:
        return False
    if op.rule or op.op_type == "scan":  # its body has been seen, op by op
        return True
    if op.built_in:
        if op.family is Family.BILINEAR or op.op_type == "multiply":
            return not all(parents)
        if op.op_type == "divide":
            return not parents[1]
        if op.linear:
            formulas: Any = registry.built_in[op.op_type]
            added = [x for p, x in enumerate(inputs) if not parents[p] and formulas.formula(p)]
            return not any(_concrete(x).any() for x in added)
    return _scales(op, [_concrete(x) if isinstance(x, Tensor) else x for x in inputs], parents, attrs)


def _scales(op: Op, values: Sequence[Any], parents: Sequence[int], attrs: dict[str, Any]) -> bool:
    """Whether a large negative factor on those inputs comes out as the same factor on the result."""
    factor = -(2.0 ** min(40, *(5 * x.itemsize for x, parent in zip(values, parents) if parent)))

    def at(scale: float) -> list[Any]:
        rng = np.random.default_rng(0)
        draw: Callable[[Any], Any] = lambda x: np.asarray(scale * rng.normal(size=x.shape), x.dtype)
        result = op.kernel(*(draw(x) if parent else x for x, parent in zip(values, parents)), **attrs)
        return [y for y in (result if isinstance(result, tuple) else [result]) if is_inexact(y.dtype)]

    return all(
        np.allclose(large / factor, small, 1e-2, 1e-2 * np.nanmax(np.abs(small), initial=0), equal_nan=True)
        for small, large in zip(at(1.0), at(factor))
    )


def _concrete(x: Array) -> Any:
    """The value of ``x``, or of its first example. It is read only to decide on an error."""
    if not isinstance(x, Tensor):
        return np.asarray(x)
    data = x._data
    if isinstance(data, Batched):
        return _concrete(data.whole)[0] if data.level.size else np.zeros(data.shape, data.dtype)
    return data.to_numpy() if isinstance(data, Placed) else data
