"""Solves, inverses, determinants and Cholesky factors. One LU factorisation serves every use of a matrix."""

from math import prod
from typing import NamedTuple

import numpy as np

from tape.backends.native import blocked
from tape.backends.native.lowering import Lowering, Unsupported, native
from tape.backends.native.machine import MACHINE
from tape.backends.native.rules.gufuncs import DOUBLE, GUFUNCS, by_lapack, deliver
from tape.backends.native.rules.host import fail_if_any
from tape.backends.native.rules.matmul import with_contiguous_rows
from tape.backends.native.rules.reductions import reduced
from tape.backends.native.steps import INDEX, Expr, apply, cast, compare, literal, load, position
from tape.backends.native.views import Shape, View, allocate
from tape.graph import Node, Value


class _Factors(NamedTuple):
    matrix: View
    rows: View  # Where each row came from.
    swaps: View


def _diagonal(view: View) -> View:
    return View(view.buffer, view.shape[:-1], (*view.strides[:-2], sum(view.strides[-2:])), view.offset)


def _factor(lowering: Lowering, formula: Expr, shape: Shape, pivots: bool) -> _Factors:
    *batch, order, _ = shape
    padded, axis = blocked.padded(shape, DOUBLE, MACHINE.lanes(DOUBLE)), len(batch)
    matrix, record = padded.narrow(axis + 1, 0, order), allocate((*batch, order + 1), INDEX)
    lowering.assign(padded.narrow(axis + 1, order, padded.shape[-1] - order), literal(0, DOUBLE))
    lowering.assign(matrix, cast(formula, DOUBLE))
    lowering.steps += blocked.factor(padded, record, pivots)
    return _Factors(matrix, record.narrow(axis, 0, order), record.narrow(axis, order, 1).pick(range(axis)))


def _fail_if_doubtful(lowering: Lowering, pivots: Expr, scales: Expr, shape: Shape) -> None:
    """Leave it to NumPy to say whether a matrix is singular, when a pivot is as small as rounding errors."""
    floor = apply("multiply", scales, literal(4 * shape[-1] * np.finfo(DOUBLE).eps, DOUBLE))
    fail_if_any(lowering, compare("logical_not", compare("greater", pivots, floor)), shape)


def _lu(lowering: Lowering, a: Value, must_be_regular: bool) -> tuple[_Factors, bool]:
    """The factors of a matrix, or those of its transpose if they are known; and whether it is the latter."""
    view = lowering.view(a)
    is_flipped = ("lu", view.flip(), view.buffer.version) in lowering.memo
    view = view.flip() if is_flipped else view
    key = ("lu", view, view.buffer.version)
    if key not in lowering.memo:
        lowering.memo[key] = _factor(lowering, load(view), view.shape, pivots=True)
    factors = lowering.memo[key]
    if must_be_regular and ("regular", key) not in lowering.memo:
        lowering.memo["regular", key] = True
        sizes, last = apply("absolute", cast(load(view), DOUBLE)), len(view.shape) - 1
        scales = reduced(lowering, sizes, view.shape, [last - 1], "maximum").pick([*range(last - 1), last])
        _fail_if_doubtful(
            lowering, apply("absolute", load(_diagonal(factors.matrix))), load(scales), scales.shape
        )
    return factors, is_flipped


def _substitute(lowering: Lowering, a: View, b: View, lower: bool, is_unit: bool = False) -> View:
    """Solve for one triangle of ``a``. If that ``is_blocked``, it spoils ``b``."""
    x, a = allocate(b.shape, b.buffer.dtype), a.broadcast(b.shape[:-1] + a.shape[-1:])
    lowering.steps += blocked.substitute(a, b, x, lower=lower, is_unit=is_unit)
    return x


def _rows(view: View, order: View) -> tuple[View, Expr]:
    """The first row in place of every row, and the offsets from there of the rows that ``order`` lists."""
    axis, rows = len(view.shape) - 2, load(order.insert(len(order.shape)).broadcast(view.shape))
    first = view.narrow(axis, 0, 1).broadcast(view.shape)
    return first, apply("multiply", rows, literal(view.strides[axis], INDEX))


def _put_back(lowering: Lowering, x: View, order: View) -> View:
    """Undo a factorisation's swaps of rows."""
    result = allocate(x.shape, DOUBLE)
    first, offsets = _rows(result, order)
    lowering.assign(first, load(x), scatter=offsets)
    return result


def _inverse(lowering: Lowering, a: Value) -> View:
    """By way of the transposed factors, for which the swaps come last and the identity's zeros save work."""
    (factors, is_flipped), shape, axis = _lu(lowering, a, must_be_regular=True), a.shape, len(a.shape) - 2
    matrix = factors.matrix.flip()
    given = cast(compare("equal", position(shape, axis), position(shape, axis + 1)), DOUBLE)
    identity, x = (lowering.store(start, shape, range(len(shape))) for start in (given, literal(0, DOUBLE)))
    lowering.steps += blocked.substitute_triangle(matrix, identity, x)
    x.buffer.version += 1
    x = _put_back(lowering, _substitute(lowering, matrix, x, lower=False, is_unit=True), factors.rows)
    return x if is_flipped else x.flip()


def _solution(lowering: Lowering, shape: Shape, a: Value, b: Value) -> View:
    """The ``x`` of ``a @ x == b``."""
    factors, is_flipped = _lu(lowering, a, must_be_regular=True)
    if is_flipped:
        given = lowering.read(b, shape)
    else:
        first, offsets = _rows(lowering.view(b).broadcast(shape), factors.rows)
        given = Expr("gather", first.buffer.dtype, (offsets,), first)
    x = lowering.store(cast(given, DOUBLE), shape, range(len(shape)))
    matrix = factors.matrix.flip() if is_flipped else factors.matrix
    x = _substitute(lowering, matrix, x, lower=True, is_unit=not is_flipped)
    x = _substitute(lowering, matrix, x, lower=False, is_unit=is_flipped)
    return _put_back(lowering, x, factors.rows) if is_flipped else x


def _inv(lowering: Lowering, node: Node) -> None:
    deliver(lowering, node.outputs[0], _inverse(lowering, node.inputs[0]))


def _solve(lowering: Lowering, node: Node) -> None:
    (result,) = node.outputs
    deliver(lowering, result, _solution(lowering, result.shape, *node.inputs))


def _determinants(lowering: Lowering, a: Value) -> tuple[Expr, Expr, Expr]:
    """The sign of the determinant, the logarithm of its size, and the determinant itself."""
    factors, _ = _lu(lowering, a, must_be_regular=False)
    diagonal, one = _diagonal(factors.matrix), literal(1, INDEX)
    axis = len(diagonal.shape) - 1

    def over_diagonal(formula: Expr, op: str) -> Expr:
        return load(reduced(lowering, formula, diagonal.shape, [axis], op).pick(range(axis)))

    logarithm = over_diagonal(apply("log", apply("absolute", load(diagonal))), "add")
    sign = over_diagonal(apply("sign", load(diagonal)), "multiply")
    is_odd = compare("equal", apply("bitwise_and", load(factors.swaps), one), one)
    sign = apply("add", apply("where", is_odd, apply("negative", sign), sign), literal(0, DOUBLE))  # Not -0.
    return sign, logarithm, apply("multiply", sign, apply("exp", logarithm))


def _determinant(lowering: Lowering, node: Node) -> None:
    *parts, whole = _determinants(lowering, node.inputs[0])
    for result, formula in zip(node.outputs, parts if node.op_type == "slogdet" else [whole]):
        lowering.define(result, cast(formula, native(result.dtype)))


def _cofactor(lowering: Lowering, node: Node) -> None:
    """The gradient of ``det``, from the inverse. Where that will not do, the call is left to the Python."""
    (a, *directions), (result,) = node.inputs, node.outputs
    if directions or not MACHINE.has_fma:
        raise Unsupported
    batch = a.shape[:-2]
    det = lowering.store(_determinants(lowering, a)[2], batch)
    is_normal = compare("greater", apply("absolute", load(det)), literal(np.finfo(DOUBLE).tiny, DOUBLE))
    is_sound = compare("logical_and", is_normal, compare("isfinite", load(det)))
    fail_if_any(lowering, compare("logical_not", is_sound), batch)
    inverse = _inverse(lowering, a)
    scaled = apply("multiply", load(inverse.flip()), load(det.insert(len(batch), a.shape[-2:])))
    lowering.define(result, cast(scaled, native(result.dtype)))


def _cholesky(lowering: Lowering, node: Node) -> None:
    a, (result,) = lowering.view(node.inputs[0]), node.outputs
    shape, axis = a.shape, len(a.shape) - 2
    upper = _factor(lowering, load(a.flip()), shape, pivots=False).matrix
    scales = apply("absolute", cast(load(_diagonal(a)), DOUBLE))
    _fail_if_doubtful(lowering, apply("square", load(_diagonal(upper))), scales, shape[:-1])
    is_above = compare("less", position(shape, axis), position(shape, axis + 1))
    lowering.define(
        result, cast(apply("where", is_above, literal(0, DOUBLE), load(upper.flip())), native(result.dtype))
    )


def _solve_triangular(lowering: Lowering, node: Node) -> None:
    (result,) = node.outputs
    if any(value.dtype != result.dtype for value in node.inputs):
        raise Unsupported
    a, b = map(lowering.view, node.inputs)
    fail_if_any(lowering, compare("logical_not", load(_diagonal(a))), a.shape[:-1])
    if blocked.is_blocked(b):
        b = lowering.store(load(b.broadcast(result.shape)), result.shape, range(len(result.shape)))
    b = with_contiguous_rows(lowering, b).broadcast(result.shape)
    lowering.bind(result, _substitute(lowering, a, b, node.attrs["lower"]))


_RULES = {"solve": _solve, "inv": _inv, "det": _determinant, "slogdet": _determinant, "cholesky": _cholesky}
_RULES |= {"solve_triangular": _solve_triangular, "cofactor": _cofactor}


def _linalg(lowering: Lowering, node: Node) -> None:
    if set(node.attrs) - {"lower"} or any(len(v.shape) < 2 or not prod(v.shape) for v in node.inputs):
        raise Unsupported
    if node.op_type in GUFUNCS and not MACHINE.has_fma:
        by_lapack(lowering, node)
    else:
        _RULES[node.op_type](lowering, node)


RULES = dict.fromkeys(_RULES, _linalg)
