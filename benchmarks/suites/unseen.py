"""Programs of the same kinds as `applied`, which Tape is not tuned on."""

import numpy as np
from numpy import float32

from benchmarks.pieces import cross_entropy, log_sum_exp, network, sigmoid, softmax
from benchmarks.suite import Suite, layers, normal

suite = Suite()


@suite.gradient(lambda rng: (normal(rng, 12, 12, scale=0.3), rng.random(12), rng.random((40, 12))))
def epidemic(xp, contacts, start, cases):
    mixing, healthy, ill, total = 0.03 * xp.exp(contacts), 1 - 0.01 * start, 0.01 * start, 0
    for counted in cases:
        new = healthy * (1 - xp.exp(-mixing @ ill))
        healthy, ill, total = healthy - new, 0.8 * ill + new, total + xp.sum(new - counted * xp.log(new))
    return total


@suite.gradient(lambda rng: (normal(rng, 3, scale=0.1), np.sort(rng.random(1200)), np.tri(1200, k=-1)))
def hawkes(xp, params, times, earlier):
    base, jump, decay = xp.exp(params[0]), xp.exp(params[1]), xp.exp(params[2])
    rates = base + jump * xp.sum(earlier * xp.exp(-decay * xp.abs(times[:, None] - times)), axis=1)
    return base + xp.sum(jump / decay * (1 - xp.exp(decay * (times - 1))) - xp.log(rates))


@suite.gradient(lambda rng: (normal(rng, 4, scale=0.1), normal(rng, 25, 2, 20_000)))
def stochastic_volatility(xp, params, shocks):
    price, level = 0, params[0] - 2
    for z in shocks:
        price = price + 0.2 * xp.exp(level) * (z[0] + params[1] * z[1])
        level = level + params[2] * (-2 - level) + 0.2 * xp.exp(params[3]) * z[1]
    return xp.mean(xp.maximum(xp.exp(price) - 1, 0))


def experts_inputs(rng):
    weights = [normal(rng, *shape, scale=0.1, dtype=float32) for shape in ((48, 6), (6, 48, 64), (6, 64, 10))]
    return weights, normal(rng, 256, 48, dtype=float32), np.eye(10, dtype=float32)[rng.integers(10, size=256)]


@suite.gradient(experts_inputs)
def experts(xp, weights, x, labels):
    answers = xp.maximum(x @ weights[1], 0) @ weights[2]
    return cross_entropy(xp, xp.sum(softmax(xp, x @ weights[0]).T[:, :, None] * answers, axis=0), labels)


def policy_inputs(rng):
    return layers(rng, 17, 64, 64, 6, dtype=float32), *(
        normal(rng, 128, n, dtype=float32) for n in (17, 6, 1)
    )


@suite.gradient(policy_inputs)
def clipped_policy(xp, params, states, actions, gains):
    moved = actions**2 - (actions - 0.1 * network(xp.tanh, params, states)) ** 2
    ratio = xp.exp(xp.sum(moved, axis=1, keepdims=True) / 2)
    return -xp.mean(xp.minimum(ratio * gains, xp.clip(ratio, 0.8, 1.2) * gains))


@suite.gradient(lambda rng: (normal(rng, 120, 80), normal(rng, 120, 80), rng.random((120, 80)).round()))
def matrix_completion(xp, x, data, known):
    return xp.sum((known * (x - data)) ** 2) + xp.sum(xp.linalg.svdvals(x))


@suite.gradient(lambda rng: ([normal(rng, 60, 4), normal(rng, 4)], normal(rng, 3000, 4), np.eye(60)))
def sparse_process(xp, params, x, identity):
    def kernel(a, b):
        return xp.exp(-xp.sum(((a[:, None] - b) * params[1]) ** 2, axis=-1))

    cross = kernel(params[0], x)
    inner = kernel(params[0], params[0]) + identity + cross @ cross.T
    projected = cross @ x[:, 0]
    return xp.linalg.slogdet(inner)[1] - projected @ xp.linalg.solve(inner, projected)


@suite.gradient(lambda rng: (normal(rng, 300, 5), normal(rng, 96, 96, 2), rng.random((96, 96))))
def splatting(xp, blobs, pixels, image):
    across, down = (pixels[:, :, k, None] - blobs[:, k] for k in (0, 1))
    spread = across**2 * xp.exp(blobs[:, 2]) + down**2 * xp.exp(blobs[:, 3])
    return xp.mean((xp.exp(-spread) @ sigmoid(xp, blobs[:, 4]) - image) ** 2)


@suite.gradient(lambda rng: (normal(rng, 500), *rng.integers(500, size=(2, 200_000))))
def rankings(xp, skill, winners, losers):
    return xp.sum(xp.log1p(xp.exp(skill[losers] - skill[winners]))) + xp.sum(skill * skill)


@suite.gradient(lambda rng: (normal(rng, 2), normal(rng, 10_000_000)))
def robust_location(xp, params, x):
    return xp.mean(xp.log1p(((x - params[0]) * xp.exp(-params[1])) ** 2)) + params[1]


@suite.gradient(lambda rng: (normal(rng, 50, 5), softmax(np, normal(rng, 50, 5, 50))))
def value_iteration(xp, rewards, moves):
    value = rewards[:, 0] * 0
    for _ in range(30):
        value = log_sum_exp(xp, rewards + 0.9 * (moves @ value))
    return xp.sum(value)


@suite.gradient(lambda rng: (normal(rng, 64, 24, 6), normal(rng, 64, 24, 1)))
def local_regressions(xp, designs, y):
    q = xp.linalg.qr(designs)[0]
    return xp.sum((y - q @ (xp.swapaxes(q, 1, 2) @ y)) ** 2)
