"""Ops that rearrange and join arrays. Their shapes and axes are never negative."""

import numpy as np

from tape.backends import numpy_kernels
from tape.dispatch import Family, Op

copy = Op("copy", lambda x: x.copy(), Family.ELEMENTWISE, linear=True)
reshape = Op("reshape", lambda x, shape: x.reshape(shape), Family.MOVE)
transpose = Op("transpose", lambda x, axes: x.transpose(axes), Family.MOVE)
broadcast_to = Op("broadcast_to", numpy_kernels.broadcast_to, Family.MOVE)
concatenate = Op("concatenate", lambda *arrays, axis: np.concatenate(arrays, axis), Family.MOVE, "*arrays")
stack = Op("stack", numpy_kernels.stack, Family.MOVE, "*arrays")
