"""Tape: automatic differentiation for the NumPy code you already have."""

import importlib
from typing import Any

from tape import gradients, numpy, registry
from tape.creation import tensor
from tape.errors import TapeError
from tape.recording.accumulator import ForwardAccumulator
from tape.recording.anomalies import detect_anomaly
from tape.recording.gradient_tape import GradientTape
from tape.registry import override_gradient, register_gradient
from tape.tensors import Tensor
from tape.transforms.checking import check_grads
from tape.transforms.custom_functions import custom_gradient, grad_pass_through
from tape.transforms.custom_ops import register_op
from tape.transforms.forward import jvp
from tape.transforms.mapping import vmap
from tape.transforms.matrices import hessian, jacobian, ravel
from tape.transforms.recomputing import recompute_grad
from tape.transforms.reverse import grad, hvp, stop_gradient, value_and_grad, vjp
from tape.variables import Variable

__all__ = [
    "ForwardAccumulator", "GradientTape", "TapeError", "Tensor", "Variable", "check_grads", "custom_gradient",
    "detect_anomaly", "grad", "grad_pass_through", "gradients", "hessian", "hvp", "jacobian", "jvp", "numpy",
    "override_gradient", "ravel", "recompute_grad", "register_gradient", "register_op", "registry",
    "stop_gradient", "tensor", "value_and_grad", "vjp", "vmap",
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
