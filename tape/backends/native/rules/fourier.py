"""Fourier transforms, an axis at a time, through the inner loops of NumPy's gufuncs.

``complexes.py`` has given each complex array a last axis of length two.
"""

from math import gcd, log2, prod

import numpy as np
from numpy.fft import _pocketfft_umath as pocketfft  # type: ignore[attr-defined]

from tape.backends.native.emit.control import CallLoop
from tape.backends.native.lowering import Lowering, Unsupported, native
from tape.backends.native.nests import count_tasks
from tape.backends.native.numpy_loops import find_loop
from tape.backends.native.steps import Call, cast, literal, load
from tape.backends.native.views import DType, View, allocate, constant_view
from tape.graph import Node, inverse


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


def _transform(lowering: Lowering, node: Node) -> None:
    (given,), (result,), name = node.inputs, node.outputs, node.op_type
    if 0 in given.shape:
        raise Unsupported
    *leading, final = node.attrs["axes"]
    is_inverse, x = name.startswith("i"), lowering.view(given)
    if len(given.shape) < len(result.shape) + (name == "irfftn"):
        x = x.insert(len(x.shape))
    x = _as_parts(lowering, x, native(result.dtype), 1 if name == "rfftn" else 2)
    power = {"backward": is_inverse, "ortho": 0.5, "forward": not is_inverse}[node.attrs["norm"]] * 1.0
    plain = pocketfft.ifft if is_inverse else pocketfft.fft
    length, passes = node.attrs.get("n") or x.shape[final], [(plain, axis, x.shape[axis]) for axis in leading]
    if name == "irfftn":
        passes.append((pocketfft.irfft, final, length))
    else:
        halving = pocketfft.rfft_n_odd if length % 2 else pocketfft.rfft_n_even
        passes.insert(0, (halving if name == "rfftn" else plain, final, length))
    for gufunc, axis, length in passes:
        x = _along(lowering, gufunc, x, axis, length, power)
    lowering.bind(result, x.pick(range(len(result.shape))))


RULES = dict.fromkeys(("fftn", "ifftn", "rfftn", "irfftn"), _transform)
