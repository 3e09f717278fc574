"""Running a whole layer as one op, where that is all that anyone can see.

A layer's formula is a composition of ops. That is what gets compiled, batched, run on a device and
differentiated twice. But an eager step pays for each op with Python and with passes over memory, so when the
inputs are on the host and at most one tape is recording, the formula runs on the raw arrays and the tape gets
a single entry, with a backward function that is written out.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.context import local
from tape.dispatch import Family, Op, offer
from tape.gradients.partials import expand
from tape.gradients.rules import define, define_joint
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
        forward: A faster equal of ``formula`` for ndarrays. It may return ``()`` to decline a call.
        elementwise: The layer has one input and acts on each element alone, so a mask can pass through it.
        floats: How many of the inputs are floating-point arrays, if not all. The others are indices or masks.
    """

    def __init__(
        self,
        name: str,
        formula: Formula,
        backward: Formula,
        forward: Formula | None = None,
        elementwise: bool = False,
        floats: int | None = None,
    ) -> None:
        self.formula = formula
        self.floats = floats
        self.backward = backward
        self.forward = forward or formula
        self.op = Op(
            f"nn.{name}", self._kernel, Family.ELEMENTWISE if elementwise else Family.GENERAL, "*values"
        )
        rule = self._rule
        if elementwise:
            define(
                self.op,
                lambda g, values, shape, options: rule(expand(g, shape), values, [True], 1, options)[0],
            )
        else:
            define_joint(
                self.op, lambda g, values, needed, count, options: rule(g, values, needed, count, options)
            )

    def __call__(self, *inputs: Array, **options: Any) -> Array:
        values = [x._data if isinstance(x, Tensor) else x for x in inputs]
        results = self.forward(*values, **options) if _may_fuse(values, self.floats) else ()
        if not results:
            return self.formula(*inputs, **options)[0]
        if not any(isinstance(x, Tensor) for x in inputs):
            return results[0]
        output, *kept = map(wrap, results)
        offer(self.op, (*inputs, *kept), {"count": len(inputs), "options": options}, output)
        return output

    def _kernel(self, *values: Array, count: int, options: dict[str, Any]) -> Array:
        return self.formula(*values[:count], **options)[0]

    def _rule(
        self, g: Array, values: list[Array], needed: list[bool], count: int, options: Any
    ) -> Sequence[Array]:
        if not isinstance(g, Tensor) and not any(isinstance(x, Tensor) for x in values):
            return self.backward(g, needed, *values, **options)
        # This backward pass is itself being differentiated or batched, so it has to be made of ops.
        wanted = {place: values[place] for place in range(count) if needed[place]}
        result = lambda given: self.formula(*(given.get(i, values[i]) for i in range(count)), **options)[0]
        (found,) = vjp(result, wanted)[1](g)
        return [found.get(place) for place in range(len(values))]


def _may_fuse(values: Sequence[Any], floats: int | None) -> bool:
    context, dtype = local.context, values[0].dtype
    recorders = context.recorders
    if context.overrides or len(recorders) > 1 or (recorders and not isinstance(recorders[0], GradientTape)):
        return False
    on_host = all(x is None or (type(x) is np.ndarray and x.size) for x in values)
    return on_host and dtype in _DTYPES and all(x is None or x.dtype == dtype for x in values[:floats])


def into(ufunc: np.ufunc, x: Array, *others: Array) -> Array:
    """``ufunc(x, *others)``, in the memory of ``x`` if that is safe. The caller must drop ``x``."""
    if type(x) is np.ndarray and all(type(y) is np.ndarray and y.dtype == x.dtype for y in others):
        return ufunc(x, *others, out=x)
    return ufunc(x, *others)
