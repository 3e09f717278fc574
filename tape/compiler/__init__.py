"""``function``: record what a Python function does, guard what it assumed, and run it as one graph."""

from tape.compiler import single_ops, splicing  # noqa: F401 - they offer native code to eager work that recurs
from tape.compiler.cache import FallbackWarning
from tape.compiler.compiled import Function, function
from tape.compiler.specs import TensorSpec

__all__ = ["FallbackWarning", "Function", "TensorSpec", "function"]
