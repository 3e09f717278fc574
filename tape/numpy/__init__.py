"""A drop-in for ``import numpy as np`` whose arrays can be recorded and written to."""

from typing import Any

import numpy as _numpy

from tape.creation import tensor as _tensor
from tape.numpy import _methods  # noqa: F401 - installs them


def array(x: Any, dtype: Any = None) -> Any:
    return _tensor(x, dtype)


def zeros(shape: Any, dtype: Any = float) -> Any:
    return _tensor(_numpy.zeros(shape, dtype))


def __getattr__(name: str) -> Any:
    return getattr(_numpy, name)
