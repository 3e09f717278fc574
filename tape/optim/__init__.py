"""Optimizers, with PyTorch's argument names and numerics.

Everything that a step changes, and the learning rate, lives in variables on the parameters' device.
So ``tape.function`` compiles the update along with the rest of the step, and a checkpoint holds it all.
"""

from tape.optim.adam import Adam, AdamW
from tape.optim.base import Optimizer
from tape.optim.clipping import clip_by_global_norm
from tape.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "clip_by_global_norm"]
