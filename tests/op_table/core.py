import numpy as np

import tape
from tests.op_table import Row, complexes, positive, values

EXTREMES = np.array([0.0, -0.0, 1.0, -1.0, 1e-300, 1e300, np.inf, -np.inf, np.nan])


def unary(ufunc, draw=values, complex_too=True):
    samples = [(draw(2, 3),), (draw(),), (draw(0),)] + [(complexes(3),)] * complex_too
    return Row(ufunc.__name__, ufunc, samples, [(EXTREMES,), (np.arange(3),), (draw(3).astype("f4"),)])


def binary(ufunc, draw=values, complex_too=True):
    samples = [(draw(2, 1), draw(3, seed=1)), (draw(), draw(2, seed=1)), (draw(0, 2), draw(2))]
    edges = [(EXTREMES[:, None], EXTREMES), (np.arange(1, 4), draw(3).astype("f4"))]
    return Row(ufunc.__name__, ufunc, samples + [(complexes(2), draw(2))] * complex_too, edges)


def small(*shape):
    return values(*shape, low=-0.9, high=0.9)


def written(x, index, value, augmented=False):
    x = x * np.sum(value * 0 + 1) ** 0  # a tensor, if either input is one
    if augmented:
        x[index] += value
    else:
        x[index] = value
    return x


def gradient_of_gather(x):
    return tape.grad(lambda v: np.sum(v[[0, 0, 2]] ** 3))(x)


CUBE = [(values(2, 3, 4),)]
ROWS = [
    *map(unary, [np.negative, np.positive, np.conjugate, np.square, np.absolute, np.exp, np.expm1]),
    *map(unary, [np.sin, np.cos, np.tan, np.arctan, np.sinh, np.cosh, np.tanh, np.real, np.imag]),
    *(unary(ufunc, positive) for ufunc in [np.sqrt, np.log, np.log1p]),
    Row("reciprocal", np.reciprocal, [(positive(3),), (complexes(2),)]),
    *(unary(ufunc, small) for ufunc in [np.arcsin, np.arccos]),
    *(unary(ufunc, complex_too=False) for ufunc in [np.sign, np.floor, np.ceil, np.trunc, np.rint]),
    *(unary(ufunc) for ufunc in [np.isnan, np.isinf, np.isfinite, np.logical_not]),
    *map(binary, [np.add, np.subtract, np.multiply, np.divide, np.equal, np.not_equal]),
    *(binary(u, complex_too=False) for u in [np.maximum, np.minimum, np.logaddexp, np.remainder]),
    *(binary(u, complex_too=False) for u in [np.less, np.less_equal, np.greater, np.greater_equal]),
    binary(np.power, positive),
    Row("scalar powers", lambda x: x**2 + x**3 + x**0 + 2.0**x + x**-1.5, [(positive(3),)]),
    Row(
        "where",
        np.where,
        [(values(2, 3) > 0, values(3), values(2, 1)), (np.array(True), values(), values(2))],
    ),
    Row("astype", lambda x: x.astype(complex) * 1j, [(values(3),)]),
    Row("copy", lambda x: x.T.copy(), CUBE),
    *(
        Row(
            f"{f.__name__} {axis} {keep}",
            lambda x, f=f, a=axis, k=keep: f(x, axis=a, keepdims=k),
            CUBE,
            edges,
        )
        for edges in [[(np.ones((2, 1, 2), "f4"),), (np.arange(8).reshape(2, 2, 2),)]]
        for f in [np.sum, np.mean, np.prod, np.max, np.min]
        for axis, keep in [(None, False), (-1, False), (1, True), ((0, 2), False)]
    ),
    Row("sum of many short rows", lambda x: np.sum(x, 1) + np.sum(x, 0).sum() + x.max(1), [(values(70, 4),)]),
    Row("sum of nothing", lambda x: np.sum(x, axis=0), [(values(0, 2),)]),
    Row("argmax", lambda x: (np.argmax(x, 1), np.argmin(x), np.any(x > 1, 0), np.all(x > -1)), CUBE),
    Row("cumsum", lambda x: np.cumsum(x, -2), CUBE),
    Row("reshape", lambda x: x.reshape(4, -1), CUBE),
    Row("transpose", lambda x: np.transpose(x, (2, 0, -2)), CUBE),
    Row("broadcast_to", lambda x: np.broadcast_to(x, (2, 3, 4)), [(values(3, 1),), (values(),)]),
    Row("concatenate", lambda x, y: np.concatenate([x, y, x], -1), [(values(2, 1), values(2, 3))]),
    Row("stack", lambda x, y: np.stack([x, y], -1), [(values(2), values(2, seed=1)), (values(), positive())]),
    Row("slices", lambda x: np.sin(x)[1, ::-2, None, ...], CUBE),
    Row("gather", lambda x, i: np.sin(x)[i, :, i], [(values(2, 3, 4), np.array([[1, -1], [0, 1]]))]),
    Row(
        "gather inner",
        lambda x, i: x[:, i],
        [(values(2, 3, 4), np.array([2, 2])), (values(2, 3), np.array(1))],
    ),
    Row("setitem", lambda x, v: written(x, np.s_[1:, ::2], v), [(values(3, 3), values(2))]),
    Row(
        "setitem twice",
        lambda x, i, v: written(x + i[0], i, v),
        [(values(4), np.array([1, 3, 1]), values(3))],
    ),
    Row("augmented", lambda x, v: written(x, np.s_[1], v, True), [(values(3, 3), values(3))]),
    Row("add_at", gradient_of_gather, [(values(3),)], reference=lambda x: 3 * x**2 * [2, 0, 1]),
    Row(
        "matmul",
        np.matmul,
        [
            (values(*a), values(*b, seed=1))
            for a, b in [
                ((2, 3), (3, 4)),
                ((3,), (3,)),
                ((3,), (3, 2)),
                ((2, 3), (3,)),
                ((2, 2, 3), (3, 2)),
                ((2, 1, 2, 3), (3, 3, 1)),
                ((3,), (2, 3, 2)),
                ((2, 2, 3), (3,)),
                ((2, 0), (0, 2)),
            ]
        ]
        + [(complexes(2, 3), complexes(3, 2))],
    ),
    Row(
        "solve",
        lambda a, b: np.linalg.solve(a + 5 * np.eye(3), b),
        [(values(3, 3), values(3)), (values(2, 3, 3), values(3, 2)), (complexes(3, 3), complexes(2, 3, 1))],
    ),
    Row(
        "slogdet",
        lambda a: tuple(np.linalg.slogdet(a - 4 * np.eye(3))),
        [(values(2, 3, 3),), (complexes(3, 3),)],
    ),
]
