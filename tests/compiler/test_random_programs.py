"""Random programs with branches, writes, draws and changing state do compiled what they do plain.

Set TAPE_EXAMPLES to a large number for a long run.
"""

import os
import types
import warnings

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tape
from tests.compiler.support import assert_same

rough = tape.register_op("rough", lambda x, k: np.sin(x) * k)
tape.register_gradient("rough")(lambda op, g: [g * np.cos(op.inputs[0]) * op.inputs[1], None])
halved = tape.custom_gradient(lambda x: (x * 1, lambda g: g / 2))


def written(a, b, s):
    a[..., s.i] = np.mean(b)
    return a


def added(a, b, s):
    a += np.sum(b).astype(a.dtype)
    return a


def stepped(a, b, s):
    with tape.GradientTape() as t:
        loss = np.sum(np.sin(s.w * np.mean(a)))
    s.w.assign_sub(s.lr * t.gradient(loss, s.w))
    return loss


def shrunk(a, b, s):
    while np.sum(abs(a)) > 3:
        a = a / 4
    return a


def solved(a, b, s):
    matrix = np.eye(2) * (np.sum(a) > 0.123)
    try:
        return np.linalg.solve(matrix, np.ones(2) * np.sum(b))
    except np.linalg.LinAlgError:
        return b


def scanned(a, b, s):
    step = lambda c, x: (np.sin(c * s.lr + x * np.sum(b)), np.sum(c))
    return tape.scan(step, a * 1.0, np.arange(7.0))[1]


def gradient(op):
    return lambda a, b, s: tape.grad(lambda a: np.sum(np.sin(op(a, b, s) * 1.0)))(a * 1.0)


# Each is a function of two earlier values and of the state.
SMOOTH = [
    lambda a, b, s: a + b,
    lambda a, b, s: np.tanh(a) * b - s.lr,
    lambda a, b, s: a / (1 + b * b) * s.n,
    lambda a, b, s: np.where(a > 0.123, np.exp(-a * a), s.lr),
    lambda a, b, s: np.sum(a, axis=-1) + np.max(b),
    lambda a, b, s: np.cumsum(a)[::-1] * s.config.k,
    lambda a, b, s: a.T,
    lambda a, b, s: a.reshape(-1),
    lambda a, b, s: a[..., s.i],
    lambda a, b, s: a[s.i : s.i + 1],
    lambda a, b, s: a[np.array([0, -1, 0])],
    lambda a, b, s: a[a > 0.123],
    lambda a, b, s: a @ a.T,
    lambda a, b, s: np.concatenate([a.ravel(), b.ravel()])[:5],
    lambda a, b, s: np.stack([a, a * s.config.table.sum()]),
    lambda a, b, s: np.sort(a, axis=None),
    lambda a, b, s: np.fft.fft(a).real,
    lambda a, b, s: np.linalg.slogdet(np.eye(2) * (2 + np.sin(np.sum(a))))[1],
    lambda a, b, s: a * s.w[0] + s.held,
    lambda a, b, s: a * 2 if np.sum(b) > 0.123 else -a,
    lambda a, b, s: a + 1 if s.lr > 0.3 else a * len(s.config.layers),
    lambda a, b, s: s.rng.normal(a, s.lr),
    lambda a, b, s: rough(a, 2),
    lambda a, b, s: halved(a),
    shrunk,
    scanned,
]
STATEMENTS = [
    *SMOOTH,
    *map(gradient, SMOOTH),
    *[written, added, stepped] * 3,
    solved,
    lambda a, b, s: a.astype(np.float32),
    lambda a, b, s: (a > 0.123) + np.argmax(np.round(b, 1) + np.arange(b.size).reshape(b.shape) / 999),
    lambda a, b, s: tape.tensor(a),
    lambda a, b, s: tape.jvp(np.sin, (a * 1.0,), (a * 1.0,))[1],
    lambda a, b, s: tape.vmap(lambda row: row * np.sum(b))(a),
]
CHANGES = [
    *[lambda world: None] * 12,
    lambda world: setattr(world.config, "k", world.config.k + 1),
    lambda world: world.config.table.put(0, world.config.table[0] + 1),
    lambda world: world.config.layers.append(1),
    lambda world: setattr(world, "w", tape.Variable(world.w + 1)),
    lambda world: setattr(world, "held", world.held + 1),
    lambda world: world.w.assign_add(0.5),
]
LAYOUTS = [
    lambda x: x,
    tape.tensor,
    lambda x: x.T.copy().T,
    lambda x: np.stack([x, x], -1)[..., 0],
    lambda x: x.astype(x.dtype.newbyteorder()),
]

indices = st.integers(0, 7)
operands = st.tuples(
    st.sampled_from([(), (1,), (3,), (3,), (2, 3), (2, 3), (2, 1), (0, 3)]),
    st.sampled_from(["f8", "f8", "f4", "i4"]),
    st.sampled_from(LAYOUTS),
)
calls = st.tuples(
    st.sampled_from(CHANGES),
    st.integers(0, 2),
    st.sampled_from([0.1, 0.2, 0.5]),
    st.sampled_from([0, 0, 1, -1, 5]),
)


class World:
    """A program with state of its own."""

    def __init__(self, statements):
        self.statements = statements
        self.config = types.SimpleNamespace(k=2, table=np.ones(2), layers=[1])
        self.w, self.held, self.rng = tape.Variable([1.0, 2.0]), tape.tensor(0.5), tape.random.Generator(0)

    def run(self, values, lr, i):
        values = list(values)
        s = types.SimpleNamespace(**vars(self), lr=lr, i=i, n=i + 2)
        for statement, a, b in self.statements:
            values.append(STATEMENTS[statement](values[a % len(values)], values[b % len(values)], s))
        return values[2:]

    def outcome(self, f, specs, seed, lr, i):
        rng = np.random.default_rng(seed)
        values = [layout(np.array(rng.uniform(-2, 2, shape), dtype)) for shape, dtype, layout in specs]
        try:
            result = f(values, lr, i)
        except (ValueError, IndexError, TypeError) as error:
            result = [
                kind.__name__ for kind in (ValueError, IndexError, TypeError) if isinstance(error, kind)
            ][:1]
        return result, values, self.w, self.rng.variables


seeded = settings(
    max_examples=int(os.environ.get("TAPE_EXAMPLES", 60)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
programs = given(
    st.lists(st.tuples(st.integers(0, len(STATEMENTS) - 1), indices, indices), min_size=1, max_size=5),
    st.tuples(operands, operands),
    st.lists(calls, min_size=8, max_size=12),
)


@seeded
@programs
def test_compiled_equals_plain(statements, specs, history):
    compare(statements, specs, history)


@seeded
@programs
def test_postponed_equals_plain(postponing, statements, specs, history):
    compare(statements, specs, history[:3])


def compare(statements, specs, history):
    mine, theirs = World(statements), World(statements)
    compiled = tape.function(mine.run)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for change, *call in history:
            change(mine), change(theirs)
            assert_same(mine.outcome(compiled, specs, *call), theirs.outcome(theirs.run, specs, *call), 1e-2)
