"""Distribution objects: SciPy's own, with methods that also take tensors."""

import functools
import inspect
from typing import Any

import numpy as np
from scipy.stats import rv_continuous, rv_discrete

from tape.errors import TapeTypeError
from tape.numpy._arguments import as_array, as_dtype, has_tensor
from tape.numpy._mirror import Function, mirrors
from tape.numpy._protocols import on_plain_values
from tape.tensors import Array

_DOUBLE = np.dtype(float)


def double(x: Any) -> Array:
    """``x`` in the precision in which ``scipy.stats`` works."""
    x = as_array(x)
    if x.dtype.kind == "c":
        raise TapeTypeError("A distribution takes real numbers. Pass the real part or the absolute value.")
    return as_dtype(x, _DOUBLE)


def choose(condition: Array, chosen: Any, other: Any) -> Array:
    """``np.where``, which costs nothing when a plain condition on the parameters never holds."""
    return (
        other
        if isinstance(condition, bool | np.bool_) and not condition
        else np.where(condition, chosen, other)
    )


def exp(log: Array) -> Array:
    """The exponential of a log-probability. A probability of zero has no slope."""
    return np.where(log == -np.inf, 0, np.exp(log))


class Distribution:
    """Stands in for one of SciPy's distributions. What it does not define is the ``original``'s."""

    def __init__(self, original: Any, name: str) -> None:
        self._original, self._name = original, name
        self.__doc__, self.__module__ = original.__doc__, "tape.scipy.stats"  # where pickle finds it

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._original)  # SciPy's functions check with isinstance

    def __repr__(self) -> str:
        return f"<tape.scipy.stats.{self._name}>"

    def __reduce__(self) -> str:
        return self._name

    @property
    def random_state(self) -> Any:
        return self._original.random_state

    @random_state.setter
    def random_state(self, seed: Any) -> None:
        self._original.random_state = seed

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._original, name)
        if not inspect.ismethod(member) or name.startswith("_"):
            return member
        label = f"scipy.stats.{self._name}.{name}"
        return mirrors(member)(lambda *args, **kwargs: on_plain_values(member, label, args, kwargs))

    def _offer(self, name: str, version: Function) -> None:
        quiet = np.errstate(all="ignore")(version)  # formulas also run outside the support, and are dropped
        method = mirrors(getattr(self._original, name))(quiet)
        method.__module__, method.__qualname__ = self.__module__, f"{self._name}.{name}"
        setattr(self, name, method)

    def __call__(self, *args: Any, **kwargs: Any) -> Frozen:
        return Frozen(self, args, kwargs)


def stand_in(member: Any) -> Any:
    """A name of ``scipy.stats``. A distribution with no formulas here says so if it is differentiated."""
    return Distribution(member, member.name) if isinstance(member, rv_continuous | rv_discrete) else member


class Frozen:
    """A distribution with its parameters filled in. A variable among them is read at each call."""

    def __init__(self, distribution: Distribution, args: tuple[Any, ...], kwds: dict[str, Any]) -> None:
        self._distribution, self.args, self.kwds = distribution, args, kwds
        self._original = (
            None if has_tensor((*args, *kwds.values())) else distribution._original(*args, **kwds)
        )

    @property
    def random_state(self) -> Any:
        return (self._original or self._distribution).random_state

    @random_state.setter
    def random_state(self, seed: Any) -> None:
        (self._original or self._distribution).random_state = seed

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("_distribution", "_original"):  # not yet set while unpickling
            raise AttributeError(name)
        if name not in vars(self._distribution):
            label = f"scipy.stats.{self._distribution._name}(...).{name}"
            freeze = self._distribution._original
            return getattr(self._original or on_plain_values(freeze, label, self.args, self.kwds), name)
        keywords = {key: value for key, value in self.kwds.items() if key != "seed"}

        def method(*point: Any, **named: Any) -> Any:
            if self._original and not has_tensor((*point, *named.values())):
                return getattr(self._original, name)(*point, **named)
            return getattr(self._distribution, name)(*point, *named.values(), *self.args, **keywords)

        return method


class Family:
    """The formulas of a distribution with no shift or scale. They need hold only inside its support.

    A subclass has ``logpdf`` or ``logpmf``, ``logcdf`` and ``logsf``, and may have ``pdf``, ``cdf``,
    ``sf``, ``ppf`` and ``isf``. Each takes a point, and then the shape parameters.
    """

    includes_ends = True  # whether the density at an end of the support is its limit, and not zero

    def support(self, *shapes: Array) -> tuple[Any, Any]:
        return -np.inf, np.inf

    def admits(self, *shapes: Array) -> Array:
        return functools.reduce(np.logical_and, [shape > 0 for shape in shapes], np.True_)

    def formula(self, name: str) -> Function:
        if hasattr(self, name):
            return getattr(self, name)  # type: ignore[no-any-return]
        return lambda *args: exp(getattr(self, f"log{name}")(*args))


# The value of each distribution function below the support and above it.
_LIMITS = {"cdf": (0.0, 1.0), "sf": (1.0, 0.0), "logcdf": (-np.inf, 0.0), "logsf": (0.0, -np.inf)}


class Univariate(Distribution):
    """Adds to a ``Family`` what they all share: the arguments, their checks, and the support."""

    def __init__(self, original: Any, family: Family) -> None:
        super().__init__(original, original.name)
        self._family, self._is_discrete = family, hasattr(family, "logpmf")
        for name in ("pmf", "logpmf") if self._is_discrete else ("pdf", "logpdf"):
            self._define(name, self._mass if self._is_discrete else self._density)
        for name in _LIMITS:
            self._define(name, self._probability)
        for name in ("ppf", "isf") if hasattr(family, "ppf") else ():
            self._define(name, self._quantile)

    def _define(self, name: str, method: Function) -> None:
        point_name = next(iter(inspect.signature(getattr(self._original, name)).parameters))

        def version(*args: Any, **kwargs: Any) -> Array:
            point, *rest = (kwargs.pop(point_name), *args) if point_name in kwargs else args
            shapes, loc, scale = self._original._parse_args(*rest, **kwargs)
            shapes = tuple(map(double, shapes))
            scale = float(scale) if type(scale) in (int, float) else double(scale)
            # Bad parameters give NaN. It costs least to put that into the scale, which everything meets.
            scale = choose(np.logical_not(self._family.admits(*shapes) & (scale > 0)), np.nan, scale)
            result = method(
                name, double(point), shapes, loc if type(loc) in (int, float) else double(loc), scale
            )
            shape = np.broadcast_shapes(result.shape, *(x.shape for x in shapes))
            return (result if result.shape == shape else np.broadcast_to(result, shape).copy())[()]

        self._offer(name, version)

    def _density(self, name: str, x: Array, shapes: tuple[Array, ...], loc: Array, scale: Array) -> Array:
        z = _standardised(x, loc, scale)
        log = self._family.formula("logpdf")(z, *shapes) - np.log(scale)
        for end, beyond in zip(self._family.support(*shapes), _BEYOND[self._family.includes_ends]):
            if not (isinstance(end, float) and np.isinf(end)):
                log = np.where(beyond(z, end), -np.inf, log)
        return log if name == "logpdf" else exp(log)

    def _mass(self, name: str, x: Array, shapes: tuple[Array, ...], loc: Array, scale: Array) -> Array:
        k, (low, high) = _standardised(x, loc, scale), self._family.support(*shapes)
        outside = (k < low) | (k > high) | (k > np.floor(k))
        return np.where(outside, 0 if name == "pmf" else -np.inf, self._family.formula(name)(k, *shapes))

    def _probability(self, name: str, x: Array, shapes: tuple[Array, ...], loc: Array, scale: Array) -> Array:
        z, (low, high) = _standardised(x, loc, scale), self._family.support(*shapes)
        is_below = z < low if self._is_discrete else z <= low
        inside = self._family.formula(name)(np.floor(z) if self._is_discrete else z, *shapes)
        below, above = _LIMITS[name]
        return np.where(is_below | (z >= high), np.where(is_below, below, above), inside)

    def _quantile(self, name: str, q: Array, shapes: tuple[Array, ...], loc: Array, scale: Array) -> Array:
        first, last = self._family.support(*shapes)[:: 1 if name == "ppf" else -1]
        inside = self._family.formula(name)(q, *shapes)
        z = np.where((q > 0) & (q < 1), inside, np.where(q == 0, first, np.where(q == 1, last, np.nan)))
        return loc + scale * z


_BEYOND = {True: (np.less, np.greater), False: (np.less_equal, np.greater_equal)}


def _standardised(x: Array, loc: Array, scale: Array) -> Array:
    x = x if isinstance(loc, int) and loc == 0 else x - loc
    return x if isinstance(scale, float) and scale == 1 else x / scale
