"""The names of devices."""

import importlib
import importlib.util
import re
from typing import Any

from tape.backends.base import Backend
from tape.backends.numpy_backend import CPU
from tape.errors import TapeError, TapeTypeError, TapeValueError

_JAX_NAME = re.compile(r"(gpu|tpu|jax:cpu)(?::(\d+))?")

_backends: dict[str, Backend] = {"cpu": CPU}
_registered: list[str] = []


class Wrapper:
    """An object that stands for a device, and has more to offer its user than a backend."""

    backend: Backend


Device = str | Backend | Wrapper


class MissingJaxError(TapeError, ImportError):
    """A feature needs JAX, which is not installed."""


def jax_module(name: str, purpose: str) -> Any:
    """One of Tape's modules that import JAX. ``purpose`` is what to blame if JAX is missing."""
    try:
        importlib.import_module("jax")
    except ImportError as error:
        raise MissingJaxError(
            f"{purpose} needs JAX, which could not be imported ({error}). Install it with "
            "`pip install 'tape-autodiff[jax]'`, and add 'jax[cuda13]' for an NVIDIA GPU or 'jax[tpu]' for a TPU."
        ) from error
    return importlib.import_module(name, "tape.backends.jax_backend")


def devices() -> list[str]:
    """The names of the devices: ``"cpu"``, then JAX's if it is installed, then the registered ones."""
    found = jax_module(".hardware", "Listing devices").by_name() if importlib.util.find_spec("jax") else ()
    return list(dict.fromkeys(["cpu", *found, *_registered]))


def find_backend(device: Device) -> Backend:
    """The backend that a name stands for. A backend stands for itself, and becomes known by its name."""
    if isinstance(device, Wrapper):
        return device.backend
    if isinstance(device, Backend):
        if _backends.get(device.name) is not device:
            _claim(device.name or type(device).__name__, device)
        return device
    if not isinstance(device, str):
        raise TapeTypeError(f"A device is a name such as 'gpu:0', or a tape.Backend, not {device!r}.")
    if device in _backends:
        return _backends[device]
    match = _JAX_NAME.fullmatch(device)
    if match is None:
        hint = " An NVIDIA GPU is named 'gpu:0'." if device.startswith("cuda") else ""
        raise TapeValueError(f"There is no device {device!r}. The devices are {devices()}.{hint}")
    name = f"{match[1]}:{int(match[2] or 0)}"
    if name not in _backends:
        _backends.setdefault(name, jax_module(".device", f"The device {name!r}").single(name))
    return _backends[name]


def register_device(name: str, backend: Backend) -> None:
    """Make ``backend`` available as the device ``name``."""
    if not isinstance(name, str) or not name or not isinstance(backend, Backend):
        raise TapeTypeError(
            f"register_device takes a name and an instance of a tape.Backend subclass, not {name!r} and {backend!r}."
        )
    _claim(name, backend)
    _registered.append(name)


def _claim(name: str, backend: Backend) -> None:
    if _backends.get(name, backend) is not backend or _JAX_NAME.fullmatch(name):
        raise TapeValueError(
            f"The name {name!r} belongs to another device. Give this one its own with tape.register_device."
        )
    if backend.name != name and _backends.get(backend.name) is backend:
        raise TapeValueError(f"This backend is already the device {backend.name!r}. Make a second instance.")
    backend.name = name
    _backends[name] = backend
