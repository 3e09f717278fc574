"""The op table. Each module here has a list ``ROWS``, and ``tests/test_ops.py`` checks every row.

A row is a function of arrays written with plain NumPy, and the inputs to try it on. Floating-point
and complex inputs are differentiated; all inputs become tensors.
"""

import importlib
import pkgutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass
class Row:
    name: str
    function: Callable
    samples: list  # tuples of inputs, at which the function is smooth
    edges: list = ()  # inputs at which only values are compared: zeros, ties, extremes, integers
    reference: Callable | None = None  # the function on ndarrays, if `function` itself calls into Tape
    tolerance: float = 1e-6  # of the numerical derivative; raise it only for an ill-conditioned function
    dynamic: bool = False  # the shape of a result depends on values, so the function cannot be batched


def values(*shape, low=-2.0, high=2.0, seed=0):
    """Reproducible floats. Vary ``seed`` to get different arrays of one shape."""
    rng = np.random.default_rng(zlib.crc32(repr((shape, low, high, seed)).encode()))
    return rng.uniform(low, high, shape)


def positive(*shape, seed=0):
    return values(*shape, low=0.3, high=2.5, seed=seed)


def complexes(*shape, seed=0):
    return np.asarray(values(*shape, seed=seed) + 1j * values(*shape, seed=seed + 100))


def all_rows():
    modules = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
    return [row for module in modules for row in module.ROWS]
