"""Programs on arrays of a quarter of a million to eight million elements, where memory and BLAS set the pace."""

import numpy as np
from numpy import float32

from benchmarks.pieces import log_sum_exp, network, softmax
from benchmarks.suite import Suite, layers, normal

suite = Suite(engines=["tape", "tape.function", "torch", "jax.jit"])


@suite.gradient(
    lambda rng: (normal(rng, 40, scale=0.1), normal(rng, 200_000, 40), rng.random(200_000).round())
)
def tall_logistic(xp, w, x, y):
    z = x @ w
    return xp.mean(xp.logaddexp(z, z * 0) - y * z) + 0.01 * xp.sum(w**2)


@suite.gradient(lambda rng: (normal(rng, 1500, 1500), normal(rng, 1500, 1500)))
def total_variation(xp, u, noisy):
    down, across = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
    return xp.sum((u - noisy) ** 2) + xp.sum(xp.sqrt(down**2 + across**2 + 1e-3))


@suite.gradient(lambda rng: (normal(rng, 1500, 2), rng.random((1500, 1500))))
def t_sne(xp, points, affinities):
    near = 1 / (1 + xp.sum((points[:, None] - points[None]) ** 2, axis=-1))
    return -xp.sum(affinities * xp.log(near / xp.sum(near)))


def ratings_inputs(rng):
    pairs = (rng.integers(count, size=300_000) for count in (5000, 2000))
    return [normal(rng, 5000, 16), normal(rng, 2000, 16)], *pairs, normal(rng, 300_000)


@suite.gradient(ratings_inputs)
def ratings(xp, factors, users, items, stars):
    return xp.mean((xp.sum(factors[0][users] * factors[1][items], axis=1) - stars) ** 2)


@suite.gradient(lambda rng: (normal(rng, 600, 3), normal(rng, 600, 3)))
def sinkhorn(xp, x, y):
    cost = xp.sum((x[:, None] - y) ** 2, axis=-1)
    kernel = xp.exp(-cost)
    v = xp.ones_like(cost[0])
    for _ in range(10):
        u = 1 / (kernel @ v)
        v = 1 / (u @ kernel)
    return xp.sum(u[:, None] * kernel * v * cost)


@suite.gradient(lambda rng: (normal(rng, 30, 30, scale=0.1), normal(rng, 100_000, 30), np.eye(30)))
def covariance(xp, root, x, identity):
    sigma = root @ root.T + identity
    return xp.mean(xp.sum(x @ xp.linalg.inv(sigma) * x, axis=1)) + xp.linalg.slogdet(sigma)[1]


@suite.gradient(lambda rng: (np.array([0.1, 0.3, 1.0]), normal(rng, 2_000_000)))
def expected_shortfall(xp, theta, draws):
    losses = xp.exp(theta[0] + theta[1] * draws) * theta[2]
    return xp.mean(xp.sort(losses)[-100_000:])


def tall_mlp_inputs(rng):
    data = (normal(rng, 8192, width, dtype=float32) for width in (20, 1))
    return layers(rng, 20, 128, 128, 128, 1, dtype=float32), *data


@suite.gradient(tall_mlp_inputs)
def tall_mlp(xp, params, x, y):
    return xp.mean((network(xp.tanh, params, x) - y) ** 2)


@suite.gradient(lambda rng: (normal(rng, 3_000_000), normal(rng, 3_000_000)))
def huber(xp, x, y):
    gap = xp.abs(x - y)
    return xp.mean(xp.where(gap < 1, 0.5 * gap * gap, gap - 0.5))


@suite.gradient(lambda rng: (normal(rng, 512, 64, dtype=float32), normal(rng, 4096, 64, dtype=float32)))
def contrastive(xp, queries, keys):
    queries = queries / xp.sqrt(xp.sum(queries * queries, axis=1, keepdims=True))
    return xp.mean(log_sum_exp(xp, queries @ keys.T)) - xp.mean(xp.sum(queries * keys[:512], axis=1))


@suite.gradient(lambda rng: (normal(rng, 512, 512), rng.random((512, 512))))
def phase_retrieval(xp, image, magnitudes):
    return xp.sum((xp.abs(xp.fft.fft2(image)) / 512 - magnitudes) ** 2)


@suite.gradient(lambda rng: (normal(rng, 700, 700, scale=0.02), normal(rng, 700, 50)))
def dense_solve(xp, a, b):
    return xp.sum(xp.linalg.solve(a @ a.T + xp.diag(b[:, 0] ** 2 + 1), b) ** 2)


@suite.gradient(lambda rng: ([normal(rng, 20, 8), normal(rng, 20)], normal(rng, 60_000, 8)))
def soft_k_means(xp, params, x):
    centres, bias = params
    distances = xp.sum(x * x, axis=1)[:, None] - 2 * x @ centres.T + xp.sum(centres * centres, axis=1)
    return xp.mean(xp.sum(softmax(xp, bias - distances) * distances, axis=1))
