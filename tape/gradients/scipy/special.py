"""Rules of special functions."""

import math

import numpy as np
from scipy import special as sp

from tape.gradients.rules import define
from tape.ops.elementwise import ufunc_op

define(ufunc_op(sp.expit), lambda g, x, out: g * out * sp.expit(-x))
define(ufunc_op(sp.erf), lambda g, x: g * (2 / math.sqrt(math.pi)) * np.exp(-x * x))
define(ufunc_op(sp.ndtr), lambda g, x: g * (1 / math.sqrt(2 * math.pi)) * np.exp(-0.5 * x * x))
define(ufunc_op(sp.gammaln), lambda g, x: g * sp.psi(x))
ufunc_op(sp.psi)
