"""Rules of the ops that need SciPy. They load when first needed, because SciPy is slow to import."""

from tape.gradients.scipy import bessel, composed, elementary, gamma, incomplete, linalg, normal

__all__ = ["bessel", "composed", "elementary", "gamma", "incomplete", "linalg", "normal"]
