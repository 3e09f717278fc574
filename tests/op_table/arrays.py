"""Functions that make, rearrange, index and write arrays."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.op_table import Row, complexes, positive, values
from tests.op_table.core import CUBE
from tests.op_table.ufuncs import MASK, PAIR, blank

MATRIX = [(values(3, 4),)]
VECTOR = [(values(5),)]
PICKS = np.array([[2, 0], [1, 1], [-1, 0]])


def rows(samples, functions, **options):
    return [Row(name, function, samples, **options) for name, function in functions.items()]


def writing(name, write, samples=PAIR, **options):
    def function(x, y):
        x = blank(x, y)
        write(x, y)
        return x

    return Row(name, function, samples, **options)


def assign(target, index, value):
    target[index] = value


def pad_with_sum(line, widths, axis, options):
    line[: widths[0]] = line.sum() * options["scale"]


def pad(mode, **options):
    function = lambda x: (
        np.pad(x, ((1, 2), (3, 0)), mode, **options),
        np.pad(x[0], (9, 11), mode, **options),
    )
    return Row(
        f"pad {getattr(mode, '__name__', mode)} {options}",
        function,
        MATRIX,
        [(np.arange(6).reshape(2, 3) ** 2,)],
    )


def like(x):
    """``like=`` for the tensor case only, where it makes plain NumPy hand the call over."""
    return {"like": x} if hasattr(x, "numpy") else {}


ROWS = [
    *rows(
        CUBE,
        {
            "reshape in Fortran order": lambda x: (
                x.reshape(6, 4, order="F"),
                np.reshape(x.T, -1, order="A", copy=True),
            ),
            "ravel": lambda x: (np.ravel(x), x.ravel("F"), x.transpose(1, 0, 2).ravel("K"), x.flatten("F")),
            "flat": lambda x: (x.flat[3], x.flat[::5], x.flat[[1, 1]]),
            "axes": lambda x: (
                np.moveaxis(x, (0, 1), (-1, 0)),
                np.rollaxis(x, 2),
                np.swapaxes(x, 0, -1),
                np.matrix_transpose(x),
            ),
            "squeeze": lambda x: (np.squeeze(x[:1, :, :1]), x[:1].squeeze(0), np.expand_dims(x, (0, -1))),
            "atleast": lambda x: (
                np.atleast_1d(x[0, 0, 0]),
                np.atleast_2d(x[0, 0]),
                *np.atleast_3d(x[0], x[0, 0]),
            ),
            "broadcast_arrays": lambda x: np.broadcast_arrays(x[0], x[:, :1]),
            "flip": lambda x: (np.flip(x), np.flip(x, (0, 2)), np.fliplr(x), np.flipud(x)),
            "rot90": lambda x: [np.rot90(x, k, (2, 1)) for k in range(-1, 3)],
            "roll": lambda x: (
                np.roll(x, 5),
                np.roll(x, -1, 1),
                np.roll(x, (1, 2), (0, 2)),
                np.roll(x, (1, 1), 2),
            ),
            "diagonal": lambda x: (
                np.diagonal(x, 1, 2, 1),
                x.diagonal(-1),
                x.diagonal(7),
                np.trace(x, 1, 1, 2),
                x.trace(),
            ),
            "split": lambda x: (
                *np.split(x, 2, -1),
                *np.split(x, [1, 7], 1),
                *np.array_split(x, 3, 2),
                *np.unstack(x, axis=1),
            ),
            "hsplit": lambda x: (*np.hsplit(x, 3), *np.vsplit(x, 2), *np.dsplit(x, [1])),
            "tile": lambda x: (np.tile(x, 2), np.tile(x[0], (2, 1, 2)), np.resize(x[0], (5, 3))),
            "repeat": lambda x: (np.repeat(x, 2), x.repeat(3, 1), np.repeat(x, [0, 2, 1], 1)),
            "windows": lambda x: (sliding_window_view(x, (2, 2), (2, 1)), sliding_window_view(x[0], (1, 3))),
            "take": lambda x: (
                np.take(x, [3, 3, -1]),
                x.take([[4]], 1, mode="wrap"),
                x.take([-1, 9], 2, mode="clip"),
                x.take(1, 0),
            ),
            "compress": lambda x: (
                np.compress([0, 1, 1], x, 1),
                x.compress([1, 0, 1]),
                np.extract(np.arange(24) % 5, x),
            ),
            "delete": lambda x: (np.delete(x, 1, 1), np.delete(x, np.s_[::2]), np.delete(x, [0, -1], 2)),
            "insert": lambda x: (
                np.insert(x, 1, x[0, 0, 0], 1),
                np.insert(x, [0, 2], x[..., :2], 2),
                np.insert(x[0], 1, x[1, :, 0], 1),
            ),
            "triangles": lambda x: (np.tril(x), np.triu(x, 1), np.tril(x[0, 0], -1)),
            "diag": lambda x: (
                np.diag(x[0], 1),
                np.diag(x[0, 0], 1),
                np.diag(x[0, 0], -2),
                np.diagflat(x[0, :2]),
            ),
            "masks": lambda x: (
                x[:, MASK],
                x[..., MASK, 1],
                x[np.eye(2, 3, dtype=bool), ::2],
                x[[]],
                x[range(2), (0, 1)],
            ),
            "scalar masks": lambda x: (
                x[True],
                x[0, False],
                x[..., np.True_, 1],
                x[[0, 1], :, True],
                x[True, True],
            ),
            "ix_": lambda x: x[np.ix_([1], MASK, [0, 0])],
            "copies": lambda x: (
                np.copy(x.T),
                np.astype(x, complex),
                x.astype(float, order="F"),
                x.view(),
                x.conj(),
            ),
            "conversions": lambda x: [
                f(x.T, **like(x))
                for f in [
                    np.array,
                    np.asarray,
                    np.asanyarray,
                    np.ascontiguousarray,
                    np.asfortranarray,
                    np.require,
                ]
            ],
            "like": lambda x: (
                np.zeros_like(x),
                np.ones_like(x, int, shape=2),
                np.full_like(x, x[0, 0]),
                np.empty_like(x, shape=0),
            ),
            "full": lambda x: (np.full((2, 4), x[0, 0], **like(x)), np.fromiter(x[0, 0], float, **like(x))),
            "apply": lambda x: (
                np.apply_along_axis(lambda v: np.outer(v, v[:2]), 1, x),
                np.apply_over_axes(np.sum, x, [0, 2]),
            ),
            "meshgrid": lambda x: (
                *np.meshgrid(x[0, 0], x[1, :, 0]),
                *np.meshgrid(x[0, 0], x[1, 1], sparse=True, indexing="ij"),
            ),
        },
    ),
    Row("fromfunction", lambda x: np.fromfunction(lambda i: i * x, (5,), **like(x)), VECTOR),
    Row("long windows", lambda x: sliding_window_view(x, 70, 0), [(values(72, 2),)]),
    Row("views of pairs", lambda z: (z.view(float), z.view(float).view(complex)), [(complexes(2, 2),)]),
    *rows(
        PAIR,
        {
            "stacks": lambda x, y: (
                np.vstack([x, y[0]]),
                np.hstack([x, y]),
                np.hstack([x[0, 0], y[0]]),
                np.dstack([x, y]),
                np.column_stack([x[:, 0], y]),
            ),
            "concatenate with options": lambda x, y: (
                np.concatenate([x, y], None, dtype=complex),
                np.append(x, y),
                np.append(x, y, 0),
            ),
            "block": lambda x, y: (np.block([[x, y], [y[0], 1, 2, x[0, 0]]]), np.block([x, y])),
            "choose": lambda x, y: (
                np.choose([0, 2, 1], [x, y, 1.0]),
                np.choose([3, 0, -1], [x, y], mode="wrap"),
            ),
            "linspace": lambda x, y: (
                np.linspace(x[0], y, 4, axis=1),
                *np.linspace(0, y[0, 0], 3, False, True),
            ),
            "logspace": lambda x, y: (
                np.logspace(x[0], 1, 3, base=3 + y[0]),
                np.geomspace(x * x + 1, y * y + 1, 4, axis=-1),
            ),
        },
    ),
    Row("arange", lambda x: np.arange(x[0], 5, x[1], **like(x)), [(positive(2),)], dynamic=True),
    Row(
        "take_along_axis",
        lambda x, i: (np.take_along_axis(x, i, 1), np.take_along_axis(x, i[0], None)),
        [(values(3, 4), PICKS)],
    ),
    Row(
        "mask of values",
        lambda x: (x[x > 0], x[x[:, 0, 0] > -9], x[np.where(x > 1)], x[np.nonzero(x < 0)]),
        CUBE,
        dynamic=True,
    ),
    Row(
        "positions",
        lambda x: (np.argwhere(x > 0), np.flatnonzero(x > 0), *np.ix_(x[0, 0] > 0), np.argwhere(x[0, 0, 0])),
        CUBE,
        dynamic=True,
    ),
    Row(
        "trim_zeros",
        lambda x: (np.trim_zeros(np.pad(x, 2)), np.trim_zeros(np.pad(x[0], 1), "b"), np.trim_zeros(x * 0)),
        MATRIX,
        dynamic=True,
    ),
    Row(
        "ravelled indices",
        lambda i: (*np.unravel_index(i + 1, (2, 3), "F"), np.ravel_multi_index(i.T, (3, 2), "wrap")),
        [(PICKS,)],
    ),
    Row(
        "bits",
        lambda i: (
            np.packbits(i, 0),
            np.packbits(i, bitorder="little"),
            np.unpackbits(i.astype("u1"), 0, -3),
            np.unpackbits(i.astype("u1"), count=50),
        ),
        [(PICKS,)],
    ),
    *map(
        pad,
        [
            "constant",
            "edge",
            "wrap",
            "reflect",
            "symmetric",
            "maximum",
            "minimum",
            "mean",
            "median",
            "linear_ramp",
        ],
    ),
    pad("constant", constant_values=(1, 2)),
    pad("linear_ramp", end_values=(1, -5)),
    pad("mean", stat_length=(1, 2)),
    pad("reflect", reflect_type="odd"),
    pad("symmetric", reflect_type="odd"),
    pad(pad_with_sum, scale=2),
    Row("pad with a tensor", lambda x, y: np.pad(blank(x, y), {1: 2}, constant_values=y[0, 0]), PAIR),
    writing("put", lambda x, y: np.put(x, [0, -1, 7], y[0, :2], "wrap")),
    writing("put_along_axis", lambda x, y: np.put_along_axis(x, PICKS[:2], y[:, :2], 1)),
    writing("putmask", lambda x, y: np.putmask(x, x > 0, y[0, :2])),
    writing("place", lambda x, y: np.place(x, x > 0, y[0, :2]), dynamic=True),
    writing("copyto", lambda x, y: np.copyto(x, y[0], where=MASK)),
    writing("fill_diagonal", lambda x, y: np.fill_diagonal(x, y[0])),
    writing("fill", lambda x, y: x[0].fill(y[0, 0])),
    writing("sort in place", lambda x, y: x[::-1].sort()),
    writing("write to flat", lambda x, y: assign(x.T.flat, np.s_[::2], y[0])),
    writing("write a scalar by mask", lambda x, y: assign(x, x > 0, y[0, 0])),
    writing("write by mask", lambda x, y: assign(x, x > 0, y[x > 0]), dynamic=True),
    writing("write by scalar mask", lambda x, y: assign(x, (True, 0), y[1])),
    writing("write with extra axes", lambda x, y: assign(x, 0, y[None, :1])),
    writing("write through a view", lambda x, y: assign(x.T[1:][::-1], 0, y[:, 0])),
    writing("write to a diagonal", lambda x, y: assign(np.einsum("ii->i", x[:, :2]), ..., y[0, :2])),
    writing(
        "write to parts",
        lambda z, y: (assign(z.real, 0, y[0]), assign(z[1].imag, ..., y)),
        [(complexes(2, 3), values(3))],
    ),
    writing("out of a function", lambda x, y: (np.sum(y, 0, out=x[0]), np.cumsum(x[0] * y[0], out=x[1]))),
]
