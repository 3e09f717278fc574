"""Tape on a JAX device against JAX itself. Run it with `--device jax:cpu:0`, `gpu:0` or `tpu:0`.

A row is a whole training step: the gradient and an Adam update. JAX's step is written by hand, and donates
its state. The last row is sized for a GPU.
"""

import numpy as np

from benchmarks.pieces import cross_entropy, network, softmax
from benchmarks.suite import Suite, layers, normal

suite = Suite(engines=["tape", "tape.function", "jax", "jax.jit", "jax.jit.sync", "torch"])
RATE, DECAY, SQUARE_DECAY, EPSILON = 1e-4, 0.9, 0.999, 1e-8
float32 = np.float32


def tape_step(engine, loss, params):
    tape = engine.module
    variables = [tape.Variable(p) for p in params]
    optimizer = tape.optim.Adam(variables, lr=RATE)

    def step(*data):
        with tape.GradientTape() as recording:
            value = loss(variables, *data)
        optimizer.step(recording.gradient(value, variables))
        return value

    compiled = engine.compile(step)
    return lambda *data: (compiled(*data), variables[0])


def jax_step(engine, loss, params):
    jax, xp = engine.module, engine.xp

    def update(state, *data):
        params, means, squares, count = state
        value, gradients = jax.value_and_grad(loss)(params, *data)
        count += 1
        means = [DECAY * m + (1 - DECAY) * g for m, g in zip(means, gradients)]
        squares = [SQUARE_DECAY * s + (1 - SQUARE_DECAY) * g * g for s, g in zip(squares, gradients)]
        rate, scale = RATE / (1 - DECAY**count), 1 / (1 - SQUARE_DECAY**count)
        params = [p - rate * m / (xp.sqrt(s * scale) + EPSILON) for p, m, s in zip(params, means, squares)]
        return (params, means, squares, count), value

    compiled = jax.jit(update, donate_argnums=0) if engine.compiled else update
    zeros = lambda: [xp.zeros_like(p) for p in params]
    state = [p.copy() for p in params], zeros(), zeros(), engine.array(np.zeros((), float32))

    def step(*data):
        nonlocal state
        state, value = compiled(state, *data)
        return value, state[0][0]

    return step


def torch_step(engine, loss, params):
    variables = [p.clone().requires_grad_() for p in params]
    optimizer = engine.module.optim.Adam(variables, lr=RATE, fused=True)
    forward = engine.compile(loss)

    def step(*data):
        optimizer.zero_grad()
        value = forward(variables, *data)
        value.backward()
        optimizer.step()
        return value, variables[0]

    return step


def add_training(name, inputs, loss):
    """A row that trains `loss(xp, params, *data)`, starting from the parameters of its first call."""

    @suite.program(inputs, name, tolerance=2e-3)  # Adam turns a gradient of rounding noise into a full step
    def build(engine):
        make = {"tape": tape_step, "jax": jax_step, "torch": torch_step}[engine.library]
        step = None

        def call(params, *data):
            nonlocal step
            step = step or make(engine, lambda *args: loss(engine.xp, *args), params)
            return step(*data)

        return call


def one_hot(rng, *shape, classes):
    return np.eye(classes, dtype=float32)[rng.integers(classes, size=shape)]


def add_mlp(name, batch, *widths):
    def inputs(rng):
        x = normal(rng, batch, widths[0], dtype=float32)
        return layers(rng, *widths, dtype=float32), x, one_hot(rng, batch, classes=widths[-1])

    add_training(name, inputs, lambda xp, params, x, y: cross_entropy(xp, network(xp.tanh, params, x), y))


def normalised(xp, x, gain):
    return x * gain / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-5)


def add_transformer(name, batch, length, width, heads, depth, vocabulary):
    """A causal language model. Its token indices must be checked, which makes Tape wait for each step."""

    def inputs(rng):
        matrix = lambda m, n: normal(rng, m, n, scale=m**-0.5, dtype=float32)
        params = [normal(rng, vocabulary, width, dtype=float32), matrix(width, vocabulary)]
        for _ in range(depth):
            params += [np.ones(width, float32), np.ones(width, float32)]
            params += [matrix(width, width) for _ in range(4)]
            params += layers(rng, width, 4 * width, width, dtype=float32)
        mask = np.triu(np.full((length, length), -1e9, float32), 1)
        tokens = rng.integers(vocabulary, size=(batch, length))
        return params, tokens, one_hot(rng, batch, length, classes=vocabulary), mask

    def loss(xp, params, tokens, targets, mask):
        split = lambda h: xp.swapaxes(h.reshape(batch, length, heads, -1), 1, 2)
        x = params[0][tokens]
        for start in range(2, len(params), 10):
            gain1, gain2, query, key, value, output, *dense = params[start : start + 10]
            h = normalised(xp, x, gain1)
            scores = split(h @ query) @ xp.swapaxes(split(h @ key), 2, 3) * (width // heads) ** -0.5
            mixed = softmax(xp, scores + mask) @ split(h @ value)
            x = x + xp.swapaxes(mixed, 1, 2).reshape(batch, length, width) @ output
            x = x + network(lambda z: xp.maximum(z, 0), dense, normalised(xp, x, gain2))
        return cross_entropy(xp, x @ params[1], targets)

    add_training(name, inputs, loss)


add_mlp("mlp_small", 32, 64, 32, 10)
add_mlp("mlp_large", 256, 784, 512, 512, 10)
add_transformer("transformer_small", batch=8, length=64, width=64, heads=4, depth=2, vocabulary=256)
add_transformer("transformer_large", batch=16, length=512, width=768, heads=12, depth=6, vocabulary=4096)
