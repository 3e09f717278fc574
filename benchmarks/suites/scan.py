"""Gradients through 100,000 steps of a recurrence. An engine that has no `scan` runs a Python loop."""

import numpy as np

from benchmarks.suite import Suite, layers, normal

suite = Suite(engines=["tape.function", "jax.jit", "jax.jit.sync"])
STEPS = 100_000


@suite.gradient(lambda rng: (np.array([0.1, 0.1, 0.8]), np.array(1.0), normal(rng, STEPS)))
def scalar_state(xp, params, start, returns, *, scan):
    """The likelihood of a GARCH(1, 1) model."""
    base, shock, memory = params[0], params[1], params[2]

    def step(variance, r):
        return base + shock * r**2 + memory * variance, variance

    _, variances = scan(step, start, returns)
    return xp.mean(xp.log(variances) + returns**2 / variances)


@suite.gradient(lambda rng: (layers(rng, 8, 8), np.zeros(8), normal(rng, STEPS, 8)))
def vector_state(xp, params, start, xs, *, scan):
    """A recurrent network of width 8."""
    w, b = params

    def step(h, x):
        h = xp.tanh(h @ w + b + x)
        return h, xp.sum(h**2)

    return xp.mean(scan(step, start, xs)[1])
