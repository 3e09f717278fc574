"""Reductions, statistics, sorting, products, calculus and polynomials."""

import numpy as np

from tests.op_table import Row, complexes, values
from tests.op_table.arrays import MATRIX, VECTOR, rows
from tests.op_table.ufuncs import MASK, PAIR

KEEP = np.array([True, False, True, True])
HOLES = np.where(np.arange(12).reshape(3, 4) % 5 == 1, np.nan, 0)
TIES = np.array([[3, 1, 3, 0], [2, 2, 2, 5], [3, 1, 3, 0]])
OTHER_DTYPES = [(TIES,), (TIES.astype("f4"),), (TIES + HOLES,)]
LAST_MISSING = np.where(np.arange(4) == 3, np.nan, TIES)
GRID = np.array([-1.5, -0.4, 0.1, 0.9, 1.7])
TWO = [(values(5), values(3))]
METHODS = [
    "inverted_cdf",
    "averaged_inverted_cdf",
    "closest_observation",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "linear",
    "median_unbiased",
    "normal_unbiased",
    "lower",
    "higher",
    "midpoint",
    "nearest",
]


def einsum(subscripts, *shapes):
    sample = tuple(values(*shape, seed=seed) for seed, shape in enumerate(shapes))
    edges = [tuple((x * 40).astype("i1") for x in sample), tuple(x > 0 for x in sample)]
    return Row(f"einsum {subscripts}", lambda *xs: np.einsum(subscripts, *xs), [sample], edges)


def product(f, *pairs):
    samples = [(values(*a), values(*b, seed=1)) for a, b in pairs]
    return Row(f.__name__, f, [*samples, (complexes(*pairs[0][0]), complexes(*pairs[0][1], seed=1))])


def skipping_nan(f):
    return Row(
        f.__name__,
        lambda x: (f(x + HOLES), f(x + HOLES, axis=1)),
        MATRIX,
        [(TIES,), (LAST_MISSING,)],
    )


def quantiles(method):
    def function(x):
        return np.quantile(x, [0, 0.25, 0.375, 0.5, 0.7, 1], 1, method=method), np.nanpercentile(
            x, 30, method=method
        )

    return Row(f"quantile {method}", function, MATRIX, OTHER_DTYPES)


ROWS = [
    *rows(
        MATRIX,
        {
            "sum with options": lambda x: (
                np.sum(x, 1, complex, initial=2, where=KEEP),
                x.prod(0, initial=3, where=KEEP),
            ),
            "extremes with options": lambda x: (
                np.amax(x, 1, initial=0.5, where=KEEP),
                np.amin(x[:0], 0, initial=2),
                np.ptp(x, 1),
            ),
            "mean with options": lambda x: (
                np.mean(x, 1, where=KEEP),
                x.mean((), keepdims=True),
                x.mean(dtype=complex),
            ),
            "var": lambda x: (
                np.var(x),
                x.var(1, ddof=1, keepdims=True),
                np.var(x, 1, where=KEEP, correction=1),
            ),
            "std": lambda x: (np.std(x), x.std((0, 1), ddof=1), np.std(x, 1, mean=x[:, :1])),
            "average": lambda x: (
                np.average(x, 0),
                *np.average(x, 1, x[0] ** 2 + 1, True),
                *np.average(x, returned=True),
            ),
            "running": lambda x: (
                np.cumprod(x),
                x.cumprod(1),
                np.cumulative_sum(x, axis=1, include_initial=True),
                np.cumulative_prod(x[0]),
            ),
            "counts": lambda x: (
                np.count_nonzero(x > 1, 0),
                x.argmax(keepdims=True),
                np.all(x, 1, where=KEEP),
            ),
            "median": lambda x: (np.median(x), np.median(x, 0), np.median(x, -1, keepdims=True)),
            "percentile": lambda x: (
                np.percentile(x, [[10], [80]], 0, keepdims=True),
                np.nanquantile(x, 0.3, 1),
            ),
            "weighted quantile": lambda x: np.quantile(
                x, [0, 0.4, 1], 1, method="inverted_cdf", weights=[0, 1, 2, 1]
            ),
            "sort": lambda x: (
                np.sort(x),
                np.sort(x, 0),
                np.sort(x, None),
                np.argsort(x, stable=True),
                np.sort_complex(x),
            ),
            "partition": lambda x: (
                np.partition(x, 2)[:, 2],
                np.partition(x, [0, 1], 0),
                np.sort(np.partition(x, 1)[:, :2]),
            ),
            "lexsort": lambda x: (np.lexsort(x), np.lexsort((x, x > 0), 0)),
            "searching": lambda x: (
                np.searchsorted(GRID, x, "right"),
                np.digitize(x, GRID[::-1]),
                np.isin(x, x[0]),
                np.sort(x[0]).searchsorted(x),
            ),
            "diff": lambda x: (
                np.diff(x),
                np.diff(x, 2, 0, prepend=1),
                np.diff(x > 0),
                np.ediff1d(x, x[0], x[1, 1]),
            ),
            "gradient": lambda x: (
                *np.gradient(x),
                *np.gradient(x, 0.5, GRID[:4], edge_order=2),
                np.gradient(x, GRID[:3], axis=0),
            ),
            "trapezoid": lambda x: (
                np.trapezoid(x),
                np.trapezoid(x, GRID[:3], axis=0),
                np.trapezoid(x, x * x),
            ),
            "unwrap": lambda x: (np.unwrap(x * 3), np.unwrap(x, axis=0, period=2)),
            "cov": lambda x: (
                np.cov(x),
                np.cov(x[0]),
                np.cov(x, x[:, :1], False, True),
                np.cov(x, fweights=[1, 2, 0, 3], aweights=x[0] ** 2 + 1),
            ),
            "corrcoef": lambda x: (np.corrcoef(x), np.corrcoef(x[0], x[1])),
            "vander": lambda x: (np.vander(x[0]), np.vander(x[0], 2, True)),
            "polynomials": lambda x: (
                np.polyval(x[0], x),
                np.polyadd(x[0], x[1, :2]),
                np.polysub(x[0, :1], x[1]),
                np.polyder(x[0], 2),
                np.polyint(x[0], 2, x[1]),
            ),
            "polyval2d": lambda x: (
                np.polynomial.polynomial.polyval2d(x[0], x[1], x),
                np.polynomial.polynomial.polygrid2d(x[0], x[:, 1], x),
            ),
        },
        edges=OTHER_DTYPES,
    ),
    Row("argpartition", lambda x: np.argpartition(x, 1)[:, 1], MATRIX),
    Row(
        "products at zeros",
        lambda x: (np.prod(x, 1), np.cumprod(x, 1)),
        [(np.array([[2.0, 0, 3, 1, 4], [0, 5, 0, 2, 1]]),)],
    ),
    Row(
        "complex moments",
        lambda z: (np.var(z), np.std(z, 0), np.cov(z), np.cumprod(z), np.sort(z)),
        [(complexes(2, 3),)],
    ),
    Row("half precision", lambda x: (np.mean(x), np.sum(x, dtype="f4")), [], [(np.full(5000, 30, "f2"),)]),
    Row(
        "small integers",
        lambda x: (np.sum(x, dtype="i1"), np.cumsum(x), np.mean(x, dtype=int), x.max(initial=3)),
        [],
        [(TIES.astype("i1"),)],
    ),
    Row("initial value", lambda x, y: np.max(x + 0 * y, 1, initial=y[0, 0]), PAIR),
    Row("quantile by level", lambda x, q: np.quantile(x, q), [(values(7), np.array([0.1, 0.55]))]),
    *map(quantiles, METHODS),
    *map(
        skipping_nan, [np.nansum, np.nanprod, np.nancumsum, np.nancumprod, np.nanmean, np.nanvar, np.nanstd]
    ),
    *map(skipping_nan, [np.nanmax, np.nanmin, np.nanargmax, np.nanargmin, np.nanmedian]),
    Row(
        "nothing but NaN",
        lambda x: (np.nanmax(x, 0), np.nanmean(x, 0), np.nanmedian(x, 0)),
        [],
        [(LAST_MISSING,)],
    ),
    *rows(
        MATRIX,
        {
            "unique": lambda x: (*np.unique(x, True, True, True), *np.unique(x, True, True, True, 0)),
            "unique_all": lambda x: (
                *np.unique_all(x),
                *np.unique_counts(x),
                *np.unique_inverse(x),
                np.sort(np.unique_values(x)),
            ),
            "sets": lambda x: (
                np.union1d(x[0], x[1]),
                *np.intersect1d(x[:2], x[1:], return_indices=True),
                np.setdiff1d(x, x[0]),
                np.setxor1d(x[:2], x[1:]),
            ),
        },
        edges=OTHER_DTYPES[:2],
        dynamic=True,
    ),
    *rows(
        MATRIX,
        {
            "bincount": lambda x: (np.bincount([0, 3, 3, 1], x[0], 6), np.bincount((x[0] > 0) * 2)),
            "histogram": lambda x: (
                *np.histogram(x, 3, density=True),
                *np.histogram(x, GRID, weights=x * x),
                np.histogram_bin_edges(x, "sqrt"),
            ),
            "histogram2d": lambda x: (
                *np.histogram2d(x[0], x[1], (2, 3), weights=x[2]),
                np.histogramdd(x.T, 2, [(-2, 2)] * 3, True)[0],
            ),
            "polymul": lambda x: (
                np.polymul(x[0], x[1, :2]),
                *np.polydiv(x[0], x[1, :2]),
                np.poly(x[0]),
                np.poly(x[:, :3]),
            ),
            "roots": lambda x: np.sort_complex(np.roots(x[0]) + 0j),
        },
        edges=OTHER_DTYPES[:1],
        dynamic=True,
    ),
    Row(
        "polyfit",
        lambda y: (np.polyfit(GRID + y / 9, y, 2), *np.polyfit(GRID, y, 1, w=y * y + 1, cov=True)),
        VECTOR,
        dynamic=True,
    ),
    Row(
        "interp",
        lambda x, xp, fp: (
            np.interp(x, xp, fp),
            np.interp(x, xp, fp, fp[1], 7),
            np.interp(x, xp, fp, period=2.3),
            np.interp(x, xp[:1], fp[:1]),
        ),
        [(values(9) * 1.4, GRID, values(5)), (values(), GRID, complexes(5))],
        [
            (np.array([*GRID, np.inf]), GRID, np.arange(5)),
            (np.array([*GRID, 0]), GRID, np.array([1, 2, -np.inf, 3, 4])),
        ],
    ),
    *(
        Row(
            f"{f.__name__} {mode}",
            lambda a, v, f=f, mode=mode: (f(a, v, mode), f(v, a, mode), f(v[:2], a, mode)),
            [*TWO, (complexes(4), complexes(4, seed=1))],
        )
        for f in [np.convolve, np.correlate]
        for mode in ["full", "same", "valid"]
    ),
    product(np.dot, ((2, 3), (3, 2)), ((), (2,)), ((2, 2, 3), (3,)), ((2, 3), (2, 3, 2)), ((3,), (3,))),
    product(np.inner, ((2, 3), (4, 3)), ((3,), (3,)), ((2,), ())),
    product(np.vdot, ((2, 3), (6,))),
    product(np.outer, ((2, 2), (3,))),
    product(np.kron, ((2, 3), (2,)), ((), (2,))),
    product(np.cross, ((2, 3), (3,))),
    product(np.tensordot, ((2, 3, 2), (3, 2, 2)), ((3, 2), (3, 2))),
    product(np.vecdot, ((2, 3), (3,)), ((2, 1, 3), (2, 3))),
    product(np.matvec, ((2, 3), (3,)), ((2, 3), (4, 3))),
    product(np.vecmat, ((3,), (3, 2)), ((2,), (4, 2, 3))),
    *rows(
        PAIR,
        {
            "products on other axes": lambda x, y: (
                np.tensordot(x, y, (0, 0)),
                np.vecdot(x, y, axis=0, keepdims=True),
                np.cross(x.T, y.T, axis=0),
            ),
            "matmul on other axes": lambda x, y: np.matmul(x, y, axes=[(1, 0), (0, 1), (1, 0)]),
            "einsum with lists": lambda x, y: (
                np.einsum(x, [0, 1], y, [2, 1], [2, 0]),
                np.einsum(x, [..., 1], MASK, [1]),
            ),
        },
    ),
    einsum("ij,jk", (2, 3), (3, 2)),
    einsum("bij,bkj->kbi", (2, 2, 3), (2, 4, 3)),
    einsum("ij,ij->i", (2, 3), (2, 3)),
    einsum("i,j->ji", (2,), (3,)),
    einsum("i,i", (3,), (1,)),
    einsum("ii", (3, 3)),
    einsum("iji->ij", (2, 3, 2)),
    einsum("ba", (2, 3)),
    einsum("...ij,...j->...i", (2, 1, 2, 3), (4, 3)),
    einsum("ij,k,->j", (2, 3), (2,), ()),
    einsum("i,ij,jk,kl,l", (2,), (2, 3), (3, 3), (3, 2), (2,)),
    einsum("ni,ij,nj->n", (4, 2), (2, 3), (4, 3)),
    einsum("ij,jk->ik", (2, 0), (0, 3)),
]

ROWS += rows(
    MATRIX,
    {
        "minmax": lambda x: (
            *np.minmax(x, 1, initial=(0, 1)),
            *np._core.umath.minimummaximum(x[0], x[1]),
        ),
        "top_k": lambda x: (*np.top_k(x, 2), *np.top_k(x, 1, axis=0, mode="smallest")),
        "descending": lambda x: (np.sort(x, descending=True), np.partition(x, 1, descending=True)[:, 1]),
        "polyvalnd": lambda x: np.polynomial.polynomial.polyvalnd((x[0], x[1]), x),
    },
)
