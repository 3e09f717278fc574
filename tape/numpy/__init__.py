"""A drop-in for ``import numpy as np`` whose arrays can be recorded and written to.

>>> import tape, tape.numpy as np
>>> def f(a):
...     u = np.ones(3)
...     u[1:] = np.array([a, a * a])
...     return np.sum(u)
>>> print(tape.grad(f)(2.0))
5.0
"""

import importlib as _importlib
from typing import Any

import numpy as _numpy

from tape.numpy import _namespace, fft, linalg  # noqa: F401

globals().update(_namespace.members())


def __getattr__(name: str) -> Any:
    is_own = name in ("polynomial", "random")
    return _importlib.import_module(f"{__name__}.{name}") if is_own else getattr(_numpy, name)


def __dir__() -> list[str]:
    return dir(_numpy)
