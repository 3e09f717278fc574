"""Rows for scipy.stats. With no tensor among the arguments, each method is SciPy's own."""

import numpy as np

from tape.scipy import stats
from tests.op_table import Row, positive, values
from tests.op_table.linalg import definite

POINTS = np.array([-1.7, 0.45, 0.9, 2.3, 4.1])
EDGES = np.array([-np.inf, -1, 0, 0.5, 1, 3, np.nan])
PROBABILITIES = ("cdf", "sf", "logcdf", "logsf")
CONTINUOUS = {
    "beta": (2.5, 1.5), "cauchy": (), "chi2": (3.5,), "expon": (), "f": (4.5, 7.0), "gamma": (1.8,),
    "gumbel_l": (), "gumbel_r": (), "halfnorm": (), "invgamma": (2.2,), "laplace": (), "logistic": (),
    "lognorm": (0.8,), "norm": (), "pareto": (2.5,), "rayleigh": (), "t": (4.5,), "truncnorm": (-0.5, 2.0),
    "uniform": (), "weibull_min": (1.7,),
}  # fmt: skip
DISCRETE = {"bernoulli": (0.3,), "binom": (4, 0.3), "geom": (0.3,), "nbinom": (2.5, 0.4), "poisson": (2.2,)}


def methods(name, *names):
    return lambda *args: [getattr(getattr(stats, name), method)(*args) for method in names]


def inside(name, points):
    low, high = getattr(stats, name).support(*CONTINUOUS[name], 0.2, 1.3)
    return points[(points > low) & (points < high)]


def continuous(name):
    shapes = [np.array(shape) for shape in CONTINUOUS[name]]
    moved = (*shapes, np.array(0.2), np.array(1.3))
    bad_scale = (POINTS, *shapes, np.array(0), np.array([[-1.0], [0], [2]]))
    edges = [(EDGES, *shapes), (POINTS, *moved), bad_scale, (POINTS, *(-shape for shape in shapes))]
    yield Row(
        f"stats.{name}",
        methods(name, "pdf", "logpdf", *PROBABILITIES),
        [(inside(name, POINTS), *moved)],
        edges,
    )
    if name != "truncnorm":
        quantiles = [(np.array([0.1, 0.45, 0.8]), *moved)]
        yield Row(f"stats.{name} (quantiles)", methods(name, "ppf", "isf"), quantiles, [(EDGES, *moved)])


def discrete(name):
    *counts, last = [np.array(shape) for shape in DISCRETE[name]]
    low, high = getattr(stats, name).support(*counts, last)
    # SciPy is erratic for geom at p = 1, and for bernoulli at a bad p.
    ends = np.array({"geom": [0.0, -1], "bernoulli": [0.0, 1]}.get(name, [0.0, 1, -1]))[:, None]
    edges = [
        (EDGES[1:], *counts, last),
        (np.arange(3), *counts, ends),
        (np.arange(3), *counts, last, np.array(1)),
    ]
    samples = [(np.arange(low, min(high, 5)).astype(int), *counts, last)]
    return Row(f"stats.{name}", methods(name, "pmf", "logpmf", *PROBABILITIES), samples, edges)


def low_rank_density(factor, weights):
    return stats.multivariate_normal.logpdf(factor @ weights, None, factor @ factor.T, allow_singular=True)


ROWS = [
    *(row for name in CONTINUOUS for row in continuous(name)),
    *map(discrete, DISCRETE),
    Row("stats.gamma (frozen)", lambda x, a, s: stats.gamma(a, scale=s).logsf(x), [tuple(positive(3, 2))]),
    Row(
        "stats.multivariate_normal",
        methods("multivariate_normal", "logpdf", "pdf"),
        [
            (values(3), values(3, seed=1), definite(3, 3)),
            (values(2, 1, 4, 3), values(3), definite(3, 3)),
            (values(4, 2), values(2), positive(2)),
            (values(4), values(), positive()),
        ],
    ),
    Row("stats.multivariate_normal (singular)", low_rank_density, [(values(4, 2), values(2))]),
    Row("stats.dirichlet", methods("dirichlet", "logpdf", "pdf"), [(positive(2, 4) / 6, positive(3))]),
]
