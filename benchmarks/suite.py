"""What a suite is made of, and how suites are found."""

import importlib
import inspect
import itertools
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks import suites
from benchmarks.engines import Engine, Function

Inputs = Callable[[np.random.Generator], tuple[Any, ...]]


@dataclass(frozen=True)
class Row:
    """One timed call, `build(engine)(*inputs(rng))`."""

    inputs: Inputs
    build: Callable[[Engine], Function]
    tolerance: float | None = None  # relative to a result's largest element; by default, from its dtype
    watched: bool = False  # whether the first input goes through `Engine.watch`


@dataclass
class Suite:
    """Rows by name, and the engines that run them unless others are asked for."""

    engines: Sequence[str] = ("tape", "tape.function", "torch", "jax.jit", "jax.jit.sync")
    rows: dict[str, Row] = field(default_factory=dict)

    def gradient(self, inputs: Inputs, name: str = "", tolerance: float | None = None) -> Function:
        """Add a row for the value and gradient of the decorated `objective(xp, params, *data)`."""

        def add(objective: Function) -> Function:
            def build(engine: Engine) -> Function:
                xp = engine.xp
                tools = {key: getattr(engine, key) for key in inspect.getfullargspec(objective).kwonlyargs}
                return engine.gradient_step(lambda *args: objective(xp, *args, **tools))

            self.rows[name or objective.__name__] = Row(inputs, build, tolerance, watched=True)
            return objective

        return add

    def program(self, inputs: Inputs, name: str = "", tolerance: float | None = None) -> Function:
        """Add a row for the function that the decorated `build(engine)` returns."""

        def add(build: Function) -> Function:
            self.rows[name or build.__name__] = Row(inputs, build, tolerance)
            return build

        return add


def suite_names() -> list[str]:
    """The modules of `benchmarks.suites`."""
    return [module.name for module in pkgutil.iter_modules(suites.__path__)]


def load_suite(name: str) -> Suite:
    """Import one suite."""
    return importlib.import_module(f"{suites.__name__}.{name}").suite


def normal(rng: np.random.Generator, *shape: int, scale: float = 1.0, dtype: Any = np.float64) -> np.ndarray:
    """Normal draws of the given shape."""
    return (scale * rng.standard_normal(shape)).astype(dtype)


def layers(rng: np.random.Generator, *widths: int, dtype: Any = np.float64) -> list[np.ndarray]:
    """Weights and biases of dense layers, as the flat list `[w1, b1, w2, b2, ...]`."""
    params = []
    for m, n in itertools.pairwise(widths):
        params += [normal(rng, m, n, scale=m**-0.5, dtype=dtype), normal(rng, n, scale=0.1, dtype=dtype)]
    return params
