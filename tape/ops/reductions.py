"""Ops that combine the elements along axes."""

import numpy as np

from tape.backends.numpy_kernels import reduction, sum_
from tape.dispatch import Family, Op

sum = Op("sum", sum_, Family.REDUCTION, linear=True)
prod = Op("prod", reduction(np.multiply), Family.REDUCTION)
max = Op("max", reduction(np.maximum), Family.REDUCTION)
min = Op("min", reduction(np.minimum), Family.REDUCTION)
any = Op("any", reduction(np.logical_or), Family.REDUCTION, constant=True)
all = Op("all", reduction(np.logical_and), Family.REDUCTION, constant=True)

# These take one axis, as an int.
argmax = Op("argmax", lambda x, axis, keepdims: x.argmax(axis, keepdims=keepdims), constant=True)
argmin = Op("argmin", lambda x, axis, keepdims: x.argmin(axis, keepdims=keepdims), constant=True)
cumsum = Op("cumsum", lambda x, axis: x.cumsum(axis), Family.LINEAR)
cumprod = Op("cumprod", lambda x, axis: x.cumprod(axis))
