"""The functions of ``tape.nn``, beside their definitions in plain NumPy."""

import numpy as np
from scipy import special

from tape import nn
from tests.op_table import Row, positive, values

EXTREMES = np.array([-800.0, -30.0, 0.0, 1e-9, 30.0, 800.0])
LABELS = np.array([2, 0, -100, 2])
SEEN = np.array([[True, False, True], [False, False, False]])


def activation(function, reference):
    return Row(
        f"nn.{function.__name__}",
        function,
        [(values(2, 3),)],
        [(EXTREMES,), (values(3).astype("f4"),)],
        reference,
    )


def windows(x, size, stride, padding, dilation, fill=0):
    """(batch, channels, rows, columns, window height, window width)."""
    x = np.pad(x, [(0, 0), (0, 0), *padding], constant_values=fill)
    spans = [d * (n - 1) + 1 for n, d in zip(size, dilation)]
    every = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    return every[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv(x, w, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    parts = np.split(windows(x, w.shape[2:], stride, padding, dilation), groups, 1)
    return np.concatenate(
        [np.einsum("nchwij,ocij->nohw", *pair) for pair in zip(parts, np.split(w, groups))], 1
    )


def standardized(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def smoothed_cross_entropy(x, weight):
    kept = LABELS >= 0
    shares = 0.9 * np.eye(3)[LABELS[kept]] + 0.1 / 3
    return -np.sum(shares * weight * special.log_softmax(x[kept], 1)) / weight[LABELS[kept]].sum()


def attention(q, k, v, seen):
    weights = np.exp(q @ k.mT / np.sqrt(q.shape[-1])) * seen
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


def row(name, function, reference, *sample, edges=()):
    return Row(f"nn.{name}", function, [sample], edges, reference)


QKV = values(2, 2, 4), values(2, 3, 4), values(3, 2)
ROWS = [
    activation(nn.relu, lambda x: np.maximum(x, 0)),
    activation(nn.leaky_relu, lambda x: np.maximum(x, 0.01 * x)),
    activation(nn.elu, lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0))),
    activation(nn.tanh, np.tanh),
    activation(nn.sigmoid, special.expit),
    activation(nn.logsigmoid, special.log_expit),
    activation(nn.silu, lambda x: x * special.expit(x)),
    activation(nn.softplus, lambda x: np.logaddexp(x, 0)),
    activation(nn.gelu, lambda x: x * special.ndtr(x)),
    activation(nn.softmax, lambda x: special.softmax(x, -1)),
    activation(nn.log_softmax, lambda x: special.log_softmax(x, -1)),
    row(
        "gelu_tanh",
        lambda x: nn.gelu(x, "tanh"),
        lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        values(5),
        edges=[(EXTREMES,)],
    ),
    row(
        "linear",
        nn.linear,
        lambda x, w, b: x @ w.T + b,
        values(2, 2, 3),
        values(4, 3),
        values(4),
        edges=[(values(3), values(4, 3), values(4))],
    ),
    row("embedding", nn.embedding, lambda rows, w: w[rows], np.array([[1, 0], [1, 2]]), values(20, 2)),
    row(
        "conv2d",
        lambda x, w, b: nn.conv2d(x, w, b, stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2),
        lambda x, w, b: conv(x, w, (2, 1), ((1, 1), (2, 2)), (1, 2), 2) + b[:, None, None],
        values(2, 4, 4, 3),
        values(6, 2, 2, 2),
        values(6),
    ),
    row(
        "conv2d_dilated",
        lambda x, w: nn.conv2d(x, w, padding=(1, 2), dilation=(1, 2), groups=2),
        lambda x, w: conv(x, w, (1, 1), ((1, 1), (2, 2)), (1, 2), 2),
        values(2, 4, 3, 2),
        values(6, 2, 3, 2),
    ),
    row(
        "conv2d_valid",
        nn.conv2d,
        conv,
        values(8, 2, 3, 3),
        values(3, 2, 2, 1),
        edges=[(values(0, 2, 3, 3), values(3, 2, 2, 1))],
    ),
    row(
        "conv2d_depthwise",
        lambda x, w: nn.conv2d(x, w, groups=2),
        lambda x, w: conv(x, w, groups=2),
        values(1, 2, 3, 3),
        values(2, 1, 2, 2),
    ),
    row(
        "pool_global",
        lambda x: nn.max_pool2d(x, (2, 3)) + nn.avg_pool2d(x, (2, 3)),
        lambda x: (x.max((2, 3)) + x.mean((2, 3)))[..., None, None],
        values(2, 2, 2, 3),
    ),
    row(
        "conv1d_same",
        lambda x, w: nn.conv1d(x, w, padding="same"),
        lambda x, w: conv(x[None, :, None], w[:, :, None], padding=((0, 0), (1, 2)))[0, :, 0],
        values(2, 5),
        values(3, 2, 4),
    ),
    row(
        "max_pool2d",
        lambda x: nn.max_pool2d(x, (3, 2), 2, (1, 0), ceil_mode=True),
        lambda x: windows(x, (3, 2), (2, 2), ((1, 1), (0, 1)), (1, 1), -np.inf).max((4, 5)),
        values(2, 2, 5, 3),
    ),
    row(
        "max_pool1d",
        lambda x: nn.max_pool1d(x, 2),
        lambda x: x.reshape(-1, 2, 2, 2).max(-1),
        values(8, 2, 4),
        edges=[(np.arange(16).reshape(2, 2, 4),)],
    ),
    row(
        "avg_pool2d",
        lambda x: nn.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        lambda x: np.nanmean(windows(x, (3, 3), (2, 2), ((1, 1), (1, 1)), (1, 1), np.nan), (4, 5)),
        values(2, 2, 4, 3),
    ),
    row(
        "avg_pool1d",
        lambda x: nn.avg_pool1d(x, 2),
        lambda x: x[:, :4].reshape(2, 2, 2).mean(-1),
        values(2, 5),
    ),
    row(
        "layer_norm",
        lambda x, w, b: nn.layer_norm(x, (2, 3), w, b),
        lambda x, w, b: standardized(x, (1, 2)) * w + b,
        values(2, 2, 3),
        values(2, 3),
        values(2, 3, seed=1),
    ),
    row(
        "batch_norm_training",
        lambda x, w, b: nn.batch_norm(x, None, None, w, b, training=True),
        lambda x, w, b: standardized(x, (0, 2)) * w[:, None] + b[:, None],
        values(3, 2, 2),
        values(2),
        positive(2),
    ),
    row(
        "batch_norm",
        nn.batch_norm,
        lambda x, m, v: (x - m) / np.sqrt(v + 1e-5),
        values(3, 2),
        values(2),
        positive(2),
    ),
    row(
        "cross_entropy",
        nn.cross_entropy,
        lambda x, y: -np.take_along_axis(special.log_softmax(x, 1), y[:, None], 1).mean(),
        values(2, 3, 2),
        np.array([[0, 2], [1, 1]]),
        edges=[(np.float32([[1000, -1000, -np.inf]]), np.uint8([1]))],
    ),
    row(
        "cross_entropy_smoothed",
        lambda x, w: nn.cross_entropy(x, LABELS, w, label_smoothing=0.1),
        smoothed_cross_entropy,
        values(4, 3),
        positive(3),
    ),
    row(
        "cross_entropy_shares",
        lambda x, p: nn.cross_entropy(x, p, reduction="none"),
        lambda x, p: -np.sum(p * special.log_softmax(x, 1), 1),
        values(2, 3),
        positive(2, 3),
    ),
    row("mse_loss", nn.mse_loss, lambda x, y: np.mean((x - y) ** 2), values(3), positive(3)),
    row(
        "binary_cross_entropy_with_logits",
        nn.binary_cross_entropy_with_logits,
        lambda x, p: np.mean(np.logaddexp(x, 0) - p * x),
        values(6),
        positive(6) / 3,
        edges=[(EXTREMES, positive(6) / 3)],
    ),
    row(
        "attention_masked",
        lambda *qkv: nn.scaled_dot_product_attention(*qkv, SEEN),
        lambda *qkv: attention(*qkv, SEEN),
        *QKV,
    ),
    row(
        "attention_causal",
        lambda *qkv: nn.scaled_dot_product_attention(*qkv, is_causal=True),
        lambda *qkv: attention(*qkv, np.tri(2, 3)),
        *QKV,
    ),
]
