"""What a device must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tape.graph import Graph


class Executable(Protocol):
    """A compiled graph."""

    host_ops: list[str]
    """The op types that run as NumPy kernels, outside the compiled code."""

    def run(self, *inputs: Any) -> tuple[Any, ...] | None:
        """The graph's outputs, or ``None`` if an input does not fit, a guard misses or an op fails."""


class Backend(ABC):
    """Holds arrays and runs ops on one device. Its buffers are immutable and have a shape and a dtype."""

    name: str

    @abstractmethod
    def from_numpy(self, array: np.ndarray[Any, Any]) -> Any:
        """Copy ``array`` to the device."""

    @abstractmethod
    def to_numpy(self, buffer: Any) -> np.ndarray[Any, Any]:
        """Bring ``buffer`` to the host."""

    @abstractmethod
    def run(
        self, op_type: str, kernel: Callable[..., Any], inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> Any:
        """Run one op on buffers, ndarrays and Python scalars. ``kernel`` is its NumPy definition."""

    @abstractmethod
    def compile(self, graph: Graph) -> Executable:
        """Prepare ``graph`` to run many times."""
