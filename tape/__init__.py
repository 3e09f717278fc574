"""Tape: automatic differentiation for the NumPy code you already have."""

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
