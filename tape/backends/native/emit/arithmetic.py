"""Elementwise ops on vectors, with NumPy's semantics.

No instruction is contracted or reassociated: a value that is computed in two loops has the same bits in
both, which the gradient of ``max`` relies on.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from functools import partial
from math import inf, pi
from typing import Any

import numpy as np

from tape.backends.native.emit import angles, functions, powers, special
from tape.backends.native.emit.control import call_inner_loop
from tape.backends.native.emit.ir import Register
from tape.backends.native.emit.memory import Lanes, element_type, stored_type
from tape.backends.native.emit.series import FORMATS, LN2, fma
from tape.backends.native.machine import MACHINE
from tape.backends.native.numpy_loops import InnerLoop, find_loop
from tape.backends.native.views import DType

Formula = Callable[..., Register]
PartialFormula = Callable[..., tuple[Register, Register]]
"""Gives a result, and the lanes in which that is not to be used."""


def _comparison(on_floats: str, on_integers: str) -> Formula:
    return lambda a, b: a.compare(on_floats, on_integers, b)


def _intrinsic(name: str) -> Formula:
    return lambda a, *others: a.intrinsic(name, *others)


def _extreme(beats: Formula) -> Formula:
    return lambda a, b: a.differs(a).select(a, beats(a, b).select(a, b))


def _same(a: Register) -> Register:
    return a


def _sign(a: Register) -> Register:
    return (a > 0).select(1, (a < 0).select(-1, a.equals(0).select(0, a)))


def _hypot(a: Register, b: Register) -> Register:
    a, b = abs(a), abs(b)
    large, small = (a > b).select(a, b), (a > b).select(b, a)
    ratio = (large + small).equals(0).select(0, small / large)
    return (a.equals(inf) | b.equals(inf)).select(inf, large * (ratio * ratio + 1).intrinsic("sqrt"))


def _shift(instruction: str, a: Register, count: Register) -> Register:
    """A count beyond the width shifts every bit out."""
    fits = count.compare("", "ult", a.bits)
    return fits.select(a.binary(instruction, count), a >> a.bits - 1 if instruction == "ashr" else 0)


def _unsigned_division(instruction: str, a: Register, b: Register) -> Register:
    is_zero = b.equals(0)
    return is_zero.select(0, a.binary(instruction, is_zero.select(1, b)))


def _divmod(a: Register, b: Register) -> tuple[Register, Register]:
    """Round towards minus infinity. The two divisors that can trap are kept from the instruction."""
    traps = b.equals(0) | b.equals(-1)
    divisor = traps.select(1, b)
    quotient = a.binary("sdiv", divisor)
    rest = a - quotient * divisor
    overshot = rest.differs(0) & ((rest ^ b) < 0)
    return traps.select(a * b, overshot.select(quotient - 1, quotient)), overshot.select(rest + b, rest)


def _float_quotient(a: Register, b: Register) -> tuple[Register, Register]:
    """``a // b``. The remainder tells whether the division was rounded up to a whole number."""
    quotient = (a / b).intrinsic("floor")
    rest = fma(-quotient, b, a)
    is_over = (b < 0).select(rest > 0, rest < 0)
    is_usual = (abs(quotient) < FORMATS[a.element].rounder / 16) & (abs(b) < inf)
    return is_over.select(quotient - 1, quotient), ~is_usual


def _remainder(a: Register, b: Register) -> tuple[Register, Register]:
    """NumPy's, bit for bit."""
    quotient, is_outside = _float_quotient(a, b)
    return fma(-quotient, b, a).intrinsic("copysign", b), is_outside


def _fmod(a: Register, b: Register) -> tuple[Register, Register]:
    rest, is_outside = _remainder(abs(a), abs(b))
    return rest.intrinsic("copysign", a), is_outside


def _gamma(formula: Formula, x: Register) -> tuple[Register, Register]:
    return formula(x), ~((x > 1e-30) & (x < 1e30) | x.equals(0))


def _completed(name: str, formula: PartialFormula, *args: Register) -> Register:
    """A formula's result, with the lanes that it does not cover taken from the ufunc's own loop."""
    f, lanes, dtype = args[0].f, args[0].lanes, np.dtype(f"f{args[0].bits // 8}")
    if lanes == 1 and name in ("sin", "cos"):
        return args[0].intrinsic(name)
    usual, is_outside = formula(*args)
    result = [usual]
    with f.when(f.call(f"llvm.vector.reduce.or.{is_outside.suffix}", "i1", [is_outside]), result):
        loop = find_loop(_ufunc_named(name), (dtype,) * (len(args) + 1))
        assert loop
        result[0] = is_outside.select(call_ufunc(loop, args, 0, Lanes(lanes, lanes)), usual)
    return result[0]


def _ordering(sign: str) -> dict[str, Formula]:
    names = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
    return {name: _comparison(f"o{test}", f"{sign}{test}") for name, test in names.items()}


_ANY: dict[str, Formula] = {
    "equal": Register.equals,
    "not_equal": Register.differs,
    "logical_and": lambda a, b: a.differs(0) & b.differs(0),
    "logical_or": lambda a, b: a.differs(0) | b.differs(0),
    "logical_xor": lambda a, b: a.differs(0) ^ b.differs(0),
    "logical_not": lambda a: a.equals(0),
    "isnan": lambda a: a.differs(a),
}
_NUMBERS: dict[str, Formula] = {
    **_ANY,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "positive": _same,
    "conjugate": _same,
    "square": lambda a: a * a,
}
_BITS: dict[str, Formula] = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
}
_SERIES: dict[str, Formula] = {
    "exp": functions.exp,
    "expm1": functions.expm1,
    "log": functions.natural_log,
    "log1p": functions.log1p,
    "logaddexp": functions.logaddexp,
    "tanh": functions.tanh,
    "tanh_slope": functions.tanh_slope,
    "expit": functions.expit,
    "erf": special.erf,
    "erfc": special.erfc,
    "ndtr": special.ndtr,
    "log_expit": special.log_expit,
    "xlogy": partial(special.times, functions.natural_log),
    "xlog1py": partial(special.times, functions.log1p),
    "entr": special.entr,
    "log2": partial(powers.logarithm, LN2),
    "log10": partial(powers.logarithm, powers.LN10),
    "cbrt": powers.cbrt,
    **{name: getattr(angles, name) for name in ("arctan", "arcsin", "arccos", "arctanh")},
}
_PARTIAL_SERIES: dict[str, PartialFormula] = {
    "gammaln": partial(_gamma, special.gammaln),
    "psi": partial(_gamma, special.digamma),
    "sin": partial(functions.sine, quarter_turns=0),
    "cos": partial(functions.sine, quarter_turns=1),
    "log_ndtr": special.log_ndtr,
    "logit": special.logit,
    "tan": functions.tan,
    "exp2": powers.exp2,
    "power": powers.power,
    "logaddexp2": powers.logaddexp2,
    "exp10": powers.exp10,
    "float_power": powers.power,
    "floor_divide": _float_quotient,
    "remainder": _remainder,
    "fmod": _fmod,
    "rel_entr": special.rel_entr,
    **{name: getattr(angles, name) for name in ("arctan2", "sinh", "cosh", "arcsinh", "arccosh")},
}
_SERIES |= {name: partial(_completed, name, formula) for name, formula in _PARTIAL_SERIES.items()}
_BOOLEANS: dict[str, Formula] = {
    "add": operator.or_,
    "maximum": operator.or_,
    "multiply": operator.and_,
    "minimum": operator.and_,
    "absolute": _same,
}
_UNSIGNED: dict[str, Formula] = {
    "maximum": _intrinsic("umax"),
    "minimum": _intrinsic("umin"),
    "absolute": _same,
    "left_shift": partial(_shift, "shl"),
    "right_shift": partial(_shift, "lshr"),
    "floor_divide": partial(_unsigned_division, "udiv"),
    "remainder": partial(_unsigned_division, "urem"),
}
_SIGNED: dict[str, Formula] = {
    "maximum": _intrinsic("smax"),
    "minimum": _intrinsic("smin"),
    "absolute": abs,
    "sign": _sign,
    "left_shift": partial(_shift, "shl"),
    "right_shift": partial(_shift, "ashr"),
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
}
_FLOATS: dict[str, Formula] = {
    "divide": operator.truediv,
    "reciprocal": lambda a: a.like(1) / a,
    "maximum": _extreme(operator.gt),
    "minimum": _extreme(operator.lt),
    "absolute": abs,
    "sign": _sign,
    "fmax": lambda a, b: (b.differs(b) | (a > b)).select(a, b),
    "fmin": lambda a, b: (b.differs(b) | (a < b)).select(a, b),
    "heaviside": lambda a, b: a.equals(0).select(b, (a < 0).select(0, (a > 0).select(1, a))),
    **dict.fromkeys(("deg2rad", "radians"), lambda a: a * (pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda a: a * (180 / pi)),
    "hypot": _hypot,
    "isinf": lambda a: abs(a).equals(inf),
    "isfinite": lambda a: abs(a) < inf,
    "signbit": lambda a: a.convert("bitcast", f"i{a.bits}") < 0,
}
_FLOATS |= {name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "fabs", "copysign")}
_FORMULAS = {
    "b": _ANY | _BITS | _ordering("u") | _BOOLEANS,
    "u": _NUMBERS | _BITS | _ordering("u") | _UNSIGNED,
    "i": _NUMBERS | _BITS | _ordering("s") | _SIGNED,
    "f": _NUMBERS | _SERIES | _ordering("s") | _FLOATS,
}


def _ufunc_named(name: str) -> Any:
    return getattr(np, name, None) or getattr(sys.modules.get("scipy.special"), name, None)


def is_inlined(ufunc: np.ufunc, dtype: DType) -> bool:
    """Whether there is a formula here for a ufunc on operands of this dtype."""
    name = ufunc.__name__
    if name not in _FORMULAS[dtype.kind] or _ufunc_named(name) is not ufunc:
        return False
    is_series = dtype.kind == "f" and name in _SERIES
    return not is_series or (MACHINE.has_fma and bool(find_loop(ufunc, (dtype,) * ufunc.nargs)))


def compute(name: str, dtype: DType, args: Sequence[Register]) -> Register:
    """Apply an op whose last operand has the given dtype."""
    return args[0].select(*args[1:]) if name == "where" else _FORMULAS[dtype.kind][name](*args)


def running_sums(x: Register, dtype: DType) -> Register:
    """The sums up to each lane. Halves are joined so that, as in order, adding zero changes nothing."""
    for level in range(x.lanes.bit_length() - 1):
        picks = [(lane >> level << level) - 1 if lane >> level & 1 else x.lanes for lane in range(x.lanes)]
        x = compute("add", dtype, [x, x.shuffle(picks)])
    return x


def identity(combine: str, dtype: DType) -> float:
    """The value that a reduction starts from."""
    if combine in ("add", "multiply"):
        return int(combine == "multiply")
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if combine == "maximum" else np.iinfo(dtype).max
    low, high = (-inf, inf) if dtype.kind == "f" else (0, 1)
    return low if combine == "maximum" else high


def convert(x: Register, source: DType, target: DType) -> Register:
    """Cast as ``astype`` does."""
    element, is_signed = element_type(target), source.kind == "i"
    if target.kind == "b":
        return x.differs(0)
    if target.kind == "f":
        resize = "fpext" if target.itemsize > source.itemsize else "fptrunc"
        return x.convert(resize if x.is_float else "sitofp" if is_signed else "uitofp", element)
    if x.is_float:
        whole = x.convert("fptosi", "i64" if target.itemsize + (target.kind == "u") > 4 else "i32")
        if target.kind == "u" and target.itemsize == 8:
            whole = (x < 0).select(whole, x.convert("fptoui", "i64"))
        # Out of range the result is arbitrary, as in NumPy, but it must be one value.
        x = x.f.assign(whole.element, whole.lanes, f"freeze {whole}")
    return x.convert("trunc" if x.bits > 8 * target.itemsize else "sext" if is_signed else "zext", element)


def from_memory(x: Register, dtype: DType) -> Register:
    """A loaded vector as ops take it."""
    return x.differs(0) if dtype.kind == "b" else x


def to_memory(x: Register) -> Register:
    """A vector as it is stored."""
    return x.convert("zext", "i8") if x.element == "i1" else x


def call_ufunc(loop: InnerLoop, args: Sequence[Register], output: int, lanes: Lanes) -> Register:
    """Pass vectors through one of NumPy's inner loops, by way of the stack."""
    f, sizes = args[0].f, [dtype.itemsize for dtype in loop.dtypes]
    # The padding keeps NumPy from taking neighbouring arrays for overlapping ones, which it runs slowly.
    places = [f.reserve(size * lanes.width + 64) for size in sizes]
    for place, arg in zip(places, args):
        place.store(to_memory(arg))
    call_inner_loop(f, loop, places, [lanes.count], sizes)
    dtype = loop.dtypes[len(args) + output]
    result = places[len(args) + output].load(stored_type(dtype), lanes.width)
    return from_memory(f.assign(result.element, result.lanes, f"freeze {result}"), dtype)
