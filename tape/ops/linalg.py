"""Ops on stacks of matrices."""

import numpy as np

from tape.dispatch import Family, Op
from tape.ops.elementwise import UFUNCS

matmul = UFUNCS[np.matmul] = Op("matmul", np.matmul, Family.BILINEAR, "x y")
solve = Op("solve", np.linalg.solve, inputs="a b", core_dims=(2, 2))  # b is never a vector
slogdet = Op("slogdet", np.linalg.slogdet, inputs="a", core_dims=(2,))
