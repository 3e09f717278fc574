"""The formulas of discrete distributions."""

from typing import Any

import numpy as np
from scipy import special as sp

from tape.ops.tails import log_betainc, log_gammainc
from tape.scipy.stats._distribution import Family
from tape.tensors import Array


class Poisson(Family):
    def support(self, *shapes: Array) -> tuple[Any, Any]:
        return 0.0, np.inf

    def admits(self, *shapes: Array) -> Array:
        return shapes[0] >= 0

    def logpmf(self, k: Array, mu: Array) -> Array:
        return sp.xlogy(k, mu) - sp.gammaln(k + 1) - mu

    def pmf(self, k: Array, mu: Array) -> Array:
        # At a mean of zero the probability still has a slope, which its logarithm hides.
        return np.where(mu == 0, mu**k * np.exp(-mu) * sp.rgamma(k + 1), np.exp(self.logpmf(k, mu)))

    def cdf(self, k: Array, mu: Array) -> Array:
        return sp.gammaincc(k + 1, mu)

    def sf(self, k: Array, mu: Array) -> Array:
        return sp.gammainc(k + 1, mu)

    def logcdf(self, k: Array, mu: Array) -> Array:
        return log_gammainc(k + 1, mu, upper=True)

    def logsf(self, k: Array, mu: Array) -> Array:
        return log_gammainc(k + 1, mu, upper=False)


class Trials(Family):
    """A count in independent trials that succeed with probability ``p``, which is the last parameter."""

    def outcome(self, k: Array, *shapes: Array) -> tuple[Array, Array, Array]:
        """The successes and the failures that give ``k``, and the log of the number of their orders."""
        raise NotImplementedError

    def beta(self, k: Array, *shapes: Array) -> tuple[Array, Array, bool]:
        """The a and b for which ``betainc(a, b, p)`` is a tail at ``k``, and whether it is the lower."""
        raise NotImplementedError

    def logpmf(self, k: Array, *shapes: Array) -> Array:
        successes, failures, orders = self.outcome(k, *shapes)
        return orders + sp.xlogy(successes, shapes[-1]) + sp.xlog1py(failures, -shapes[-1])

    def pmf(self, k: Array, *shapes: Array) -> Array:
        (successes, failures, orders), p = self.outcome(k, *shapes), shapes[-1]
        # At p = 0 and p = 1 the probability still has a slope, which its logarithm hides.
        at_end = np.exp(np.minimum(orders, 700)) * p**successes * (1 - p) ** failures
        return np.where(((p == 0) | (p == 1)) & ~np.isnan(k), at_end, np.exp(self.logpmf(k, *shapes)))

    def formula(self, name: str) -> Any:
        def tail(k: Array, *shapes: Array) -> Array:
            (a, b, is_lower), p = self.beta(k, *shapes), shapes[-1]
            if is_lower == name.endswith("cdf"):
                return log_betainc(a, b, p, 1 - p) if name.startswith("log") else sp.betainc(a, b, p)
            return log_betainc(b, a, 1 - p, p) if name.startswith("log") else sp.betaincc(a, b, p)

        return super().formula(name) if name.endswith("pmf") else tail


class Binomial(Trials):
    def support(self, *shapes: Array) -> tuple[Any, Any]:
        return 0.0, shapes[0]

    def admits(self, *shapes: Array) -> Array:
        n, p = shapes
        return (n >= 0) & (n == np.floor(n)) & (p >= 0) & (p <= 1)

    def outcome(self, k: Array, *shapes: Array) -> tuple[Array, Array, Array]:
        n = shapes[0]
        return k, n - k, sp.gammaln(n + 1) - sp.gammaln(k + 1) - sp.gammaln(n - k + 1)

    def beta(self, k: Array, *shapes: Array) -> tuple[Array, Array, bool]:
        return k + 1, shapes[0] - k, False


class Bernoulli(Trials):
    def support(self, *shapes: Array) -> tuple[Any, Any]:
        return 0.0, 1.0

    def admits(self, *shapes: Array) -> Array:
        return (shapes[0] >= 0) & (shapes[0] <= 1)

    def outcome(self, k: Array, *shapes: Array) -> tuple[Array, Array, Array]:
        return k, 1 - k, 0.0

    def beta(self, k: Array, *shapes: Array) -> tuple[Array, Array, bool]:
        return k + 1, 1 - k, False


class NegativeBinomial(Trials):
    support = Poisson.support

    def admits(self, *shapes: Array) -> Array:
        n, p = shapes
        return (n > 0) & (p > 0) & (p <= 1)

    def outcome(self, k: Array, *shapes: Array) -> tuple[Array, Array, Array]:
        n = shapes[0]
        return n, k, np.where(k == 0, 0, -sp.betaln(n, k + 1) - np.log(n + k))

    def beta(self, k: Array, *shapes: Array) -> tuple[Array, Array, bool]:
        return shapes[0], k + 1, True


class Geometric(Trials):
    def support(self, *shapes: Array) -> tuple[Any, Any]:
        return 1.0, np.inf

    def admits(self, *shapes: Array) -> Array:
        return (shapes[0] > 0) & (shapes[0] <= 1)

    def outcome(self, k: Array, *shapes: Array) -> tuple[Array, Array, Array]:
        return 1.0, k - 1, 0.0

    def beta(self, k: Array, *shapes: Array) -> tuple[Array, Array, bool]:
        return 1.0, k, True
