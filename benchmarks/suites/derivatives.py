"""Derivatives other than one gradient. PyTorch runs them through `torch.func`."""

from functools import partial

import numpy as np

from benchmarks.pieces import network
from benchmarks.suite import Suite, layers, normal
from benchmarks.suites.core import classifier_inputs, logistic, mlp, rosenbrock

suite = Suite()


@suite.program(lambda rng: (normal(rng, 100), layers(rng, 100, 100, 100)))
def jacobian(engine):
    """100 x 100, of a network with respect to its input."""
    tanh = engine.xp.tanh
    return engine.compile(engine.jacobian(lambda x, params: network(tanh, params, x)))


@suite.program(lambda rng: (normal(rng, 100),))
def hessian(engine):
    """Of Rosenbrock's function, n = 100."""
    return engine.compile(engine.hessian(partial(rosenbrock, engine.xp)))


def hvp_inputs(rng):
    return normal(rng, 100, scale=0.1), normal(rng, 100), normal(rng, 1000, 100), np.sign(normal(rng, 1000))


@suite.program(hvp_inputs)
def hvp(engine):
    """Of a logistic regression, 1,000 x 100."""
    xp, product = engine.xp, engine.hvp
    return engine.compile(lambda w, v, x, signs: product(lambda w: logistic(xp, w, x, signs))(w, v))


@suite.program(lambda rng: classifier_inputs(rng, 128, 64, 32, 10))
def per_example(engine):
    """The gradients of a small classifier for each of 128 examples."""
    return engine.compile(engine.vmap(engine.grad(partial(mlp, engine.xp)), (None, 0, 0)))


@suite.program(lambda rng: (layers(rng, 1, 32, 32, 1), np.linspace(0, 1, 128)))
def physics_informed(engine):
    """The gradient of a network's squared residual in u'' = -sin(pi x), at 128 points."""
    xp, grad, vmap = engine.xp, engine.grad, engine.vmap

    def loss(params, xs):
        def u(x):
            return x * (1 - x) * network(xp.tanh, params, x[None])[0]

        return xp.mean((vmap(grad(grad(u)))(xs) + xp.sin(np.pi * xs)) ** 2)

    return engine.compile(grad(loss))
