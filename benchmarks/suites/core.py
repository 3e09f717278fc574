"""Ten everyday objectives, from a chain of scalars to a transformer block."""

import numpy as np
from numpy import float32

from benchmarks.pieces import cross_entropy, log_sum_exp, network, sigmoid, softmax
from benchmarks.suite import Suite, layers, normal

suite = Suite()


@suite.gradient(lambda rng: ([np.array(0.3), np.array(0.6)],))
def scalar_chain(xp, params):
    x, a = params
    for _ in range(250):
        x = xp.sin(x) * a + x * 0.5
    return x


def classifier_inputs(rng, batch, *widths):
    one_hot = np.eye(widths[-1], dtype=float32)[rng.integers(widths[-1], size=batch)]
    return layers(rng, *widths, dtype=float32), normal(rng, batch, widths[0], dtype=float32), one_hot


@suite.gradient(lambda rng: classifier_inputs(rng, 256, 784, 512, 512, 10), name="mlp_large")
@suite.gradient(lambda rng: classifier_inputs(rng, 32, 64, 32, 10), name="mlp_small")
def mlp(xp, params, x, one_hot):
    return cross_entropy(xp, network(xp.tanh, params, x), one_hot)


def lstm_inputs(rng):
    xs, state = normal(rng, 30, 8, 32, dtype=float32), np.zeros((8, 32), float32)
    return layers(rng, 64, 128, dtype=float32), xs, state


@suite.gradient(lstm_inputs)
def lstm(xp, params, xs, state):
    w, b = params
    h = c = state
    for t in range(30):
        z = xp.concatenate([xs[t], h], axis=1) @ w + b
        keep, write, read = sigmoid(xp, z[:, :32]), sigmoid(xp, z[:, 32:64]), sigmoid(xp, z[:, 64:96])
        c = keep * c + write * xp.tanh(z[:, 96:])
        h = read * xp.tanh(c)
    return xp.mean(h**2)


@suite.gradient(lambda rng: (normal(rng, 25, scale=0.2), normal(rng, 2000, 25), np.sign(normal(rng, 2000))))
def logistic(xp, w, x, signs):
    return xp.mean(xp.log1p(xp.exp(-signs * (x @ w))))


def gmm_inputs(rng):
    return [normal(rng, 25), normal(rng, 25, 10), normal(rng, 25, 10, scale=0.1)], normal(rng, 1000, 10)


@suite.gradient(gmm_inputs)
def gmm(xp, params, x):
    logits, means, log_scales = params
    z = (x[:, None, :] - means) * xp.exp(-log_scales)
    joint = logits - xp.sum(log_scales, axis=-1) - 0.5 * xp.sum(z**2, axis=-1)
    return log_sum_exp(xp, logits) - xp.mean(log_sum_exp(xp, joint))


@suite.gradient(lambda rng: (normal(rng, 1_000_000),))
def logsumexp(xp, x):
    top = xp.max(x)
    return xp.log(xp.sum(xp.exp(x - top))) + top


def ode_inputs(rng):
    return [rng.uniform(0.5, 1, 4), normal(rng, 4, 4, scale=0.2) - np.eye(4)], rng.uniform(0.5, 1.5, 4)


@suite.gradient(ode_inputs)
def ode_rk4(xp, params, y):
    growth, interaction = params
    dt = 0.05

    def slope(y):
        return y * (growth + interaction @ y)

    for _ in range(50):
        k1 = slope(y)
        k2 = slope(y + dt / 2 * k1)
        k3 = slope(y + dt / 2 * k2)
        k4 = slope(y + dt * k3)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return xp.sum(y**2)


@suite.gradient(lambda rng: (normal(rng, 1000),))
def rosenbrock(xp, x):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def layer_norm(xp, x, gain, bias):
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred**2, axis=-1, keepdims=True) + 1e-5) * gain + bias


def attention_inputs(rng):
    projections = [normal(rng, 64, 64, scale=1 / 8, dtype=float32) for _ in range(4)]
    norms = [np.full(64, value, float32) for value in (1, 0, 1, 0)]
    params = projections + norms + layers(rng, 64, 256, 64, dtype=float32)
    return params, normal(rng, 8, 64, 64, dtype=float32)


@suite.gradient(attention_inputs)
def attention(xp, params, x):
    """One block with a single head."""
    query, key, value, output, gain1, bias1, gain2, bias2, *dense = params
    h = layer_norm(xp, x, gain1, bias1)
    weights = softmax(xp, (h @ query) @ xp.swapaxes(h @ key, 1, 2) / 8)
    x = x + weights @ (h @ value) @ output
    x = x + network(lambda z: xp.maximum(z, 0), dense, layer_norm(xp, x, gain2, bias2))
    return xp.mean(x**2)
