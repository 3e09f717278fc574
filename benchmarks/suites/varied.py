"""Programs from many fields, bound by Python, by memory or by LAPACK."""

import numpy as np
from numpy import float32

from benchmarks.pieces import log_sum_exp, sigmoid
from benchmarks.suite import Suite, normal

suite = Suite()


@suite.gradient(lambda rng: ([normal(rng, 12, 12), normal(rng, 12, 20)], rng.integers(20, size=(16, 100))))
def hidden_markov(xp, params, symbols):
    moves, emissions = params[0] - log_sum_exp(xp, params[0])[:, None], params[1].T[symbols]
    belief = emissions[:, 0]
    for t in range(1, symbols.shape[1]):
        top = xp.max(belief, axis=1, keepdims=True)
        belief = xp.log(xp.exp(belief - top) @ xp.exp(moves)) + top + emissions[:, t]
    return xp.sum(belief)


def kalman_inputs(rng):
    return [normal(rng, 4, 4, scale=0.3), normal(rng, 2, 4)], normal(rng, 60, 2), np.eye(4), np.eye(2)


@suite.gradient(kalman_inputs)
def kalman(xp, params, readings, prior, noise):
    (a, h), mean, cov, total = params, prior[0] * 0, prior, 0
    for reading in readings:
        mean, cov = a @ mean, a @ cov @ a.T + 0.1 * prior
        spread, error = h @ cov @ h.T + noise, reading - h @ mean
        gain = xp.linalg.solve(spread, h @ cov).T
        total = total + error @ xp.linalg.solve(spread, error) + xp.linalg.slogdet(spread)[1]
        mean, cov = mean + gain @ error, cov - gain @ h @ cov
    return total


@suite.gradient(lambda rng: (normal(rng, 128, 128, scale=0.1), normal(rng, 128, 128)))
def reaction_diffusion(xp, u, target):
    def laplacian(z):
        return xp.roll(z, 1, 0) + xp.roll(z, -1, 0) + xp.roll(z, 1, 1) + xp.roll(z, -1, 1) - 4 * z

    v = u * 0.5
    for _ in range(20):
        rate = u * v * v
        u, v = u + 0.16 * laplacian(u) - rate + 0.03 * (1 - u), v + 0.08 * laplacian(v) + rate - 0.09 * v
    return xp.mean((v - target) ** 2)


def rays(rng):
    return (
        normal(rng, 4096, 64, 4, dtype=float32),
        rng.random((4096, 64), float32),
        rng.random((4096, 3), float32),
    )


@suite.gradient(rays)
def volume_rendering(xp, samples, lengths, pixels):
    depth = xp.exp(samples[..., 0]) * lengths
    weights = xp.exp(depth - xp.cumsum(depth, axis=1)) * (1 - xp.exp(-depth))
    return xp.mean((xp.sum(weights[..., None] * sigmoid(xp, samples[..., 1:]), axis=1) - pixels) ** 2)


@suite.gradient(lambda rng: (normal(rng, 20_000, 3), rng.integers(20_000, size=(40_000, 3))))
def mesh(xp, vertices, faces):
    a, b, c = (vertices[faces[:, corner]] for corner in range(3))
    u, v = b - a, c - a
    normals = xp.stack([u[:, i] * v[:, j] - u[:, j] * v[:, i] for i, j in ((1, 2), (2, 0), (0, 1))], 1)
    return xp.sum(xp.sqrt(xp.sum(normals * normals, axis=1) + 1e-9)) + xp.sum(a * normals)


@suite.gradient(lambda rng: ([normal(rng, 100, 8) for _ in range(3)], normal(rng, 100, 100, 100)))
def tensor_factorisation(xp, factors, data):
    return xp.mean((xp.einsum("ir,jr,kr->ijk", *factors) - data) ** 2)


@suite.gradient(lambda rng: (normal(rng, 2000, 6, 6), np.eye(6), normal(rng, 2000, 6, 1)))
def batched_cholesky(xp, roots, identity, y):
    factor = xp.linalg.cholesky(roots @ xp.swapaxes(roots, 1, 2) + identity)
    return xp.sum(xp.linalg.solve(factor, y) ** 2) + xp.sum(xp.log(xp.einsum("bii->bi", factor)))


@suite.gradient(lambda rng: ([normal(rng, n) for n in (3000, 300, 300)], rng.random((3000, 300)).round()))
def item_response(xp, params, answers):
    ability, slope, difficulty = params
    p = sigmoid(xp, 0.3 * slope * (ability[:, None] - difficulty))
    return -xp.sum(answers * xp.log(p) + (1 - answers) * xp.log(1 - p))


@suite.gradient(lambda rng: (normal(rng, 150, 150), normal(rng, 150)))
def heat_kernel(xp, a, source):
    values, vectors = xp.linalg.eigh(a + a.T)
    return xp.sum(xp.exp(-0.1 * values) * (source @ vectors) ** 2)


def ode_inputs(rng):
    weights = [normal(rng, *shape, scale=0.1, dtype=float32) for shape in ((64, 96), (96, 96), (96, 64))]
    return weights, normal(rng, 1024, 64, dtype=float32)


@suite.gradient(ode_inputs)
def neural_ode(xp, weights, x):
    def velocity(z):
        return xp.tanh(xp.tanh(z @ weights[0]) @ weights[1]) @ weights[2]

    for _ in range(8):
        x = x + 0.1 * velocity(x + 0.05 * velocity(x))
    return xp.mean(x * x)


@suite.gradient(lambda rng: (normal(rng, 3, 256), normal(rng, 20_000), normal(rng, 20_000)))
def sinusoids(xp, params, times, y):
    return xp.mean((xp.sin(times[:, None] * params[0] + params[1]) @ params[2] - y) ** 2)


@suite.gradient(lambda rng: (normal(rng, 50_000, 2), normal(rng, 50_000, 2), normal(rng, 64, 2)))
def chamfer(xp, points, starts, targets):
    distances = xp.sum((points[:, None] - targets) ** 2, axis=-1)
    nearest = xp.mean(xp.min(distances, axis=1)) + xp.mean(xp.min(distances, axis=0))
    return nearest + xp.mean(xp.abs(points - starts))


@suite.gradient(lambda rng: (normal(rng, 30, scale=0.1), normal(rng, 50_000, 30), rng.random(50_000).round()))
def cox(xp, w, x, events):
    risk = x @ w
    return -xp.sum(events * (risk - xp.log(xp.cumsum(xp.exp(risk), axis=0))))


@suite.gradient(lambda rng: (normal(rng, 400, 200), normal(rng, 400)))
def least_squares(xp, a, b):
    q, r = xp.linalg.qr(a)
    return xp.sum(xp.linalg.solve(r, q.T @ b) ** 2)
