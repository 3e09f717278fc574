"""``ParallelDevice``: one program on many devices, in one process or several."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tape import placement
from tape.backends.base import Backend
from tape.backends.names import Wrapper, find_backend, jax_module
from tape.backends.numpy_backend import CPU
from tape.context import local
from tape.dispatch import as_operand
from tape.errors import TapeTypeError, TapeValueError
from tape.tensors import Tensor, wrap

_meshes: dict[str, Any] = {}


class ParallelDevice(Wrapper):
    """Several of JAX's devices that act as one.

    A tensor on it is one logical array, so a mean over a sharded batch is the mean of the whole batch,
    and the gradient of a variable is summed over the devices. Use it wherever a device's name goes.

    Args:
        devices: Names such as ``["gpu:0", "gpu:1"]``, or ``"gpu"``, ``"tpu"`` or ``"jax:cpu"`` for all of
            that kind. After ``jax.distributed.initialize`` they include those of the other processes.
    """

    def __init__(self, devices: str | Iterable[str]) -> None:
        names = list(devices) if isinstance(devices, Iterable) and not isinstance(devices, str) else [devices]
        if not all(isinstance(name, str) for name in names):
            raise TapeTypeError(f"ParallelDevice takes names such as ['gpu:0', 'gpu:1'], not {devices!r}.")
        mesh = jax_module(".sharded", "ParallelDevice").MeshBackend(names)
        self.backend: Backend = find_backend(_meshes.setdefault(mesh.name, mesh))
        self.name: str = mesh.name
        self.devices: list[str] = mesh.devices

    def __repr__(self) -> str:
        return f"ParallelDevice({self.devices})"

    def shard(self, x: Any) -> Tensor:
        """``x`` with its first axis split evenly over the devices. Every process passes the whole of it."""
        x = as_operand(x)
        shape, count = np.shape(x), len(self.devices)
        if not shape:
            raise TapeValueError("A scalar has no axis to shard. Use it as it is, and it is replicated.")
        if shape[0] % count:
            raise TapeValueError(
                f"A batch of {shape[0]} does not divide among {count} devices. Trim it to "
                f"{shape[0] - shape[0] % count} rows, or pad it to {shape[0] + -shape[0] % count}."
            )
        if not isinstance(x, Tensor):  # a recorder may keep what it is shown, so it gets a copy
            x = wrap(np.array(x) if local.context.recorders else x)
        return placement.move(x, self.backend, split=True)  # type: ignore[no-any-return]

    def gather(self, x: Tensor) -> Tensor:
        """The whole of ``x`` on the host, in every process. Gradients flow back through it."""
        if not isinstance(x, Tensor) or x.device != self.name:
            where = f"a tensor on {x.device!r}" if isinstance(x, Tensor) else f"a {type(x).__name__}"
            raise TapeValueError(f"gather takes a tensor on {self.name}, not {where}. Use .to_device('cpu').")
        return placement.move(x, CPU)  # type: ignore[no-any-return]
