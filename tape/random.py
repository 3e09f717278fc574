"""Random numbers that are fresh in every compiled call, and the same eager, compiled and on every device."""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tape import ops
from tape.backends import numpy_kernels
from tape.context import local
from tape.creation import as_tensor, like
from tape.errors import NoGradientError, TapeTypeError, TapeValueError, translate
from tape.numpy._arguments import as_dtype
from tape.numpy._protocols import deliver
from tape.registry import register_gradient
from tape.tensors import Array, Tensor
from tape.transforms.custom_ops import register_op
from tape.variables import Variable

__all__ = ["Generator"]

Shape = tuple[int, ...]
_FEW_TRIALS = 32  # which are drawn one by one, so that a dropout mask fuses with its use


_draw = register_op("random_draw", numpy_kernels.draw)


@register_gradient("random_draw")
def _(op: Any, grad: Array) -> None:
    raise NoGradientError(
        f"A draw from {op.attrs['method']} has no gradient by its parameters. Pass them through "
        "tape.stop_gradient, or draw with `random` and apply the distribution's ppf."
    )


def _numpys(method: str) -> Callable[..., Array]:
    def draw(self: Generator, *args: Any, **kwargs: Any) -> Array:
        bound = inspect.signature(getattr(np.random.Generator, method)).bind(self, *args, **kwargs)
        bound.apply_defaults()
        size, out = bound.arguments["size"], bound.arguments.get("out")
        size = out.shape if size is None and out is not None else size
        parameters = bound.args[1 : list(bound.arguments).index("size")]
        seed = _beside(self._bits((2,)), *parameters)
        drawn = _draw(seed, *parameters, method=method, size=size if size is None else _shape(size))
        return deliver(as_dtype(drawn, bound.arguments.get("dtype")), out, "no")

    draw.__name__, draw.__doc__ = method, f"As ``numpy.random.Generator.{method}``."
    return draw


class Generator:
    """Draws tensors, with the method names and arguments of ``numpy.random.Generator``.

    The bits are SplitMix64's, computed with integer ops from two variables, so a draw compiles like any
    other arithmetic. The stream differs from NumPy's. Gradients flow to ``loc``, ``scale``, ``low``,
    ``high``, ``mean``, ``sigma`` and ``cov``, and a draw has their dtype unless ``dtype`` is given.

    >>> import tape
    >>> rng = tape.random.Generator(0)
    >>> noisy = tape.function(lambda x: x + rng.normal())
    >>> len({noisy(0.0).item() for _ in range(5)})
    5
    """

    def __init__(self, seed: Any = None, device: str | None = None) -> None:
        try:
            seed = operator.index(seed) if isinstance(seed, Tensor) else seed
            sequence = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
        except (TypeError, ValueError) as error:
            raise translate(error, "A seed is a non-negative integer, a list of them, or None") from None
        position, stride = sequence.generate_state(2, np.uint64)
        if (stride ^ (stride >> 1)).bit_count() < 24:  # a stride with few bit changes mixes poorly
            stride ^= 0xAAAA_AAAA_AAAA_AAAA
        # Arrays of one element wrap around silently, where NumPy's scalars would warn.
        self._position = Variable([position], name="position", device=device)
        self._stride = Variable([stride | 1], name="stride", device=device)

    @property
    def variables(self) -> list[Variable]:
        """All of the generator's state, for ``tape.save`` and ``tape.restore``."""
        return [self._position, self._stride]

    def spawn(self, n_children: int) -> list[Generator]:
        """Independent generators, seeded from this one's stream."""
        return [Generator(seed, self._position.device) for seed in self._bits((n_children, 2)).tolist()]

    def _mixed(self, shape: Shape) -> Array:
        """The next words. With no one looking on they are a plain array, which is faster to work on."""
        position, stride, count = self._position, self._stride, math.prod(shape)
        if position.device == "cpu" and not local.context.is_observed():
            position, stride = position._data, stride._data
        z = position + stride * np.arange(count, dtype=np.uint64)
        self._position.assign(position + stride * count)
        z = (z ^ (z >> 30)) * 0xBF58_476D_1CE4_E5B9
        z = (z ^ (z >> 27)) * 0x94D0_49BB_1331_11EB
        z = z ^ (z >> 31)
        return ops.reshape(z, shape=shape) if shape else z[0]

    def _bits(self, shape: Shape) -> Tensor:
        return like(self._mixed(shape), self._position)  # type: ignore[no-any-return]

    def _unit(self, shape: Shape, dtype: Any, closed: bool = False) -> Tensor:
        """Uniform on (0, 1), or with ``closed`` on [0, 1)."""
        dtype = np.dtype(dtype)
        if dtype.kind != "f" or dtype.itemsize > 8:
            raise TapeTypeError(f"This draw is float16, float32 or float64, not {dtype}.")
        digits = np.finfo(dtype).nmant + 1
        top = self._mixed(shape) >> (64 - digits)
        whole = (top if closed else top | 1).astype(np.int64 if digits > 31 else np.int32)
        return like(whole.astype(dtype) * 2.0**-digits, self._position)  # type: ignore[no-any-return]

    def _unit_for(self, size: Any, dtype: Any, *parameters: Any) -> Any:
        return _beside(self._unit(_shape(size, *parameters), _dtype(dtype, *parameters)), *parameters)

    def random(self, size: Any = None, dtype: Any = np.float64) -> Tensor:
        """Uniform on [0, 1)."""
        return self._unit(_shape(size), dtype, closed=True)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = None) -> Array:
        """Uniform on [low, high)."""
        low, high = _parameters(low, high)
        return low + (high - low) * self._unit_for(size, dtype, low, high)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64) -> Array:
        """Normal with mean 0 and standard deviation 1, by the Box-Muller transform."""
        shape = _shape(size)
        radius = np.sqrt(-2 * np.log(self._unit(shape, dtype)))
        return radius * np.cos(math.pi * self._unit(shape, dtype))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None) -> Array:
        """Normal with mean ``loc`` and standard deviation ``scale``."""
        loc, scale = _parameters(loc, _not_negative(scale, "scale"))
        noise = self.standard_normal(_shape(size, loc, scale), _dtype(dtype, loc, scale))
        return loc + scale * _beside(noise, loc, scale)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None, dtype: Any = None) -> Array:
        """The exponential of a normal draw."""
        return np.exp(self.normal(mean, sigma, size, dtype))

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None) -> Array:
        """Normal vectors. ``cov`` must be positive definite."""
        mean, cov = _parameters(mean, cov)
        if np.ndim(mean) != 1 or np.shape(cov) != 2 * np.shape(mean):
            raise TapeValueError(
                f"mean has shape (n,) and cov (n, n), not {np.shape(mean)} and {np.shape(cov)}."
            )
        factor = np.linalg.cholesky(cov)
        noise = self.standard_normal((*_shape(size), len(mean)), _dtype(None, mean, cov))
        return mean + _beside(noise, mean, cov) @ factor.T

    def standard_exponential(self, size: Any = None, dtype: Any = np.float64) -> Array:
        """Exponential with mean 1."""
        return -np.log(self._unit(_shape(size), dtype))

    def exponential(self, scale: Any = 1.0, size: Any = None, dtype: Any = None) -> Array:
        """Exponential with mean ``scale``."""
        (scale,) = _parameters(_not_negative(scale, "scale"))
        return -scale * np.log(self._unit_for(size, dtype, scale))

    def _located(self, quantile: Any, loc: Any, scale: Any, size: Any, dtype: Any) -> Array:
        loc, scale = _parameters(loc, _not_negative(scale, "scale"))
        return loc + scale * quantile(self._unit_for(size, dtype, loc, scale))

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None) -> Array:
        """Laplace, or double exponential."""
        quantile = lambda u: np.sign(0.5 - u) * np.log(2 * np.minimum(u, 1 - u))
        return self._located(quantile, loc, scale, size, dtype)

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None) -> Array:
        """Logistic."""
        return self._located(lambda u: np.log(u / (1 - u)), loc, scale, size, dtype)

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None) -> Array:
        """Gumbel, the distribution of maxima."""
        return self._located(lambda u: -np.log(-np.log(u)), loc, scale, size, dtype)

    def standard_cauchy(self, size: Any = None) -> Array:
        """Cauchy with mode 0 and scale 1."""
        return np.tan(math.pi * (self._unit(_shape(size), np.float64) - 0.5))

    def binomial(self, n: Any, p: Any, size: Any = None) -> Array:
        """The number of successes in ``n`` trials."""
        if not (isinstance(n, int) and 0 <= n <= _FEW_TRIALS):
            return self._binomial(n, p, size)
        (p,) = _parameters(_not_negative(p, "p"))
        _not_negative(1 - p, "1 - p")
        trials = self._unit((operator.index(n), *_shape(size, p)), np.float64)
        return np.sum(_beside(trials, p) < p, axis=0)

    def rayleigh(self, scale: Any = 1.0, size: Any = None, dtype: Any = None) -> Array:
        """Rayleigh with mode ``scale``."""
        return self._located(lambda u: np.sqrt(-2 * np.log(u)), 0.0, scale, size, dtype)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Array:
        """Gamma with mean ``shape * scale``."""
        shape, scale = _parameters(shape, _not_negative(scale, "scale"))
        return scale * _beside(self.standard_gamma(shape, _shape(size, shape, scale)), scale)

    # These need rejection sampling, so they are NumPy's own, seeded from this stream and run on the host.
    beta, _binomial, chisquare, dirichlet = map(_numpys, ["beta", "binomial", "chisquare", "dirichlet"])
    f, geometric, hypergeometric, logseries = map(_numpys, ["f", "geometric", "hypergeometric", "logseries"])
    multinomial, negative_binomial, pareto = map(_numpys, ["multinomial", "negative_binomial", "pareto"])
    noncentral_chisquare, noncentral_f = map(_numpys, ["noncentral_chisquare", "noncentral_f"])
    poisson, power, standard_gamma = map(_numpys, ["poisson", "power", "standard_gamma"])
    standard_t, triangular, vonmises = map(_numpys, ["standard_t", "triangular", "vonmises"])
    wald, weibull, zipf = map(_numpys, ["wald", "weibull", "zipf"])

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Array:
        """Uniform on the integers from ``low`` up to ``high``, or from 0 up to ``low``."""
        low, high = _parameters(*((0, low) if high is None else (low, high)))
        if np.dtype(dtype).kind not in "biu":
            raise TapeTypeError(f"integers draws an integer dtype, not {np.dtype(dtype)}.")
        last = high if endpoint else high - 1
        least, most = (0, 1) if np.dtype(dtype) == bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        _require(last >= low, "integers needs low < high.")
        _require((low >= least) & (last <= most), f"low and high are out of bounds for {np.dtype(dtype)}.")
        bits = _beside(self._bits(_shape(size, low, high)), low, high)
        return (_unsigned(low) + _scaled(bits, _unsigned(last - low))).astype(dtype)

    def permutation(self, x: Any, axis: int = 0) -> Array:
        """``x`` in random order along ``axis``, or for an integer, a permutation of ``range(x)``."""
        if isinstance(x, int | np.integer):
            return np.argsort(self._bits(_shape(x)), kind="stable")
        x = as_tensor(x)
        return np.take(x, like(self.permutation(x.shape[axis]), x), axis)

    def shuffle(self, x: Array, axis: int = 0) -> None:
        """Permute an array or a tensor in place."""
        if not isinstance(x, Tensor | np.ndarray):
            raise TapeTypeError(f"shuffle takes an array or a tensor, not a {type(x).__name__}.")
        x[...] = self.permutation(x, axis)

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0) -> Array:
        """A sample of ``a`` along ``axis``, or of ``range(a)``, with probabilities ``p``."""
        if not isinstance(a, int | np.integer):
            a = as_tensor(a)
            return np.take(a, like(self.choice(a.shape[axis], size, replace, p), a), axis)
        shape, a = _shape(size), operator.index(a)
        if p is not None:
            p = ops.stop_gradient(*_parameters(_not_negative(p, "p")))
            if np.shape(p) != (a,):
                raise TapeValueError(f"p must have shape ({a},), not {np.shape(p)}.")
            _require(abs(np.sum(p) - 1) < 1e-3, "The probabilities p must sum to 1.")
        if replace and p is None:
            return self.integers(a, size=shape)
        if replace:
            bounds = np.cumsum(p)
            return np.searchsorted(
                as_tensor(bounds / bounds[-1]), _beside(self.random(shape), p), side="right"
            )
        count = math.prod(shape)
        _require((a if p is None else np.sum(p > 0)) >= count, "The sample is too large for replace=False.")
        # Each candidate waits an exponential time at its own rate, and the first to arrive are taken.
        rates = self.random(a) if p is None else p / _beside(self.standard_exponential(a), p)
        return ops.reshape(np.argsort(-rates, kind="stable")[:count], shape=shape)


def _parameters(*values: Any) -> list[Any]:
    return [as_tensor(x) if isinstance(x, list | tuple) else x for x in values]


def _shape(size: Any, *parameters: Any) -> Shape:
    shapes = [getattr(x, "shape", ()) for x in parameters]
    try:
        if size is None:
            return np.broadcast_shapes(*shapes)
        shape = tuple(map(operator.index, size if np.iterable(size) else (size,)))
        if np.broadcast_shapes(shape, *shapes) == shape:
            return shape
    except (TypeError, ValueError) as error:
        raise translate(error, f"A draw of size {size} with parameters of shapes {shapes}") from None
    raise TapeValueError(f"Parameters of shapes {shapes} do not broadcast to size {shape}.")


def _dtype(dtype: Any, *parameters: Any) -> Any:
    """``dtype``, by default that of the floating-point arrays among ``parameters``."""
    floats = [x.dtype for x in parameters if hasattr(x, "dtype") and x.dtype.kind == "f"]
    return dtype if dtype is not None else np.result_type(*floats or [np.float64])


def _beside(draw: Tensor, *parameters: Any) -> Any:
    """``draw`` on the device of the parameters."""
    placed = [x for x in parameters if getattr(x, "device", "cpu") != "cpu"]
    return like(draw, placed[0]) if placed else draw


def _require(condition: Any, message: str) -> None:
    """Reject bad parameters. Those of a tensor on a device or under ``vmap`` are not waited for."""
    on_host = not isinstance(condition, Tensor) or isinstance(condition._data, np.ndarray | np.generic)
    if on_host and not np.all(condition):
        raise TapeValueError(message)


def _not_negative(x: Any, name: str) -> Any:
    (value,) = _parameters(x)
    negative = value < 0
    _require(not negative if isinstance(negative, bool) else ~negative, f"{name} must not be negative.")
    return value


def _unsigned(x: Any) -> Any:
    """``x`` modulo 2**64."""
    return x.astype(np.uint64) if hasattr(x, "dtype") else x % 2**64


def _scaled(bits: Tensor, last: Any) -> Any:
    """The upper half of the 128-bit ``bits * (last + 1)``, which lies in [0, last].

    With no rejection step, which could not be compiled, a value's probability is off by at most 2**-64.
    """
    low = 0xFFFF_FFFF
    a, b, c, d = bits >> 32, bits & low, last >> 32, last & low
    first = a * d + a + ((b * d + b) >> 32)
    return a * c + (first >> 32) + ((b * c + (first & low)) >> 32)
