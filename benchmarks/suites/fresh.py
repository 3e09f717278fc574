"""Six programs of other kinds and sizes than the core suite's, from 10 elements to 10 million."""

import numpy as np
from numpy import float32

from benchmarks.pieces import network
from benchmarks.suite import Suite, layers, normal

suite = Suite()


@suite.gradient(lambda rng: (normal(rng, 10), normal(rng, 8, scale=10), rng.uniform(9, 18, 8)))
def eight_schools(xp, theta, effects, errors):
    """The negative log posterior of a hierarchical model with 10 parameters."""
    mean, log_spread, offsets = theta[0], theta[1], theta[2:]
    spread = xp.exp(log_spread)
    misfit = (effects - mean - spread * offsets) / errors
    prior = 0.5 * (mean / 5) ** 2 + xp.log1p((spread / 5) ** 2) - log_spread + 0.5 * xp.sum(offsets**2)
    return prior + 0.5 * xp.sum(misfit**2)


@suite.gradient(lambda rng: (normal(rng, 48, 3, scale=0.3), normal(rng, 48, 3), rng.uniform(0.01, 0.05, 48)))
def n_body(xp, velocity, position, mass):
    """The spread of 48 bodies after 20 steps under softened gravity."""
    for _ in range(20):
        offset = position[None, :, :] - position[:, None, :]
        squared = xp.sum(offset**2, axis=-1) + 0.1
        pull = mass / (squared * xp.sqrt(squared))
        velocity = velocity + 0.02 * xp.sum(pull[:, :, None] * offset, axis=1)
        position = position + 0.02 * velocity
    return xp.mean(position**2)


def wave_inputs(rng):
    axis = np.linspace(-1, 1, 192)
    pulse = np.exp(-50 * (axis[:, None] ** 2 + axis**2))
    return rng.uniform(0.4, 0.6, (192, 192)), pulse, normal(rng, 192, 192, scale=0.1)


@suite.gradient(wave_inputs)
def wave_inversion(xp, speed, u, observed):
    """The misfit after 15 steps of the wave equation on a periodic 192 x 192 grid."""
    previous, stiffness = u, speed**2
    for _ in range(15):
        laplacian = xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1) - 4 * u
        previous, u = u, 2 * u - previous + stiffness * laplacian
    return xp.sum((u - observed) ** 2)


@suite.gradient(lambda rng: (np.array([100.0, 0.03, 0.2]), normal(rng, 100_000, 100)))
def asian_option(xp, market, draws):
    """A Monte Carlo price and its sensitivities, from 100,000 paths of 100 steps."""
    spot, rate, volatility = market[0], market[1], market[2]
    log_returns = (rate - 0.5 * volatility**2) * 0.01 + volatility * 0.1 * draws
    average = spot * xp.mean(xp.exp(xp.cumsum(log_returns, axis=1)), axis=1)
    return xp.exp(-rate) * xp.mean(xp.maximum(average - 100, 0))


def autoencoder_inputs(rng):
    params = layers(rng, 196, 128, 32, dtype=float32) + layers(rng, 16, 128, 196, dtype=float32)
    return params, (rng.random((96, 196)) < 0.3).astype(float32), normal(rng, 96, 16, dtype=float32)


@suite.gradient(autoencoder_inputs)
def autoencoder(xp, params, pixels, noise):
    """The negative evidence bound of a variational autoencoder, batch 96."""
    relu = lambda z: xp.maximum(z, 0)
    code = network(relu, params[:4], pixels)
    mean, log_variance = code[:, :16], code[:, 16:]
    logits = network(relu, params[4:], mean + xp.exp(0.5 * log_variance) * noise)
    divergence = 0.5 * xp.sum(xp.exp(log_variance) + mean**2 - 1 - log_variance)
    return (xp.sum(xp.log1p(xp.exp(logits)) - pixels * logits) + divergence) / 96


@suite.gradient(
    lambda rng: (normal(rng, 6, scale=0.2), normal(rng, 300, 4), normal(rng, 300, 1), np.eye(300))
)
def gaussian_process(xp, theta, x, y, identity):
    """The marginal likelihood of 300 points, with a length scale for each of 4 dimensions."""
    z = x * xp.exp(-theta[2:])
    norms = xp.sum(z**2, axis=1)
    kernel = xp.exp(theta[0] + z @ z.T - 0.5 * (norms[:, None] + norms)) + xp.exp(theta[1]) * identity
    return 0.5 * (xp.sum(y * xp.linalg.solve(kernel, y)) + xp.linalg.slogdet(kernel)[1])
