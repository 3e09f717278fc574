"""The backend of one JAX device, or of several that act as one."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tape.backends.base import Backend, Executable
from tape.backends.jax_backend import hardware, indexing, kernels, linalg, special  # noqa: F401 - for KERNELS
from tape.backends.jax_backend.eager import EagerOps
from tape.backends.jax_backend.executable import JaxExecutable
from tape.errors import TapeTypeError, TapeValueError
from tape.graph import Graph


class JaxBackend(Backend):
    """Keeps ``jax.Array`` buffers, which it lays out as ``sharding`` says when they arrive."""

    def __init__(self, name: str, sharding: Any) -> None:
        self.name = name
        self.sharding = sharding
        self.platform = next(iter(sharding.device_set)).platform
        self.is_local = sharding.is_fully_addressable  # all its devices are this process's
        # Over a mesh, only running an op shows how its result is laid out.
        self.compiles_each_op = not isinstance(sharding, jax.sharding.NamedSharding)
        self.ops = EagerOps(self.check_dtype)

    def __repr__(self) -> str:
        return f"<device {self.name}>"

    def has_dtype(self, dtype: np.dtype[Any]) -> bool:
        return dtype.char not in ("gGdD" if self.platform == "tpu" else "gG")

    def check_dtype(self, dtype: np.dtype[Any]) -> None:
        """Raise unless the device can compute with ``dtype``."""
        if self.has_dtype(dtype):
            return
        if dtype.char in "gG":
            raise TapeTypeError(f"{self.name!r} has no {dtype}. Cast to float64, or use the device 'cpu'.")
        raise TapeTypeError(
            f"{self.name!r} has no {dtype}: a TPU computes in 32 bits at most. Make tensors, and the arrays "
            "that meet them, float32 or bfloat16, with dtype=np.float32 or .astype(np.float32)."
        )

    def from_numpy(self, array: np.ndarray[Any, Any]) -> Any:
        self.check_dtype(array.dtype)
        with jax.enable_x64(True):  # JAX may keep the array that it is given, so it gets a copy
            return jax.device_put(np.array(array, order="C"), self.sharding)

    def to_numpy(self, buffer: Any) -> np.ndarray[Any, Any]:
        return np.asarray(buffer)

    def wait(self, buffer: Any) -> None:
        buffer.block_until_ready()

    def send(self, buffer: Any, target: Backend) -> Any:
        if not (isinstance(target, JaxBackend) and self.is_local and target.is_local):
            return super().send(buffer, target)
        target.check_dtype(buffer.dtype)
        with jax.enable_x64(True):  # a shared buffer would be lost to one side when the other donates it
            return jax.device_put(buffer, target.sharding, may_alias=False)

    def run(
        self, op_type: str, kernel: Callable[..., Any], inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> Any:
        result = self.ops.run(op_type, kernel, inputs, attrs)
        return super().run(op_type, kernel, inputs, attrs) if result is None else result

    def run_in_place(
        self, op_type: str, kernel: Callable[..., Any], inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> Any:
        result = self.ops.run(op_type, kernel, inputs, attrs, donate=True)
        return super().run(op_type, kernel, inputs, attrs) if result is None else result

    def compile(self, graph: Graph) -> Executable:
        return JaxExecutable(self, graph)


def single(name: str) -> JaxBackend:
    """The backend of the device ``name``."""
    (device,) = hardware.find(name)
    if device.process_index != jax.process_index():
        own = [key for key, other in hardware.by_name().items() if other.process_index == jax.process_index()]
        raise TapeValueError(
            f"{name!r} belongs to process {device.process_index}. Use one of this process's, {own}, "
            "or a tape.ParallelDevice that spans the processes."
        )
    return JaxBackend(name, jax.sharding.make_single_device_sharding(device))
