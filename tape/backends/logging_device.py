"""A device that reports each op which it runs."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tape.backends.base import Backend
from tape.backends.names import Device, find_backend

Shapes = tuple[tuple[int, ...], ...]

_numbers = itertools.count()


class LoggedOp(NamedTuple):
    """One op that a ``LoggingDevice`` ran."""

    op_type: str
    input_shapes: Shapes
    output_shapes: Shapes
    seconds: float

    def __str__(self) -> str:
        inputs, outputs = (", ".join(map(str, shapes)) for shapes in (self.input_shapes, self.output_shapes))
        return f"{self.op_type} {inputs} -> {outputs} in {self.seconds * 1e6:.0f} us"


class LoggingDevice(Backend):
    """Wraps any device, and calls ``report`` with a ``LoggedOp`` for each op, forward and backward.

    A compiled function runs op by op here, so the log shows what is left after its graph is optimised.

    >>> import tape
    >>> x = tape.tensor([1.0, 2.0], device=tape.LoggingDevice("cpu"))
    >>> y = x * 3
    multiply (2,), () -> (2,) in ... us
    """

    def __init__(self, device: Device = "cpu", report: Callable[[LoggedOp], Any] = print) -> None:
        self.inner = find_backend(device)
        self.report = report
        self.name = f"logging:{next(_numbers)}({self.inner.name})"

    def from_numpy(self, array: np.ndarray[Any, Any]) -> Any:
        return self.inner.from_numpy(array)

    def to_numpy(self, buffer: Any) -> np.ndarray[Any, Any]:
        return self.inner.to_numpy(buffer)

    def to_host(self, buffer: Any) -> np.ndarray[Any, Any]:
        return self.inner.to_host(buffer)

    def wait(self, buffer: Any) -> None:
        self.inner.wait(buffer)

    def run(
        self, op_type: str, kernel: Callable[..., Any], inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> Any:
        start = time.perf_counter()
        result = self.inner.run(op_type, kernel, inputs, attrs)
        outputs = result if isinstance(result, tuple) else (result,)
        for output in outputs:
            self.wait(output)
        seconds = time.perf_counter() - start
        self.report(LoggedOp(op_type, _shapes(inputs), _shapes(outputs), seconds))
        return result


def _shapes(values: Sequence[Any]) -> Shapes:
    return tuple(getattr(x, "shape", ()) for x in values)
