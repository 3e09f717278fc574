"""Gradient clipping."""

from typing import Any

import numpy as np

from tape import nests
from tape.creation import as_tensor
from tape.errors import TapeValueError
from tape.gradients.partials import cast
from tape.numpy._reductions import root_of
from tape.tensors import Array, Tensor, is_inexact


def clip_by_global_norm(gradients: Any, max_norm: Any) -> tuple[Any, Tensor]:
    """Scale a nest of gradients so that their joint norm is at most ``max_norm``.

    Returns the scaled nest and the norm that it had. The factor is PyTorch's,
    ``min(1, max_norm / (norm + 1e-6))``.

    >>> import tape
    >>> clipped, norm = tape.optim.clip_by_global_norm([tape.tensor(3.0), tape.tensor(4.0)], 1.0)
    >>> print(f"{norm} {clipped[0]:.2f} {clipped[1]:.2f}")
    5.0 0.60 0.80
    """
    if not isinstance(max_norm, Tensor) and not max_norm >= 0:
        raise TapeValueError(f"max_norm must not be negative, but it is {max_norm!r}.")
    leaves, structure = nests.flatten(gradients)
    leaves = [as_tensor(leaf) for leaf in leaves]
    total: Array = as_tensor(sum(map(_squared_norm, leaves), 0.0))
    norm = root_of(total)
    factor = np.minimum(max_norm / (norm + 1e-6), 1)
    factors = {dtype: factor.astype(dtype) for dtype in {x.dtype for x in leaves} if is_inexact(dtype)}
    return structure.unflatten([x * factors.get(x.dtype, factor) for x in leaves]), norm


def _squared_norm(x: Array) -> Array:
    # In float64: the gradients that most need clipping are those whose squares overflow float32.
    flat = cast(abs(x) if x.dtype.kind == "c" else x, np.dtype(np.float64)).reshape(-1)
    return flat @ flat
