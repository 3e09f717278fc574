"""The ufuncs that core.py leaves out, their keyword arguments and methods, and their relatives."""

import numpy as np

from tape import ops
from tests.op_table import Row, complexes, positive, values
from tests.op_table.core import CUBE, EXTREMES, binary, small, unary

PAIR = [(values(2, 3), values(2, 3, seed=1))]
MASK = np.array([True, False, True])
WHOLE = [(np.array([12, 0, 7]), np.array([8, 3, 2]))]
SPECIAL = [(EXTREMES,)]


def blank(*inputs):
    """A writable copy of the first input, which is a tensor if any input is."""
    return inputs[0] + sum(np.sum(x) for x in inputs) * 0


def into(x, y):
    out = blank(x, y)
    np.multiply(x, y, out=out, where=MASK)
    np.sin(out[0], out[1])
    return out


def at(ufunc, index):
    def function(x, y):
        x = blank(x, y)
        ufunc.at(x, index, *[y][: ufunc.nin - 1])
        return x

    return Row(f"{ufunc.__name__}.at", function, [(positive(3), positive(4))])


def methods(u, draw=values):
    def function(x):
        return (
            u.reduce(x),
            u.reduce(x, 1, keepdims=True),
            u.accumulate(x, 1),
            u.outer(x[0], x[1]),
            u.reduceat(x, [0, 3, 1, 2], 1),
        )

    return Row(f"{u.__name__} methods", function, [(draw(2, 5),)])


def pieces(x):
    return np.piecewise(x, [x < -1, x > 1], [np.sin, 2.0, lambda v: v**3])


ROWS = [
    *map(unary, [np.exp2, np.arcsinh]),
    *(
        unary(f, complex_too=False)
        for f in [np.fabs, np.deg2rad, np.radians, np.rad2deg, np.degrees, np.signbit]
    ),
    *(unary(f, positive) for f in [np.log2, np.log10]),
    unary(np.cbrt, positive, complex_too=False),
    unary(np.arctanh, small),
    unary(np.arccosh, lambda *shape: positive(*shape) + 1),
    *(binary(u, complex_too=False) for u in [np.hypot, np.arctan2, np.fmax, np.fmin, np.logaddexp2, np.fmod]),
    *(
        binary(u, complex_too=False)
        for u in [np.copysign, np.heaviside, np.floor_divide, np.divmod, np.nextafter]
    ),
    *(binary(u) for u in [np.logical_and, np.logical_or, np.logical_xor]),
    binary(np.float_power, positive),
    *(Row(u.__name__, u, [], WHOLE) for u in [np.gcd, np.lcm, np.bitwise_and, np.bitwise_or, np.bitwise_xor]),
    Row("shifts", lambda a, b: (a << b, a >> b, ~a, np.bitwise_count(a)), WHOLE),
    Row("spacing", np.spacing, [], [(values(3),)]),
    Row("heaviside at zero", lambda y: np.heaviside([0.0, 1.0, -1.0], y), [(values(3),)]),
    Row("ldexp", np.ldexp, [(values(3), np.array([0, 3, -2]))]),
    Row("frexp", np.frexp, [(values(3),)], [(np.array([0.0, 1e300, np.inf]),)]),
    Row("modf", np.modf, [(values(3),)], [*SPECIAL, (np.arange(3),)]),
    Row("complex sign", np.sign, [(complexes(3),)], [(np.array([0j, 2j]),)]),
    Row("complex", ops.complex, PAIR),
    Row("integer exponents", lambda x, n: x**n, [(values(3), np.array([0, 1, 3], "u1")), (values(3), MASK)]),
    Row("squared booleans", lambda x: (x**2, np.power(x, 2)), [(MASK,)]),
    Row("operators", lambda x, y: (*divmod(x, y), *divmod(3, y), 2 % y, abs(-x), +x, 2 // y), PAIR),
    Row("out and where", into, PAIR),
    Row("dtype", lambda x, y: np.add(x, y, dtype=complex), PAIR, [(np.arange(3), np.ones(3, "f4"))]),
    Row("casting", lambda x: np.multiply(x, 2.5, dtype=int, casting="unsafe"), [], [(values(3),)]),
    *(methods(u) for u in [np.add, np.subtract, np.multiply, np.maximum, np.fmin, np.logaddexp, np.hypot]),
    methods(np.divide, positive),
    Row(
        "boolean methods",
        lambda x: (np.logical_xor.reduce(x > 0, None), np.logical_or.accumulate(x > 1)),
        CUBE,
    ),
    Row(
        "reduce with options",
        lambda x: np.logaddexp.reduce(x, (0, 1), initial=0.5, where=MASK),
        [PAIR[0][:1]],
    ),
    Row("reduce of nothing", lambda x: np.hypot.reduce(x), [(values(0, 2),)]),
    *(at(u, [0, 2, 0, 0]) for u in [np.add, np.subtract, np.multiply, np.maximum, np.sin]),
    Row("clip", lambda x, y: (np.clip(x, -1, y + 2), x.clip(max=0.5), np.clip(x, min=y), x.clip()), PAIR),
    Row("clip of an ndarray", lambda x: np.ones(3).clip(x, x + 1), [(values(3),)]),
    Row("clip integers", lambda x: np.clip(x, -300, 5), [(np.arange(9, dtype="i1"),)]),
    Row("angle", lambda z: (np.angle(z), np.angle(z, True)), [(complexes(3),), (values(3),)]),
    Row(
        "round",
        lambda x: (np.round(x), x.round(1), np.around(x * 100, -1), np.fix(x)),
        [],
        [(values(4),), (np.arange(4),)],
    ),
    Row("sinc", np.sinc, [(np.array([0.0, 0.2, 0.3, -4.5]),), (complexes(2),)], [(values(3).astype("f4"),)]),
    Row("i0", np.i0, [(np.array([0.0, -0.5, 3.0]),)], [(np.array([30.0, 700.0]),), (np.arange(3),)]),
    Row("nan_to_num", lambda x: np.nan_to_num(x, nan=2, neginf=-3), [(values(3),), (complexes(2),)], SPECIAL),
    Row("real_if_close", np.real_if_close, [(complexes(2),)], [(values(2) + 1e-16j,)], dynamic=True),
    Row(
        "tests of elements",
        lambda x: (np.isposinf(x), np.isneginf(x), np.isreal(x), np.iscomplex(x)),
        SPECIAL,
    ),
    Row(
        "closeness",
        lambda x, y: (
            np.isclose(x, y, equal_nan=True),
            np.allclose(x, y),
            np.array_equal(x, y),
            np.array_equiv(x, y),
        ),
        [(EXTREMES, EXTREMES), (values(3), values(3) + 1e-9), (np.arange(3), np.arange(3))],
    ),
    Row("select", lambda x, y: np.select([x > 1, x > 0], [x * y, y], 3), PAIR),
    Row("piecewise", pieces, CUBE, dynamic=True),
    *(
        Row(f"emath.{f.__name__}", f, [(values(6),), (small(2) ** 2,)], dynamic=True)
        for f in [
            np.emath.sqrt,
            np.emath.log,
            np.emath.log2,
            np.emath.log10,
            np.emath.arctanh,
        ]
    ),
    *(
        Row(f"emath.{f.__name__}", f, [(small(2),)], [(values(6),)], dynamic=True)
        for f in [np.emath.arcsin, np.emath.arccos]
    ),
    Row("emath.power", lambda x, y: (np.emath.power(x, y), np.emath.logn(3 + y, x)), PAIR, dynamic=True),
]
