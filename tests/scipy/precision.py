"""Comparing Tape's derivatives with mpmath's."""

import mpmath as mp
import numpy as np

import tape


def exact_slope(f, point, place, digits=60):
    """By a central difference, whose step is tiny beside the argument and its distance from 1."""
    with mp.workdps(digits):
        args = [mp.mpmathify(complex(x) if np.iscomplexobj(x) else float(x)) for x in point]
        x = args[place]
        step = min(abs(x) or 1, abs(1 - x) or 1) * mp.mpf(10) ** (-digits // 3)
        at = lambda x: f(*args[:place], x, *args[place + 1 :])
        return complex((at(x + step) - at(x - step)) / (2 * step))


def slopes(f, point, place):
    """The derivative by one argument in reverse mode and in forward mode."""
    one = lambda x: f(*point[:place], x, *point[place + 1 :])
    x = point[place]
    with np.errstate(all="ignore"):
        return np.conj(tape.grad(lambda x: np.real(one(x)))(x)), tape.jvp(one, (x,), (x.dtype.type(1),))[1]


def misses(f, exact, point, places, tolerance, digits=60):
    """A line for each derivative of ``f`` at ``point`` whose relative error is above ``tolerance``."""
    for place in places:
        expected = exact_slope(exact, point, place, digits)
        limits = np.finfo(point[place].dtype)
        if abs(expected) > float(limits.max):
            continue
        for actual in slopes(f, point, place):
            if not abs(complex(actual) - expected) <= tolerance * abs(expected) + 100 * float(limits.tiny):
                yield f"by argument {place} at {[x.item() for x in point]}: {actual}, not {expected}"
                break
