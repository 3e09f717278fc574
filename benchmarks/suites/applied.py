"""Programs from statistics, physics, finance and learning, from 10 elements to 10 million."""

import numpy as np
from numpy import float32

from benchmarks.pieces import log_sum_exp, network, sigmoid, softmax
from benchmarks.suite import Suite, layers, normal

suite = Suite()


@suite.gradient(lambda rng: (normal(rng, 3, scale=0.1), normal(rng, 150)))
def garch(xp, params, returns):
    floor, shock, memory = xp.exp(params[0]), 0.2 * sigmoid(xp, params[1]), 0.8 * sigmoid(xp, params[2])
    variance, total = floor, 0
    for r in returns:
        total = total + xp.log(variance) + r * r / variance
        variance = floor + shock * r * r + memory * variance
    return total


@suite.gradient(lambda rng: (normal(rng, 3000, 40), normal(rng, 40, 5)))
def principal_components(xp, x, loadings):
    _, s, vh = xp.linalg.svd(x - xp.mean(x, axis=0), full_matrices=False)
    return xp.sum(s[:5]) + xp.sum((vh[:5] @ loadings) ** 2)


@suite.gradient(lambda rng: (normal(rng, 2000, 3, 3), normal(rng, 3)))
def elasticity(xp, strain, fibre):
    stretches = xp.linalg.eigvalsh(xp.swapaxes(strain, 1, 2) @ strain)
    return (
        xp.sum((stretches + 1) ** 0.65) + xp.sum(xp.linalg.det(strain) ** 2) + xp.sum((strain @ fibre) ** 2)
    )


def choices(rng):
    return [normal(rng, 6), normal(rng, 6, scale=0.3)], normal(rng, 1000, 4, 6), normal(rng, 100, 6)


@suite.gradient(choices)
def mixed_logit(xp, params, features, draws):
    utility = xp.einsum("nak,dk->nda", features, params[0] + draws * params[1])
    return -xp.sum(xp.log(xp.mean(softmax(xp, utility)[..., 0], axis=1)))


def flow_inputs(rng):
    return [p for _ in range(4) for p in layers(rng, 8, 64, 16, dtype=float32)], normal(
        rng, 512, 16, dtype=float32
    )


@suite.gradient(flow_inputs)
def normalising_flow(xp, params, x):
    volume = 0
    for start in range(0, len(params), 4):
        kept, moved = x[:, :8], x[:, 8:]
        h = network(xp.tanh, params[start : start + 4], kept)
        scale = xp.tanh(h[:, :8])
        x, volume = xp.concatenate([moved * xp.exp(scale) + h[:, 8:], kept], axis=1), volume + xp.sum(scale)
    return xp.sum(x * x) / 2 - volume


@suite.gradient(lambda rng: (normal(rng, 48, 48, 48, dtype=float32), normal(rng, 46, 46, 46, dtype=float32)))
def phase_field(xp, u, source):
    inner = u[1:-1, 1:-1, 1:-1]
    slopes = u[2:, 1:-1, 1:-1] - inner, u[1:-1, 2:, 1:-1] - inner, u[1:-1, 1:-1, 2:] - inner
    return xp.mean(sum(d * d for d in slopes) + (inner * inner - 1) ** 2 - source * inner)


def cameras(rng):
    pairs = rng.integers(30, size=60_000), rng.integers(5000, size=60_000)
    return [normal(rng, 30, 3, 3), normal(rng, 5000, 3)], *pairs, normal(rng, 60_000, 2)


@suite.gradient(cameras)
def bundle_adjustment(xp, params, camera, point, seen):
    rays = (params[0][camera] @ params[1][point][:, :, None])[:, :, 0]
    errors = rays[:, :2] / (rays[:, 2:] + 30) - seen
    return xp.sum(xp.log1p(xp.sum(errors * errors, axis=1)))


@suite.gradient(lambda rng: (normal(rng, 20), normal(rng, 500_000, 20)))
def credit_losses(xp, weights, factors):
    losses = sigmoid(xp, 2 * factors - 1) @ softmax(xp, weights)
    return xp.mean(xp.maximum(losses - 0.4, 0) ** 2)


@suite.gradient(lambda rng: (normal(rng, 256, 32), normal(rng, 256, 256)))
def subspace(xp, basis, data):
    for _ in range(4):
        basis = xp.linalg.qr(data @ basis)[0]
    return xp.sum((basis.T @ data) ** 2)


@suite.gradient(lambda rng: ([normal(rng, 40, 10, scale=0.3), normal(rng, 10)], normal(rng, 8, 50, 40)))
def random_field(xp, params, x):
    scores = x @ params[0]
    moves, alpha = params[1][:, None] * params[1], scores[:, 0]
    for t in range(1, x.shape[1]):
        alpha = log_sum_exp(xp, alpha[:, None, :] + moves) + scores[:, t]
    return xp.sum(log_sum_exp(xp, alpha))


@suite.gradient(lambda rng: (normal(rng, 1000, 1000, scale=0.02), np.eye(1000), normal(rng, 1000)))
def log_density(xp, root, identity, y):
    precision = root + identity
    return xp.sum(xp.linalg.solve(precision, y) ** 2) / 2 + xp.linalg.slogdet(precision)[1]


@suite.gradient(lambda rng: (normal(rng, 10), normal(rng, 10, 10)))
def portfolio(xp, logits, root):
    weights = softmax(xp, logits)
    risks = weights * (root @ (root.T @ weights))
    return xp.sum((risks / xp.sum(risks) - 0.1) ** 2)
