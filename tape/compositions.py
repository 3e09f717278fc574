"""Marking a composition of ops as worth running in one piece, where each op would be a pass over memory."""

import functools
from collections.abc import Callable
from typing import Any

from tape.tensors import Array

Formula = Callable[..., Array]

accelerators: list[Callable[..., Array]] = []
"""``tape.compiler`` puts here what runs a composition that recurs as native code."""

_LARGE = 16_384  # elements


def composite(formula: Formula) -> Formula:
    """Decorate a pure function of arrays (or ``None``) and hashable keyword options, with one new result.

    Nothing about it changes but the speed and the rounding: a tape still records each of its ops.
    """

    @functools.wraps(formula, updated=())
    def run(*arrays: Array, **options: Any) -> Array:
        for x in arrays:
            if getattr(x, "size", 0) >= _LARGE:
                return accelerators[0](formula, arrays, options)
        return formula(*arrays, **options)

    return run
