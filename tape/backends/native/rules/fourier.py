"""Fourier transforms, an axis at a time, through the inner loops of NumPy's gufuncs.

``complexes.py`` has given each complex array a last axis of length two. Any transform may have a real operand or
result.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import gcd, log2, prod

import numpy as np
from numpy.fft import _pocketfft_umath as pocketfft  # type: ignore[attr-defined]

from tape.backends.native.emit.control import CallLoop
from tape.backends.native.lowering import Lowering, Unsupported, native
from tape.backends.native.nests import count_tasks
from tape.backends.native.numpy_loops import find_loop
from tape.backends.native.steps import Call, Expr, apply, cast, literal, load
from tape.backends.native.views import DType, Shape, View, allocate, constant_view
from tape.graph import Node, inverse

Part = Sequence[tuple[int, int, int, int]]
"""Arguments for ``View.narrow``."""

_HALVE_FROM = 1 << 12  # numbers; it takes a loop for each block of frequencies


def _along(lowering: Lowering, gufunc: np.ufunc, x: View, axis: int, length: int, power: float) -> View:
    """One transform of ``length`` points, scaled by ``length ** -power``. A real array's last axis is one."""
    last, real = len(x.shape) - 1, x.buffer.dtype
    order = [*(a for a in range(last) if a != axis), axis, last]
    moved = x.pick(order)
    rows = prod(moved.shape[:-2])
    source = moved.reshape((rows, *moved.shape[-2:]))
    if source is None or source.strides[2] > 1 or source.repeats or min(source.strides) < 0:
        source = lowering.store(load(moved), moved.shape, range(last + 1)).reshape((rows, *moved.shape[-2:]))
    is_halved, is_real = gufunc.__name__.startswith("rfft"), gufunc is pocketfft.irfft
    result = allocate((*moved.shape[:-2], length // 2 + 1 if is_halved else length, 2 - is_real), real)
    target = result.reshape((rows, *result.shape[-2:]))
    assert source and target
    whole = np.result_type(real, 1j)
    loop = find_loop(gufunc, (real if is_halved else whole, real, real if is_real else whole))
    if loop is None:
        raise Unsupported
    work = 500 + 2 * rows * length * log2(length + 1)
    tasks = gcd(count_tasks(work), rows)
    outer, inner = ([view.strides[a] * real.itemsize for view in (source, target)] for a in (0, 1))
    steps = (outer[0], 0, outer[1])
    lengths = (rows // tasks, source.shape[1], target.shape[1])
    routine = CallLoop(loop, lengths, (*steps, *inner), tuple(step * lengths[0] for step in steps))
    scale = constant_view(np.array(length**-power, real))
    lowering.steps.append(Call(routine, [source, scale], [target], work, tasks))
    return result.pick(inverse(order))


def _as_parts(lowering: Lowering, x: View, real: DType, parts: int) -> View:
    """``x`` in the transform's precision, and with a zero imaginary part if it needs one."""
    if x.buffer.dtype == real and x.shape[-1] == parts:
        return x
    result, last = allocate((*x.shape[:-1], parts), real), len(x.shape) - 1
    lowering.assign(result.narrow(last, x.shape[-1], parts - x.shape[-1]), literal(0, real))
    lowering.assign(result.narrow(last, 0, x.shape[-1]), cast(load(x), real))
    return result


def _opposites(shape: Shape, axes: Sequence[int], start: int, stop: int) -> Iterator[tuple[Part, Part]]:
    """Blocks of frequencies and their negatives. Together they are ``start:stop`` of the last of ``axes``."""
    ends = [*((0, shape[axis]) for axis in axes[:-1]), (start, stop)]
    runs = [[(0, 1)] * (low == 0) + [(max(low, 1), high)] for low, high in ends]
    for block in product(*runs):
        if all(low < high for low, high in block):
            own = [(axis, low, high - low, 1) for axis, (low, high) in zip(axes, block)]
            yield own, [(axis, -low % shape[axis], count, -1) for axis, low, count, _ in own]


def _narrowed(view: View, part: Part) -> View:
    for arguments in part:
        view = view.narrow(*arguments)
    return view


def _scaled(view: View, real: float, imaginary: float) -> Expr:
    """A complex array with each of its parts times a number."""
    factors = constant_view(np.array([real, imaginary], view.buffer.dtype))
    return apply("multiply", load(view), load(factors.broadcast(view.shape)))


def _whole_spectrum(lowering: Lowering, half: View, axes: Sequence[int], length: int, sign: int) -> View:
    """The transform of a real array, from its ``rfftn``. The inverse transform has the ``sign`` -1."""
    shape, count = list(half.shape), half.shape[axes[-1]]
    shape[axes[-1]] = length
    whole = allocate(tuple(shape), half.buffer.dtype)
    lowering.assign(whole.narrow(axes[-1], 0, count), _scaled(half, 1, sign))
    for own, opposite in _opposites(whole.shape, axes, count, length):
        lowering.assign(_narrowed(whole, own), _scaled(_narrowed(half, opposite), 1, -sign))
    return whole


def _half_spectrum(lowering: Lowering, whole: View, axes: Sequence[int], sign: int) -> View:
    """The array whose ``irfftn`` is the real part of the transform of ``whole``."""
    shape = list(whole.shape)
    shape[axes[-1]] = count = shape[axes[-1]] // 2 + 1
    half = allocate(tuple(shape), whole.buffer.dtype)
    for own, opposite in _opposites(whole.shape, axes, 0, count):
        terms = (
            _scaled(_narrowed(whole, own), 0.5, -sign / 2),
            _scaled(_narrowed(whole, opposite), 0.5, sign / 2),
        )
        lowering.assign(_narrowed(half, own), apply("add", *terms))
    return half


def _transform(lowering: Lowering, node: Node) -> None:
    (given,), (result,), name, axes = node.inputs, node.outputs, node.op_type, node.attrs["axes"]
    if 0 in given.shape:
        raise Unsupported
    is_inverse, x, real = name.startswith("i"), lowering.view(given), native(result.dtype)
    power = {"backward": is_inverse, "ortho": 0.5, "forward": not is_inverse}[node.attrs["norm"]] * 1.0
    takes_real, gives_real = (value not in getattr(node, "interleaved", ()) for value in (given, result))
    x = x.insert(len(x.shape)) if takes_real else x
    length, sign = node.attrs.get("n") or x.shape[axes[-1]], -1 if is_inverse else 1
    # With a real array at either end, half of the frequencies are enough.
    halves = name in ("fftn", "ifftn") and x.size >= _HALVE_FROM and len(axes) <= 3
    is_from_real = name == "rfftn" or (halves and takes_real)
    is_to_real = name == "irfftn" or (halves and gives_real and not takes_real)
    x = _as_parts(lowering, x, real, 1 if is_from_real else 2)
    if halves and is_to_real:
        x = _half_spectrum(lowering, x, axes, sign)
    plain = pocketfft.ifft if is_to_real or (is_inverse and not is_from_real) else pocketfft.fft
    passes = [(plain, axis, x.shape[axis]) for axis in axes[:-1]]
    if is_to_real:
        passes.append((pocketfft.irfft, axes[-1], length))
    else:
        halving = pocketfft.rfft_n_odd if length % 2 else pocketfft.rfft_n_even
        passes.insert(0, (halving if is_from_real else plain, axes[-1], length))
    for gufunc, axis, count in passes:
        x = _along(lowering, gufunc, x, axis, count, power)
    if halves and is_from_real:
        x = _whole_spectrum(lowering, x, axes, length, sign)
    lowering.bind(result, x.pick(range(len(result.shape))))


RULES = dict.fromkeys(("fftn", "ifftn", "rfftn", "irfftn"), _transform)
