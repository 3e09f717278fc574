"""Six more programs, to show how the speed carries over. Tape is tuned on poisson_factorisation alone."""

import numpy as np
from numpy import float32

from benchmarks.pieces import cross_entropy, log_sum_exp, network
from benchmarks.suite import Suite, layers, normal

suite = Suite()


@suite.gradient(lambda rng: (normal(rng, 10), np.array([0.2, 0.0])))
def pendulum_control(xp, torques, start):
    """The cost of swinging up a damped pendulum with 10 torques, each held for 6 steps."""
    angle, speed = start[0], start[1]
    cost = 0.01 * xp.sum(torques**2)
    for t in range(60):
        speed = speed + 0.05 * (2 * xp.tanh(torques[t // 6]) - 9.8 * xp.sin(angle) - 0.1 * speed)
        angle = angle + 0.05 * speed
        cost = cost + 1 + xp.cos(angle) + 0.01 * speed**2
    return cost


def survival_inputs(rng):
    n = 30_000
    params = [normal(rng, 12, scale=0.1), normal(rng, 200, scale=0.1), np.array(0.1)]
    return params, normal(rng, n, 12), rng.integers(200, size=n), rng.weibull(1.5, n), rng.random(n) < 0.7


@suite.gradient(survival_inputs)
def survival(xp, params, x, clinic, times, observed):
    """A Weibull regression with censoring, for 30,000 patients of 200 clinics."""
    w, frailty, log_shape = params
    z = xp.exp(log_shape) * (xp.log(times) - x @ w - frailty[clinic])
    return xp.sum(xp.exp(z) - xp.where(observed, log_shape + z, 0.0)) + 0.5 * xp.sum(frailty**2)


@suite.gradient(lambda rng: (np.array([0.9, 0.3, 0.1]), normal(rng, 25, 4000), normal(rng, 25)))
def importance_sampling(xp, theta, draws, returns):
    """The likelihood of a stochastic volatility model, from 4,000 particles over 25 steps."""
    persistence, spread, level = theta[0], theta[1], theta[2]
    state = log_weights = 0.0
    for t in range(25):
        state = persistence * state + spread * draws[t]
        log_weights = log_weights - 0.5 * (level + state + returns[t] ** 2 * xp.exp(-level - state))
    return -log_sum_exp(xp, log_weights)


def graph_inputs(rng):
    params = layers(rng, 48, 48, 24, dtype=float32) + layers(rng, 48, 48, 7, dtype=float32)
    one_hot = np.eye(7, dtype=float32)[rng.integers(7, size=600)]
    return params, normal(rng, 600, 24, dtype=float32), rng.integers(600, size=(600, 6)), one_hot


@suite.gradient(graph_inputs)
def graph_network(xp, params, h, neighbours, one_hot):
    """Two rounds of message passing between 600 nodes with 6 neighbours each."""
    for block in (params[:4], params[4:]):
        h = network(xp.tanh, block, xp.concatenate([h, xp.mean(h[neighbours], axis=1)], axis=1))
    return cross_entropy(xp, h, one_hot)


def factorisation_inputs(rng):
    factors = [normal(rng, n, 16, scale=0.3, dtype=float32) for n in (4000, 2500)]
    return factors, rng.poisson(1.0, (4000, 2500)).astype(float32)


@suite.gradient(factorisation_inputs)
def poisson_factorisation(xp, factors, counts):
    """A model of rank 16 for 10 million counts."""
    log_rates = factors[0] @ factors[1].T
    return xp.mean(xp.exp(log_rates) - counts * log_rates)


@suite.gradient(lambda rng: ([normal(rng, 40, 40, scale=0.15), normal(rng, 40, 10)], np.eye(40), np.eye(10)))
def riccati(xp, system, state_cost, control_cost):
    """The cost of the optimal 20-step regulator for 40 states and 10 controls."""
    a, b = system
    p = state_cost
    for _ in range(20):
        gain = xp.linalg.solve(control_cost + b.T @ p @ b, b.T @ p @ a)
        p = state_cost + a.T @ p @ (a - b @ gain)
    return xp.sum(p * state_cost)
