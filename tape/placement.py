"""Which device holds a tensor."""

from typing import Any

from tape.errors import TapeValueError
from tape.tensors import Tensor, wrap


def _check(device: str | None) -> None:
    if device not in (None, "cpu"):
        raise TapeValueError(f"There is no device {device!r}. The devices are: 'cpu'.")


def place(data: Any, device: str | None) -> Tensor:
    """A tensor on ``device`` (by default the thread's current one) that takes over the NumPy ``data``."""
    _check(device)
    return wrap(data)


def to_device(x: Tensor, device: str) -> Tensor:
    """``x`` on ``device``. Gradients flow back through the move."""
    _check(device)
    return x
