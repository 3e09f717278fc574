"""Ufuncs, casts and ``where``."""

from functools import lru_cache
from math import inf
from typing import Any

import numpy as np

from tape.backends.native.emit.arithmetic import is_inlined
from tape.backends.native.lowering import Lowering, Unsupported, is_emitted, native, uniform
from tape.backends.native.numpy_loops import find_loop
from tape.backends.native.rules.host import fail_if_any
from tape.backends.native.steps import BOOL, Expr, apply, cast, compare, literal
from tape.backends.native.views import DType
from tape.graph import Node

_CHEAPER_BY_A_LITERAL = ("left_shift", "right_shift", "floor_divide", "remainder")
_MAX_MULTIPLIED_POWER = 8
_HALVES = {-1.5, -0.5, 1.5, 2.5}
_EXACT_DIVISORS = {2.0**n for n in range(1, 11)}


@lru_cache(maxsize=4096)
def _resolve(function: np.ufunc, given: tuple[DType, ...]) -> tuple[tuple[DType, ...], bool]:
    """The dtypes of the loop that NumPy would choose, and whether the op is emitted inline."""
    try:
        dtypes = function.resolve_dtypes((*map(native, given), *[None] * function.nout))
    except TypeError:
        raise Unsupported from None
    if not all(map(is_emitted, dtypes)):
        raise Unsupported
    return dtypes, len(set(dtypes[: function.nin])) == 1 and is_inlined(function, dtypes[0])


def ufunc(lowering: Lowering, node: Node) -> None:
    """Emit the op inline if there is a formula for it, and else call its inner loop."""
    function, shape = node.kernel, node.outputs[0].shape
    assert isinstance(function, np.ufunc)
    dtypes, inlined = _resolve(function, tuple([value.dtype for value in node.inputs]))
    args = [cast(lowering.read(value, shape), dtype) for value, dtype in zip(node.inputs, dtypes)]
    name, last = function.__name__, uniform(node.inputs[-1])
    if function is np.power:
        if formula := _constant_power(args[0], last):
            lowering.define(node.outputs[0], formula)
            return
        if dtypes[1].kind == "i":
            zero = literal(0, dtypes[1])
            fail_if_any(lowering, compare("less", args[1], zero), shape)
            args[1] = apply("maximum", args[1], zero)
    if inlined:
        if function is np.divide and last in _EXACT_DIVISORS:
            name, args[1] = "multiply", literal(1 / last, dtypes[1])
        if last is not None and name in _CHEAPER_BY_A_LITERAL and dtypes[1].kind != "f":
            args[1] = literal(last, dtypes[1])
        lowering.define(node.outputs[0], _simplified(name, dtypes[-1], args))
        return
    loop = find_loop(function, dtypes)
    if loop is None:
        raise Unsupported
    for index, result in enumerate(node.outputs):
        lowering.define(
            result, Expr("ufunc", dtypes[function.nin + index], tuple(args), detail=(loop, index))
        )


def _simplified(name: str, dtype: DType, args: list[Expr]) -> Expr:
    if name in ("multiply", "divide") and args[1].op == "literal" and args[1].detail == 1:
        return args[0]
    if name == "multiply" and args[0].op == "literal" and args[0].detail == 1:
        return args[1]
    return Expr(name, dtype, tuple(args))


def _constant_power(x: Expr, exponent: Any) -> Expr | None:
    """A small constant power by multiplying, within a few units in the last place."""
    if exponent == 0:
        return literal(1, x.dtype)
    if x.dtype.kind == "f" and exponent == 0.5:
        return apply("sqrt", x)
    if x.dtype.kind == "f" and exponent in _HALVES:
        is_flipped = compare("logical_or", *(compare("equal", x, literal(end, x.dtype)) for end in (0, -inf)))
        return _constant_power(
            apply("sqrt", apply("where", is_flipped, apply("absolute", x), x)), 2 * exponent
        )
    if x.dtype.kind == "f" and exponent in range(-_MAX_MULTIPLIED_POWER, 0):
        return _constant_power(apply("reciprocal", x), -exponent)
    if exponent not in range(1, _MAX_MULTIPLIED_POWER + 1):
        return None
    result = x
    for bit in f"{int(exponent):b}"[1:]:
        result = apply("square", result)
        if bit == "1":
            result = apply("multiply", result, x)
    return result


def _where(lowering: Lowering, node: Node) -> None:
    (result,) = node.outputs
    dtypes = BOOL, native(result.dtype), native(result.dtype)
    args = [cast(lowering.read(value, result.shape), dtype) for value, dtype in zip(node.inputs, dtypes)]
    lowering.define(result, apply("where", *args))


def _convert(lowering: Lowering, node: Node) -> None:
    (result,) = node.outputs
    lowering.define(result, cast(lowering.read(node.inputs[0], result.shape), native(result.dtype)))


def _imag(lowering: Lowering, node: Node) -> None:
    lowering.define(node.outputs[0], literal(0, native(node.outputs[0].dtype)))


def _tanh_slope(lowering: Lowering, node: Node) -> None:
    (result,) = node.outputs
    x = cast(lowering.read(node.inputs[0], result.shape), native(result.dtype))
    lowering.define(result, apply("tanh_slope", x))


RULES = {"where": _where, "astype": _convert, "real": _convert, "imag": _imag, "tanh_slope": _tanh_slope}
