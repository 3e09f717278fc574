"""Random graphs agree with NumPy exactly: their numbers are small integers, so no sum rounds."""

import contextlib
import warnings
from math import prod

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tape.graph import Slot
from tests.native.graphs import Builder

DTYPES = ["f8", "f8", "f8", "f4", "f4", "i8", "i4", "i1", "u1", "u4", "?"]
UNARY = ["negative", "absolute", "square", "sign", "logical_not", "invert", "floor", "copy", "isnan"]
BINARY = ["add", "add", "subtract", "multiply", "multiply", "maximum", "minimum", "less", "equal", "fmax"]
BINARY += ["greater_equal", "logical_and", "bitwise_xor", "remainder", "floor_divide"]


class RandomGraph:
    def __init__(self, seed, extents, max_size):
        self.rng, self.b, self.values = np.random.default_rng(seed), Builder(), []
        self.has_complex = self.chance(0.15)
        self.extents, self.max_size = [self.pick(extents) for _ in range(3)], max_size

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def chance(self, probability):
        return self.rng.random() < probability

    def leaf(self, array):
        if array.ndim and self.chance(0.2):
            array = self.pick(
                [np.asfortranarray(array), array[::-1], np.broadcast_to(array[:1], array.shape)]
            )
        return self.b.constant(array) if self.chance(0.25) else self.b.input(array)

    def fresh(self, shape=None):
        if shape is None:
            shape = [self.pick(self.extents) for _ in range(self.rng.integers(5))]
            while prod(shape) > self.max_size:
                shape.pop()
        re, im = self.rng.integers(-3, 4, (2, *shape))
        if self.has_complex and self.chance(0.4):
            return self.leaf(np.asarray(re + im * 1j, self.pick(["c8", "c16"])))
        return self.leaf(np.asarray(re).astype(self.pick(DTYPES)))

    def old(self):
        return self.pick(self.values[-3:] if self.chance(0.7) else self.values)

    def partner(self, shape):
        if self.chance(0.6):
            return self.pick(
                [v for v in self.values if v.shape == shape] if self.chance(0.5) else self.values
            )
        return self.fresh([1 if self.chance(0.3) else n for n in shape[self.rng.integers(len(shape) + 1) :]])

    def index(self, shape):
        items, arrays, count = [], [], self.pick(self.extents)
        for n in shape[: self.rng.integers(len(shape) + 1)]:
            kind = self.pick(["slice", "slice", "all", "int", "array"]) if n else "all"
            if kind == "array":
                items.append(Slot.ARRAY)
                size = self.pick([(), (count,), (count,), (2, 1)])
                arrays.append(self.leaf(np.asarray(self.rng.integers(-n, n, size), self.pick(["i8", "i4"]))))
            elif kind == "int":
                items.append(int(self.rng.integers(-n, n)))
            else:
                ends = [self.pick([None, None, 1, -1, n // 2]) for _ in range(2)]
                items.append(
                    slice(None) if kind == "all" else slice(*ends, self.pick([1, 1, 1, -1, 2, -3, 5]))
                )
        for extra in (None, ...):
            if self.chance(0.2):
                items.insert(self.rng.integers(len(items) + 1), extra)
        return tuple(items), arrays

    def elementwise(self, x):
        if self.chance(0.15):  # The spare lanes of a vector hold 0 / 0, which must not reach a result.
            signs = np.asarray(self.rng.choice([-1, 1], x.shape[self.rng.integers(2) :]), x.dtype)
            quotient = self.b("divide", x, self.leaf(signs if x.dtype.kind == "f" else np.ones(signs.shape)))
            return self.reduction(quotient) if self.chance(0.5) else quotient
        if self.chance(0.2):
            return self.b(self.pick(UNARY), x)
        if self.chance(0.1):
            return self.b("astype", self.b("absolute", x), dtype=np.dtype(self.pick(["f8", "f4", "i8", "?"])))
        if self.chance(0.15):
            return self.b("where", self.partner(x.shape), x, self.partner(x.shape))
        return self.b(self.pick(BINARY), x, self.partner(x.shape))

    def reduction(self, x):
        axes, keepdims = tuple(a for a in range(len(x.shape)) if self.chance(0.5)), self.chance(0.5)
        if axes and self.chance(0.15):
            return self.b("cumsum", x, axis=axes[0])
        if axes and self.chance(0.05):
            return self.b("cumprod", self.b("sign", x), axis=axes[0])
        if axes and self.chance(0.15):
            return self.b(self.pick(["argmax", "argmin"]), x, axis=axes[0], keepdims=keepdims)
        op = self.pick(["sum", "sum", "sum", "max", "min", "any", "all", "prod"])
        return self.b(op, self.b("sign", x) if op == "prod" else x, axis=axes, keepdims=keepdims)

    def rearrangement(self, x):
        rank, kind = len(x.shape), self.pick(["transpose", "reshape", "broadcast_to", "concatenate", "stack"])
        if kind == "transpose":
            return self.b(kind, x, axes=tuple(self.rng.permutation(rank).tolist()))
        if kind == "reshape":
            cut = self.rng.integers(rank + 1)
            shapes = [
                x.shape[::-1],
                (prod(x.shape[:cut]), *x.shape[cut:]),
                (*x.shape[:cut], prod(x.shape[cut:])),
            ]
            return self.b(kind, x, shape=self.pick(shapes))
        if kind == "broadcast_to":
            return self.b(kind, x, shape=(2, *(3 if n == 1 else n for n in x.shape)))
        return self.b(kind, x, self.fresh(x.shape), x, axis=int(self.rng.integers(max(rank, 1))))

    def indexing(self, x):
        index, arrays = self.index(x.shape)
        if self.chance(0.5):
            return self.b("getitem", x, *arrays, index=index)
        part = self.b("getitem", x, *arrays, index=index)
        if self.chance(0.3):
            new = self.b("getitem", part, index=(slice(None, None, -1),)) if part.shape else part
        else:
            new = self.b("astype", self.b("absolute", self.partner(part.shape)), dtype=x.dtype)
        return self.b(self.pick(["setitem", "add_at"]), x, new, *arrays, index=index)

    def product(self, x):
        n, depth = self.pick(self.extents), x.shape[-1]
        if self.chance(0.3):
            return self.b("matmul", x, self.b("transpose", self.fresh((n, depth)), axes=(1, 0)))
        if self.chance(0.3):
            rank = len(x.shape)
            return self.b("matmul", self.b("transpose", x, axes=(*range(rank - 2), rank - 1, rank - 2)), x)
        return self.b("matmul", x, self.fresh(self.pick([(depth,), (depth, n), (*x.shape[:-2], depth, n)])))

    def is_whole(self, value):
        """The modulus and the sign of a complex number round."""
        moduli = [n.outputs[0] for n in self.b.nodes if n.op_type in ("absolute", "sign")]
        return all(
            (self.b.samples[v].astype(complex).round() == self.b.samples[v]).all() for v in [value, *moduli]
        )

    def is_exact(self, value):
        sample = self.b.samples[value]
        is_small = sample.size <= self.max_size and sample.ndim < 6 and sample.dtype != np.float16
        return is_small and (np.abs(sample.astype(complex)) < 100).all()

    def grow(self, count):
        self.values.append(self.fresh())
        kinds = (
            [self.elementwise] * 4 + [self.reduction, self.rearrangement, self.indexing] * 2 + [self.product]
        )
        outputs = []
        for _ in range(count):
            mark, kept = len(self.b.nodes), False
            # NumPy refuses some of the combinations.
            with (
                contextlib.suppress(TypeError, ValueError, IndexError),
                warnings.catch_warnings(action="ignore"),
            ):
                x = self.old()
                value, kept = self.pick(kinds)(x), True
            if not kept or not self.is_whole(value):
                del self.b.nodes[mark:]
            elif self.is_exact(value):
                self.values.append(value)
            elif (np.abs(self.b.samples[value].astype(complex)) < 2**20).all():
                outputs.append(value)
        return [*outputs, self.values[-1], *(v for v in self.values if self.chance(0.2))]


def check_random_graph(seed, extents, max_size):
    graph = RandomGraph(seed, extents, max_size)
    graph.b.check(*graph.grow(graph.rng.integers(1, 25)), host_ops=None)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(0, 2**32))
def test_small_graphs(seed):
    check_random_graph(seed, [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 10, 17], 5000)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 2**32))
def test_large_graphs(seed):
    check_random_graph(seed, [2, 3, 10, 16, 33, 64, 100, 257, 600], 400_000)
