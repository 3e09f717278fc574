"""The tape that a transform makes for itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.context import Recorder
from tape.recording.gradient_tape import GradientTape
from tape.recording.results import Request
from tape.tensors import Tensor, wrap


class PrivateTape(GradientTape):
    """It is always the innermost recorder, and watches ``sources`` alone."""

    def __init__(self, sources: Sequence[Tensor], persistent: bool = False) -> None:
        super().__init__(persistent, False)
        # A function is free to write to its arguments: the derivative is by what it was given.
        given, nodes = [], []
        for source in sources:
            data = source._data
            given.append(wrap(data, source._key))
            if isinstance(data, np.ndarray) and not data.ndim and source._link is None:
                source._data = data[()]  # NumPy's scalars compute faster than its 0-d arrays
            nodes.append([self._trace.add_leaf(source)])
        self.request = Request(self._trace, given, nodes)

    def _position(self, recorders: Sequence[Recorder]) -> None:
        return None

    def pull_back(self, seeds: Sequence[tuple[Tensor, Any]]) -> list[Tensor]:
        """The gradient of each source, given one for each output in the backward pass's convention."""
        tracked = [(node, seed) for output, seed in seeds if (node := self.target_node(output))]
        return self.request.gradients(tracked, consume=not self.persistent)
