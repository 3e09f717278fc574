"""A drop-in for ``scipy``, whose ``special``, ``linalg``, ``stats`` and ``fft`` also take tensors."""

import importlib
import sys
from typing import Any

import scipy as _scipy

from tape import registry as _registry
from tape.scipy._forwarding import OtherSubpackages as _OtherSubpackages

_registry.load_everything()
sys.meta_path.append(_OtherSubpackages())


def __getattr__(name: str) -> Any:
    if name in ("special", "linalg", "stats", "fft"):
        return importlib.import_module(f"{__name__}.{name}")
    if name.startswith("__") and name != "__version__":
        raise AttributeError(name)
    return getattr(_scipy, name)
