"""Formulas that several suites use, written against the namespace `xp`."""


def sigmoid(xp, x):
    return 1 / (1 + xp.exp(-x))


def log_sum_exp(xp, x):
    """Over the last axis."""
    top = xp.max(x, axis=-1, keepdims=True)
    return xp.log(xp.sum(xp.exp(x - top), axis=-1)) + top[..., 0]


def softmax(xp, x):
    """Over the last axis."""
    weights = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return weights / xp.sum(weights, axis=-1, keepdims=True)


def cross_entropy(xp, logits, one_hot):
    return xp.mean(log_sum_exp(xp, logits) - xp.sum(logits * one_hot, axis=-1))


def network(activation, params, x):
    """Dense layers `[w1, b1, w2, b2, ...]`, with no activation after the last."""
    for i in range(0, len(params) - 2, 2):
        x = activation(x @ params[i] + params[i + 1])
    return x @ params[-2] + params[-1]
