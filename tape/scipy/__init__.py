"""A drop-in for ``scipy``, whose ``special``, ``linalg``, ``stats`` and ``fft`` also take tensors."""

import importlib
import importlib.util
from typing import Any

import scipy as _scipy

from tape import registry as _registry

_registry.load_everything()


def __getattr__(name: str) -> Any:
    if name.startswith("__") and name != "__version__":
        raise AttributeError(name)
    if importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    return getattr(_scipy, name)
