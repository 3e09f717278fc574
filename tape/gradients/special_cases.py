"""Patching a formula at the few points where it fails, at no cost to arrays that have none."""

import numpy as np

from tape import ops
from tape.tensors import Array, Tensor


def never(condition: Array) -> bool:
    """Whether ``condition`` is known to be false everywhere.

    A tensor's value is never consulted: it may be batched, or differ when a compiled graph runs again.
    """
    return not isinstance(condition, Tensor) and not np.count_nonzero(condition)


def patched(x: Array, condition: Array, replacement: Array) -> Array:
    """``x`` with ``replacement`` where ``condition`` holds."""
    return x if never(condition) else ops.where(condition, replacement, x)
