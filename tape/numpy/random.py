"""``numpy.random``, with shuffles that work on tensors. For compiled draws, see ``tape.random``."""

from typing import Any

import numpy as np

from tape.numpy._mirror import forwarding
from tape.numpy._selection import take
from tape.tensors import Tensor

__all__ = list(np.random.__all__)
__getattr__ = forwarding(np.random)


def _shuffled(x: Tensor, permutation: Any, axis: int = 0) -> Any:
    return take(x, permutation(x.shape[axis]), axis)


def _shuffle(x: Any, owner: Any, **options: Any) -> None:
    # NumPy would swap the rows of a tensor through views, and so lose some.
    if isinstance(x, Tensor):
        x[...] = _shuffled(x, owner.permutation, **options)
    else:
        owner.shuffle(x, **options)


def _permutation(x: Any, owner: Any, **options: Any) -> Any:
    if not isinstance(x, Tensor):
        return owner.permutation(x, **options)
    return _shuffled(x, owner.permutation, **options) if x.ndim else owner.permutation(int(x))


def shuffle(x: Any) -> None:
    """Reorder ``x`` along its first axis, in place."""
    _shuffle(x, np.random)


def permutation(x: Any) -> Any:
    """A reordered copy of ``x``, or of ``arange(x)``."""
    return _permutation(x, np.random)


class _Generator(np.random.Generator):
    def shuffle(self, x: Any, axis: int = 0) -> None:
        _shuffle(x, super(), axis=axis)

    def permutation(self, x: Any, axis: int = 0) -> Any:
        return _permutation(x, super(), axis=axis)


def default_rng(seed: Any = None) -> np.random.Generator:
    """NumPy's default generator, with the same draws."""
    if isinstance(seed, Tensor):
        seed = seed.tolist()
    return seed if isinstance(seed, _Generator) else _Generator(np.random.default_rng(seed).bit_generator)
