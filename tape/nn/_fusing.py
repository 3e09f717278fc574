"""Running a whole layer as one op, where that is all that anyone can see.

A layer's formula is a composition of ops. That is what gets compiled, batched, run on a device and
differentiated twice. But an eager step pays for each op with Python and with passes over memory, so when the
inputs are on the host and at most one tape is recording, the formula runs on the raw arrays and the tape gets
a single entry, with a backward function that is written out.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.backends.recycling import recycling_for
from tape.context import local
from tape.dispatch import Op, offer
from tape.gradients.rules import define_joint
from tape.recording.gradient_tape import GradientTape
from tape.tensors import Array, Tensor, wrap
from tape.transforms.reverse import vjp

Formula = Callable[..., tuple[Array, ...]]

_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))


class Fused:
    """A layer. Call it with its arrays by position, ``None`` for any left out, and options by keyword.

    Args:
        formula: Gives the result, followed by the intermediate arrays that ``backward`` reads.
        backward: Takes ``(g, needed, *inputs, *intermediates, **options)`` as ndarrays, and gives the
            gradient of each input that is ``needed``.
        forward: A faster equal of ``formula`` for ndarrays.
    """

    def __init__(
        self, name: str, formula: Formula, backward: Formula, forward: Formula | None = None
    ) -> None:
        self.formula = formula
        self.backward = backward
        self.forward = forward or formula
        self.op = Op(f"nn.{name}", self._kernel, inputs="*values")
        define_joint(
            self.op, lambda g, values, needed, count, options: self._rule(g, values, needed, count, options)
        )

    def __call__(self, *inputs: Array, **options: Any) -> Array:
        context = local.context
        recorders = context.recorders
        values = [x._data if isinstance(x, Tensor) else x for x in inputs]
        dtype = values[0].dtype
        if (
            dtype not in _DTYPES
            or not all(x is None or (type(x) is np.ndarray and x.size and x.dtype == dtype) for x in values)
            or (recorders and (len(recorders) > 1 or not isinstance(recorders[0], GradientTape)))
            or context.overrides
        ):
            return self.formula(*inputs, **options)[0]
        with recycling_for(values[0].nbytes):
            result, *kept = self.forward(*values, **options)
        if not any(isinstance(x, Tensor) for x in inputs):
            return result
        output = wrap(result)
        offer(self.op, (*inputs, *map(wrap, kept)), {"count": len(inputs), "options": options}, output)
        return output

    def _kernel(self, *values: Array, count: int, options: dict[str, Any]) -> Array:
        return self.forward(*values[:count], **options)[0]

    def _rule(
        self, g: Array, values: list[Array], needed: list[bool], count: int, options: Any
    ) -> Sequence[Array]:
        if not isinstance(g, Tensor) and not any(isinstance(x, Tensor) for x in values):
            with recycling_for(max(g.nbytes, values[0].nbytes)):
                return self.backward(g, needed, *values, **options)
        # This backward pass is itself being differentiated or batched, so it has to be made of ops.
        wanted = {place: values[place] for place in range(count) if needed[place]}
        result = lambda given: self.formula(*(given.get(i, values[i]) for i in range(count)), **options)[0]
        (found,) = vjp(result, wanted)[1](g)
        return [found.get(place) for place in range(len(values))]


def into(ufunc: np.ufunc, x: Array, *others: Array) -> Array:
    """``ufunc(x, *others)``, in the memory of ``x`` if that is safe. The caller must drop ``x``."""
    if type(x) is np.ndarray and all(type(y) is np.ndarray and y.dtype == x.dtype for y in others):
        return ufunc(x, *others, out=x)
    return ufunc(x, *others)
