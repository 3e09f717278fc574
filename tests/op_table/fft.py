"""Rows for numpy.fft."""

from functools import partial

import numpy as np

from tests.op_table import Row, complexes, values

REAL = [(values(3, 4),), (values(2, 2, 5),)]
ANY = [(values(3, 4),), (complexes(2, 3, 5),)]
OTHER_DTYPES = [(values(3, 4).astype(np.float32),), (np.arange(6).reshape(2, 3),)]

ONE_AXIS = [{}, {"n": 7, "axis": 0, "norm": "ortho"}, {"n": 2, "norm": "forward"}]
MANY_AXES = [{}, {"s": (3, 5), "axes": (-1, 0), "norm": "ortho"}, {"s": (4, 4), "axes": (1, 1)}]


def rows(names, options):
    return [
        Row(
            f"fft.{name}" + (f" ({', '.join(keywords)})" if keywords else ""),
            partial(getattr(np.fft, name), **keywords),
            REAL if name.startswith(("r", "ih")) else ANY,
            OTHER_DTYPES,
        )
        for name in names.split()
        for keywords in options
    ]


ROWS = [
    *rows("fft ifft rfft irfft hfft ihfft", ONE_AXIS),
    *rows("fftn ifftn rfftn irfftn", MANY_AXES),
    *rows("fft2 ifft2 rfft2 irfft2", [{}]),
    *rows("fftshift ifftshift", [{}, {"axes": -1}]),
]
