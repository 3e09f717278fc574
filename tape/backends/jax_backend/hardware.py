"""JAX's devices under Tape's names."""

from typing import Any

import jax

from tape.errors import TapeValueError

PLATFORMS = {"gpu": "gpu", "tpu": "tpu", "jax:cpu": "cpu"}
"""JAX's platform for each prefix of a name."""

_REMEDIES = {
    "gpu": "For an NVIDIA GPU, install JAX's plugin with `pip install 'jax[cuda13]'` and check the driver.",
    "tpu": "On a TPU machine, install JAX's plugin with `pip install 'jax[tpu]'`.",
    "jax:cpu": "For more CPU devices, set the environment variable JAX_NUM_CPU_DEVICES before Python starts.",
}


def _on_platform(prefix: str) -> list[Any]:
    try:
        return list(jax.devices(PLATFORMS[prefix]))
    except RuntimeError:
        return []


def by_name() -> dict[str, Any]:
    """Every device, those of other processes included."""
    return {f"{p}:{i}": device for p in PLATFORMS for i, device in enumerate(_on_platform(p))}


def find(name: str) -> list[Any]:
    """The device with this name, or all those of a platform such as ``"gpu"``."""
    known = by_name()
    found = [device for key, device in known.items() if name in (key, key.rpartition(":")[0])]
    if found:
        return found
    prefix = name if name in PLATFORMS else name.rpartition(":")[0]
    remedy = _REMEDIES.get(prefix, "Name one of those.")
    if prefix in PLATFORMS:
        try:
            jax.devices(PLATFORMS[prefix])
        except RuntimeError as error:
            remedy += f" JAX says: {error}"
    raise TapeValueError(f"There is no device {name!r}. JAX's devices are {list(known)}. {remedy}")


def name_of(device: Any) -> str:
    """Tape's name for one of JAX's devices."""
    return next(name for name, known in by_name().items() if known == device)


def from_dlpack(x: Any) -> tuple[str, Any]:
    """A private copy of another library's array, and the name of the device that holds it."""
    with jax.enable_x64(True):
        buffer = jax.numpy.array(jax.dlpack.from_dlpack(x), copy=True).block_until_ready()
        return name_of(buffer.device), jax.device_put(buffer, buffer.device)
