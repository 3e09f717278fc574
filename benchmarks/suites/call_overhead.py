"""Calls that do next to no work, so that their time is the cost of checking and dispatching them."""

import types

from benchmarks.suite import Suite, normal

suite = Suite(engines=["tape.function", "jax.jit", "jax.jit.sync"])


def vectors(count):
    return lambda rng: tuple(normal(rng, 4) for _ in range(count))


@suite.program(vectors(1))
def one_array(engine):
    return engine.compile(lambda x: x * 2)


@suite.program(vectors(3))
def three_arrays(engine):
    return engine.compile(lambda x, y, z: (x * y + z, x - y))


@suite.program(lambda rng: ({"w": normal(rng, 4), "b": [normal(rng, 4), normal(rng, 4)]},))
def nest(engine):
    return engine.compile(lambda p: {"w": p["w"] * 2, "b": [p["b"][0] + p["b"][1]]})


@suite.program(vectors(1))
def captured_state(engine):
    """Reads attributes, a list and a helper function, which Tape checks on every call."""
    config = types.SimpleNamespace(scale=2.0, shifts=[1.0, 2.0], activation=engine.xp.tanh)

    def layer(x, shift):
        return config.activation(config.scale * x + shift)

    return engine.compile(lambda x: layer(layer(x, config.shifts[0]), config.shifts[1]))
