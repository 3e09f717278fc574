"""The gradient of each family of NumPy's functions, on 32 x 32 elements and on 1,000 x 1,000."""

from functools import partial

from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.suite import Suite, normal

suite = Suite(engines=["tape", "torch"])
SIDES = {"small": 32, "large": 1000}


def scatter_by_assignment(xp, x, i):
    y = x * 2
    y[i[0, ::2], 1:] = 0
    y[1:] += x[:-1]
    return y


def cube(x):
    return x.reshape(8, len(x) // 8, -1)


# Each takes the namespace, a square matrix, and one of random positions. A pair has PyTorch's spelling second.
FAMILIES = {
    "exp_log": lambda xp, x, i: xp.log1p(xp.exp(x)),
    "trigonometry": lambda xp, x, i: xp.arctan(x) * xp.sin(x),
    "power": lambda xp, x, i: (x * x + 1) ** x[0],
    "hypot": lambda xp, x, i: xp.hypot(x, x[0]) + xp.arctan2(x, x[1]),
    "logaddexp": lambda xp, x, i: xp.logaddexp(x, x[0]),
    "clip": lambda xp, x, i: xp.clip(x, -1, 1),
    "where": lambda xp, x, i: xp.where(x > 0, x, 0.1 * x),
    "sum": lambda xp, x, i: xp.sum(x, axis=0) + xp.mean(x, axis=1),
    "max": lambda xp, x, i: xp.max(x, axis=1),
    "prod": lambda xp, x, i: xp.prod(1 + 0.01 * x, axis=1),
    "std": (lambda xp, x, i: xp.std(x, axis=1), lambda xp, x, i: xp.std(x, 1, correction=0)),
    "nanmean": lambda xp, x, i: xp.nanmean(x, axis=1),
    "cumsum": lambda xp, x, i: xp.cumsum(x, axis=1),
    "cumprod": lambda xp, x, i: xp.cumprod(1 + 0.01 * x, axis=1),
    "cov": lambda xp, x, i: xp.cov(x),
    "sort": lambda xp, x, i: xp.sort(x, axis=1) * x[0],
    "median": (lambda xp, x, i: xp.median(x[:, 1:], axis=1), lambda xp, x, i: xp.median(x[:, 1:], 1).values),
    "quantile": lambda xp, x, i: xp.quantile(x, 0.3, 1),
    "slices": lambda xp, x, i: x[1:, 1:] - x[:-1, :-1],
    "gather_rows": lambda xp, x, i: x[i[0]],
    "gather_elements": lambda xp, x, i: x[i, i.T],
    "take_along_axis": lambda xp, x, i: xp.take_along_axis(x, i, 1),
    "mask": lambda xp, x, i: x[x > 0],
    "assignment": scatter_by_assignment,
    "join": lambda xp, x, i: xp.concatenate([x, xp.roll(x, 1, 1)], axis=1),
    "tile": lambda xp, x, i: xp.tile(x, (2, 1)),
    "pad": (
        lambda xp, x, i: xp.pad(x, 2, "reflect"),
        lambda xp, x, i: xp.torch.nn.functional.pad(x[None], (2, 2, 2, 2), "reflect")[0],
    ),
    "windows": (lambda xp, x, i: sliding_window_view(x, 5, axis=1), lambda xp, x, i: x.unfold(1, 5, 1)),
    "diff": lambda xp, x, i: xp.diff(x, 2),
    "triangle": lambda xp, x, i: xp.tril(x) + xp.trace(x),
    "convolve": (
        lambda xp, x, i: xp.correlate(x.reshape(-1), x[0, :16]),
        lambda xp, x, i: xp.conv1d(x.reshape(1, 1, -1), x[None, :1, :16])[0, 0],
    ),
    "einsum_batched": lambda xp, x, i: xp.einsum("bij,bkj->bik", cube(x), cube(x)),
    "einsum_rows": lambda xp, x, i: xp.einsum("ij,ij->i", x, x),
    "einsum_chain": lambda xp, x, i: xp.einsum("ij,jk,k->i", x, x, x[0]),
    "tensordot": lambda xp, x, i: xp.tensordot(cube(x), cube(x), ([0, 2], [0, 2])),
}


def objective(versions, xp, x, i, *, library):
    function = versions[library == "torch"] if isinstance(versions, tuple) else versions
    return xp.sum(function(xp, x, i) ** 2)


def inputs(side, rng):
    return normal(rng, side, side), rng.integers(side, size=(side, side))


for name, versions in FAMILIES.items():
    for size, side in SIDES.items():
        suite.gradient(partial(inputs, side), name=f"{name}_{size}")(partial(objective, versions))
