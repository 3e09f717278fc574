"""Forward-mode derivatives of functions."""

from collections.abc import Callable, Sequence
from typing import Any

from tape import placement
from tape.recording.accumulator import ForwardAccumulator
from tape.transforms.arguments import (
    as_given,
    fresh_sources,
    nest_as_given,
    output_tensors,
    paired,
    split_aux,
)


def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """``f(*primals)`` and its derivative along ``tangents``. With ``has_aux``, aux is a third result.

    >>> import numpy as np, tape
    >>> tape.jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    (np.float64(6.0), np.float64(3.0))
    """
    leaves, structure, given = paired(primals, tangents)
    sources = fresh_sources(leaves, structure, "primals")
    arguments = structure.unflatten(sources)
    with (
        ForwardAccumulator(arguments, structure.unflatten(given)) as accumulator,
        placement.Following(leaves),
    ):
        result, aux = split_aux(f(*arguments), has_aux)
        outputs, nesting = output_tensors(result)
    everything = [*leaves, *given]
    slopes = as_given(accumulator.jvp(outputs), everything)
    pair = nesting.unflatten(as_given(outputs, everything)), nesting.unflatten(slopes)
    return (*pair, nest_as_given(aux, everything)) if has_aux else pair
