"""The primitives. Everything else in Tape is composed of these."""

from tape.ops.elementwise import (
    UFUNCS,
    astype,
    complex,
    frexp,
    identity,
    imag,
    nan_to_num,
    patch,
    real,
    stop_gradient,
    tanh_slope,
    where,
)
from tape.ops.indexing import add_at, getitem, nonzero, setitem
from tape.ops.linalg import matmul, slogdet, solve
from tape.ops.reductions import all, any, argmax, argmin, cumprod, cumsum, max, min, prod, sum
from tape.ops.shapes import broadcast_to, concatenate, copy, reshape, stack, transpose
from tape.ops.sorting import argpartition, argsort, partition, searchsorted

__all__ = [
    "UFUNCS",
    "add_at",
    "all",
    "any",
    "argmax",
    "argmin",
    "argpartition",
    "argsort",
    "astype",
    "broadcast_to",
    "complex",
    "concatenate",
    "copy",
    "cumprod",
    "cumsum",
    "frexp",
    "getitem",
    "identity",
    "imag",
    "matmul",
    "max",
    "min",
    "nan_to_num",
    "nonzero",
    "partition",
    "patch",
    "prod",
    "real",
    "reshape",
    "searchsorted",
    "setitem",
    "slogdet",
    "solve",
    "stack",
    "stop_gradient",
    "sum",
    "tanh_slope",
    "transpose",
    "where",
]  # fmt: skip
