"""Several JAX devices that act as one, over ``jax.sharding``."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tape.backends.base import Backend
from tape.backends.jax_backend import hardware
from tape.backends.jax_backend.device import JaxBackend
from tape.errors import TapeValueError, user_line

_AXIS = "devices"


class MeshBackend(JaxBackend):
    """Replicates what arrives. XLA lays out each result, and adds the communication that it needs."""

    def __init__(self, names: Sequence[str]) -> None:
        devices = [device for name in names for device in hardware.find(name)]
        self.devices = [hardware.name_of(device) for device in devices]
        if len(set(devices)) < len(devices) or len({device.platform for device in devices}) != 1:
            raise TapeValueError(
                f"A ParallelDevice takes one or more distinct devices of one kind, not {self.devices}."
            )
        mesh = Mesh(np.array(devices), (_AXIS,))
        super().__init__(f"parallel({', '.join(self.devices)})", NamedSharding(mesh, PartitionSpec()))
        self.sharded = _Rows(self.name, NamedSharding(mesh, PartitionSpec(_AXIS)))
        self.replicate = jax.jit(lambda x: x, out_shardings=self.sharding)

    def from_numpy(self, array: np.ndarray[Any, Any]) -> Any:
        try:
            return super().from_numpy(array)
        except AssertionError as error:  # JAX compares the copies of all processes
            raise TapeValueError(
                f"The processes gave {self.name} different values for one array. Build it alike in each, "
                "for example from one random seed."
            ) from error

    def is_sharded(self, buffer: Any) -> bool:
        return not buffer.is_fully_replicated

    def to_numpy(self, buffer: Any) -> np.ndarray[Any, Any]:
        if self.is_sharded(buffer):
            raise TapeValueError(
                f"A value at {user_line()} is sharded over {self.name}, and does not leave it by itself. "
                "Use the ParallelDevice's .gather(x), or reduce over the first axis."
            )
        return np.asarray(buffer)

    def to_host(self, buffer: Any) -> np.ndarray[Any, Any]:
        with jax.enable_x64(True):
            return np.asarray(self.replicate(buffer) if self.is_sharded(buffer) else buffer)

    def adopts(self, other: Backend) -> bool:
        return other.name == "cpu"


class _Rows(JaxBackend):
    """The way in for arrays that are split along their first axis."""

    def from_numpy(self, array: np.ndarray[Any, Any]) -> Any:
        self.check_dtype(array.dtype)
        with jax.enable_x64(True):  # a process reads only the rows of its own devices
            return jax.make_array_from_callback(
                array.shape, self.sharding, lambda rows: np.array(array[rows])
            )
