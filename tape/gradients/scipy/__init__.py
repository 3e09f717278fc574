"""Rules of the ops that need SciPy. They load when first needed, because SciPy is slow to import."""

from tape.gradients.scipy import special

__all__ = ["special"]
