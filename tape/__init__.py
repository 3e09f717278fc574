"""Tape: automatic differentiation for the NumPy code you already have."""

from tape import gradients, nn, numpy, optim, random, registry
from tape.backends.base import Backend
from tape.backends.logging_device import LoggingDevice
from tape.checkpoints import load, restore, save
from tape.compiler import FallbackWarning, TensorSpec, function
from tape.creation import tensor
from tape.errors import TapeError
from tape.interop import export, from_jax, to_jax
from tape.parallel import ParallelDevice
from tape.placement import device, devices, register_device
from tape.recording.accumulator import ForwardAccumulator
from tape.recording.anomalies import detect_anomaly
from tape.recording.gradient_tape import GradientTape
from tape.registry import override_gradient, register_gradient
from tape.tensors import Tensor
from tape.transforms.checking import check_grads
from tape.transforms.custom_functions import custom_gradient, grad_pass_through
from tape.transforms.custom_ops import register_op
from tape.transforms.forward import jvp
from tape.transforms.loops import scan
from tape.transforms.mapping import vmap
from tape.transforms.matrices import hessian, jacobian, ravel
from tape.transforms.recomputing import recompute_grad
from tape.transforms.reverse import grad, hvp, stop_gradient, value_and_grad, vjp
from tape.variables import Variable
lazy from tape import scipy as scipy

__all__ = [
    "Backend", "FallbackWarning", "ForwardAccumulator", "GradientTape", "LoggingDevice", "ParallelDevice",
    "TapeError", "Tensor", "TensorSpec", "Variable", "check_grads", "custom_gradient", "detect_anomaly",
    "device", "devices", "export", "from_jax", "function", "grad", "grad_pass_through", "gradients",
    "hessian", "hvp", "jacobian", "jvp", "load", "nn", "numpy", "optim", "override_gradient", "random",
    "ravel", "recompute_grad", "register_device", "register_gradient", "register_op", "registry", "restore",
    "save", "scan", "stop_gradient", "tensor", "to_jax", "value_and_grad", "vjp", "vmap",
]  # fmt: skip
