"""PyTorch under NumPy's names.

PyTorch's own functions accept `axis=` and `keepdims=`, so nearly every name is bound straight to one of
them and costs nothing on top.
"""

import torch
from torch import *  # noqa: F403
from torch import fft, linalg  # noqa: F401

max = torch.amax
min = torch.amin
power = torch.pow
transpose = torch.permute
expand_dims = torch.unsqueeze
take_along_axis = torch.take_along_dim


def maximum(x, y):
    if isinstance(y, torch.Tensor):
        return torch.maximum(x, y)
    return torch.relu(x) if y == 0 else torch.clamp_min(x, y)


def sort(x, axis=-1):
    return torch.sort(x, axis).values
