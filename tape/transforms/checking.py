"""``check_grads``: derivatives against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import nests
from tape.creation import as_tensor, tensor
from tape.errors import GradientCheckError, TapeTypeError, TapeValueError
from tape.tensors import is_inexact
from tape.transforms.forward import jvp
from tape.transforms.reverse import vjp

Arrays = list[Any]
Function = Callable[[Arrays], Arrays]

_MOST_ELEMENTS_TRIED = 256


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 2,
    modes: Sequence[str] = ("reverse", "forward"),
    tolerance: float = 1e-5,
) -> None:
    """Raise an ``AssertionError`` unless the derivatives of ``f`` at ``args`` match numerical ones.

    Every sequence of ``modes`` up to length ``order`` is tried along random directions, in double
    precision unless ``f`` itself casts down. Floating-point and complex leaves of ``args`` are
    differentiated; others are held fixed.

    >>> import numpy as np, tape
    >>> tape.check_grads(lambda x, y: np.sin(x) * y, (np.arange(3.0), 2j), order=3)
    """
    if not isinstance(args, tuple | list):
        raise TapeTypeError("args must be a tuple with one item per argument; for one, write (x,).")
    if order < 1 or not modes or not {"forward", "reverse"}.issuperset(modes):
        raise TapeValueError("order must be at least 1, and modes a tuple of 'forward' and 'reverse'.")
    leaves, structure = nests.flatten(tuple(args))
    places = [p for p, x in enumerate(leaves) if isinstance(x, float | complex) or _has_inexact_dtype(x)]
    if not places:
        raise TapeTypeError("check_grads needs at least one floating-point argument. Write 3.0 for 3.")

    def flat(values: Arrays) -> Arrays:
        given = dict(zip(places, values))
        result = f(*structure.unflatten([given.get(place, leaf) for place, leaf in enumerate(leaves)]))
        return [y for y in map(as_tensor, nests.flatten(result)[0]) if is_inexact(y.dtype)]

    point = [as_tensor(leaves[place]).numpy() for place in places]
    point = [x.astype(np.promote_types(x.dtype, np.float64)) for x in point]
    names = [nests.leaf_name("args", structure, place) for place in places]
    outputs = flat([tensor(x) for x in point])
    rounding = max((float(np.finfo(y.dtype).eps) for y in outputs), default=0)
    _Check(point, names, modes, tolerance, rounding).run(flat, order, [])


def _has_inexact_dtype(x: Any) -> bool:
    return hasattr(x, "dtype") and is_inexact(x.dtype)


class _Check:
    def __init__(
        self, point: Arrays, names: list[str], modes: Sequence[str], tolerance: float, rounding: float
    ) -> None:
        self.point, self.names, self.modes, self.rounding = point, names, modes, rounding
        # A function that computes in single precision needs long steps, and cannot be held to as many digits.
        self.step = 2.0**-17 if rounding < 1e-12 else rounding**0.25
        self.tolerance = max(tolerance, 10 * rounding**0.5)
        self.rng = np.random.default_rng(0)
        # A step shrinks with a small value, so that it stays on the same side of zero.
        self.scales = [np.clip(np.abs(x), 1e-3, 1) for x in point]

    def random(self, x: Any) -> Any:
        real, imaginary = self.rng.uniform(0.5, 1.5, (2, *x.shape)) * self.rng.choice([-1, 1], (2, *x.shape))
        return np.asarray(real + 1j * imaginary if x.dtype.kind == "c" else real)

    def run(self, f: Function, order: int, path: list[str]) -> None:
        values = _numpy(f([tensor(x) for x in self.point]))
        weights = [self.random(y) for y in values]
        directions = [self.random(x) * scale for x, scale in zip(self.point, self.scales)]
        derivatives: dict[str, Function] = {
            "reverse": lambda xs: list(vjp(f, xs)[1](weights)[0]),
            "forward": lambda xs: list(jvp(f, (xs,), (directions,))[1]),
        }
        for mode in self.modes:
            label = f"The order-{len(path) + 1} derivative in {' over '.join([mode, *path])} mode"
            check = self.reverse if mode == "reverse" else self.forward
            for place, direction in enumerate(directions):
                check(f, place, direction, weights, label)
        for mode in self.modes if order > 1 else ():
            self.run(derivatives[mode], order - 1, [mode, *path])

    def numerical(self, f: Function, place: int, direction: Any) -> tuple[Arrays, Arrays]:
        """A fourth-order central difference of each output, and the most that rounding adds to it."""

        def at(step: float) -> Arrays:
            moved = [x + step * direction if p == place else x for p, x in enumerate(self.point)]
            return _numpy(f([tensor(x) for x in moved]))

        rows = list(zip(at(self.step), at(-self.step), at(2 * self.step), at(-2 * self.step)))
        slopes = [(8 * (a - b) - (c - d)) / (12 * self.step) for a, b, c, d in rows]
        noise = [20 * self.rounding * (1e-3 + np.abs(a).max(initial=0)) / self.step for a, *_ in rows]
        return slopes, noise

    def forward(self, f: Function, place: int, direction: Any, weights: Arrays, label: str) -> None:
        tangents = [direction if p == place else np.zeros_like(x) for p, x in enumerate(self.point)]
        found = _numpy(jvp(f, ([tensor(x) for x in self.point],), (tangents,))[1])
        for output, (actual, expected, noise) in enumerate(zip(found, *self.numerical(f, place, direction))):
            excess = np.abs(actual - expected) - self.tolerance * np.abs(expected) - noise
            if not np.all(excess <= 0):
                index = np.unravel_index(np.argmax(excess), excess.shape)
                where = f"output {output}{_subscript(index)}, along a direction in {self.names[place]}"
                raise _mismatch(label, where, actual[index], expected[index])

    def reverse(self, f: Function, place: int, direction: Any, weights: Arrays, label: str) -> None:
        gradient = vjp(f, [tensor(x) for x in self.point])[1](weights)[0][place].numpy()

        def compare(direction: Any) -> tuple[float, float, float]:
            slopes, noise = self.numerical(f, place, direction)
            expected = sum(np.vdot(w, slope).real for w, slope in zip(weights, slopes))
            allowed = self.tolerance * np.linalg.norm(np.ravel(gradient * direction))
            allowed += sum(n * np.sqrt(w.size) for n, w in zip(noise, weights))
            actual = np.vdot(gradient, direction).real
            return float(np.nan_to_num(abs(actual - expected) - allowed, nan=np.inf)), actual, expected

        worst = compare(direction)
        if worst[0] <= 0:
            return
        where, found = f"{self.names[place]}, along a random direction", 0.0
        for index in list(np.ndindex(gradient.shape))[:_MOST_ELEMENTS_TRIED]:
            for unit in (1, 1j) if gradient.dtype.kind == "c" else (1,):
                one, scale = np.zeros_like(gradient), self.scales[place][index]
                one[index] = unit * scale
                excess, actual, expected = compare(one)
                if excess > found:
                    found, worst = excess, (excess, actual / scale, expected / scale)
                    where = self.names[place] + _subscript(index) + ("" if unit == 1 else ".imag")
        raise _mismatch(f"{label}, of a random weighted sum of the outputs,", where, *worst[1:])


def _numpy(tensors: Arrays) -> Arrays:
    return [as_tensor(x).numpy() for x in tensors]


def _subscript(index: tuple[Any, ...]) -> str:
    return f"[{', '.join(map(str, index))}]" if index else ""


def _mismatch(label: str, where: str, actual: Any, expected: Any) -> GradientCheckError:
    ratio = f", a ratio of {actual / expected:.4g}" if expected else ""
    return GradientCheckError(
        f"{label} is wrong at {where}: the rules give {actual:.6g} and finite differences give "
        f"{expected:.6g}. That is off by {abs(actual - expected):.3g}{ratio}."
    )
