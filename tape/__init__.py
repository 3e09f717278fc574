"""Tape: automatic differentiation for the NumPy code you already have."""

import importlib
from typing import Any

from tape import gradients, numpy, registry
from tape.creation import tensor
from tape.errors import TapeError
from tape.recording.gradient_tape import GradientTape
from tape.registry import override_gradient, register_gradient
from tape.tensors import Tensor
from tape.transforms.reverse import grad, stop_gradient, value_and_grad
from tape.variables import Variable

__all__ = [
    "GradientTape", "TapeError", "Tensor", "Variable", "grad", "gradients", "numpy", "override_gradient",
    "register_gradient", "registry", "stop_gradient", "tensor", "value_and_grad",
]  # fmt: skip

_LAZY = {
    "function": "compiler", "TensorSpec": "compiler", "scan": "transforms.loops",
    "devices": "placement", "device": "placement", "register_device": "placement", "Backend": "backends.base",
    "LoggingDevice": "backends.logging_device", "ParallelDevice": "parallel", "to_jax": "interop",
    "from_jax": "interop", "export": "interop", "save": "checkpoints", "load": "checkpoints",
    "restore": "checkpoints", "optim": None, "nn": None, "random": None, "scipy": None,
}  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'tape' has no attribute {name!r}")
    module = importlib.import_module(f"tape.{_LAZY[name] or name}")
    globals()[name] = getattr(module, name) if _LAZY[name] else module
    return globals()[name]
