"""The functions that neural networks are made of, with PyTorch's layouts and argument names.

Each is composed of Tape's ops, so it can be differentiated to any order, compiled and run on any device.
"""

from tape.nn.activations import (
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    logsigmoid,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from tape.nn.attention import scaled_dot_product_attention
from tape.nn.convolution import conv1d, conv2d
from tape.nn.layers import dropout, embedding, linear
from tape.nn.losses import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from tape.nn.modules import Module
from tape.nn.normalization import batch_norm, layer_norm
from tape.nn.pooling import avg_pool1d, avg_pool2d, max_pool1d, max_pool2d

__all__ = [
    "Module", "avg_pool1d", "avg_pool2d", "batch_norm", "binary_cross_entropy_with_logits", "conv1d",
    "conv2d", "cross_entropy", "dropout", "elu", "embedding", "gelu", "layer_norm", "leaky_relu", "linear",
    "log_softmax", "logsigmoid", "max_pool1d", "max_pool2d", "mse_loss", "relu",
    "scaled_dot_product_attention", "sigmoid", "silu", "softmax", "softplus", "tanh",
]  # fmt: skip
