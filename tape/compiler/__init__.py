"""``function``: record what a Python function does, guard what it assumed, and run it as one graph."""

from tape.compiler.compiled import FallbackWarning, Function, function
from tape.compiler.specs import TensorSpec

__all__ = ["FallbackWarning", "Function", "TensorSpec", "function"]
