"""Matrix products: a fused sum of products or a register-tiled kernel, by size."""

from dataclasses import replace
from math import prod

from tape.backends.native import blocked
from tape.backends.native.lowering import Lowering, Unsupported, native
from tape.backends.native.machine import MACHINE
from tape.backends.native.matrices import MAX_DEPTH, is_packed
from tape.backends.native.rules.gufuncs import DOUBLE
from tape.backends.native.rules.host import fail_if_any
from tape.backends.native.rules.reductions import reduce_to
from tape.backends.native.steps import Product, apply, cast, compare, literal, load, position
from tape.backends.native.views import Buffer, DType, Shape, View, allocate, axis_order
from tape.graph import Node, Value

_MAX_FUSED_PRODUCTS = 128
_SYMMETRIC_FROM = 384


def matmul(lowering: Lowering, node: Node) -> None:
    """Lower ``a @ b``."""
    if node.attrs:
        raise Unsupported
    (a, b), (result,) = node.inputs, node.outputs
    dtype, depth = native(result.dtype), a.shape[-1]
    rows, columns = a.shape[-2] if len(a.shape) > 1 else 1, b.shape[-1] if len(b.shape) > 1 else 1
    batch = result.shape[: max(len(a.shape), len(b.shape), 2) - 2]
    if not depth or 0 in result.shape:
        lowering.define(result, literal(0, dtype))
    elif dtype.kind != "f" or 1 in (rows, columns, depth) or rows * columns * depth <= _MAX_FUSED_PRODUCTS:
        shape = (*batch, rows, depth, columns)
        left = lowering.read_through(a, lambda v: v.insert(len(v.shape)).broadcast(shape))
        right = lowering.read_through(
            b, lambda v: (v.insert(len(v.shape) - 2) if len(v.shape) > 1 else v.insert(1)).broadcast(shape)
        )
        products = apply("multiply", cast(left, dtype), cast(right, dtype))
        reduce_to(lowering, result, products, shape, [len(batch) + 1], "add")
    else:
        x, y = matrices_in(lowering, a, dtype, batch), matrices_in(lowering, b, dtype, batch)
        if x == y.flip() and min(rows, 4 * depth) >= _SYMMETRIC_FROM:
            lowering.bind(result, _symmetric(lowering, x))
        else:
            lowering.bind(result, _product(lowering, x, y, result in lowering.outputs))


def convolve(lowering: Lowering, node: Node) -> None:
    """A one-dimensional convolution, as a sum of products over a view of overlapping windows."""
    (a, v), (result,) = node.inputs, node.outputs
    if 0 in a.shape + v.shape:
        raise Unsupported
    if a.shape[-1] < v.shape[-1]:
        a, v = v, a
    *batch, count = result.shape
    taps, signal, dtype = v.shape[-1], lowering.view(a), native(result.dtype)
    axis, shape = len(a.shape) - 1, (*batch, taps, count)
    if node.attrs["mode"] == "full":
        # The padding would meet an infinite tap, which NumPy never multiplies by zero.
        is_finite = compare("isfinite", cast(lowering.read(v, v.shape), DOUBLE))
        fail_if_any(lowering, compare("logical_not", is_finite), v.shape)
        signal = allocate((*a.shape[:-1], count + taps - 1), dtype)
        lowering.assign(signal, literal(0, dtype))
        lowering.assign(signal.narrow(axis, taps - 1, a.shape[-1]), cast(load(lowering.view(a)), dtype))
    line, step = signal.narrow(axis, 0, count), signal.strides[axis] * (taps > 1)
    windows = line.insert(axis, (taps,))._replace(strides=(*line.strides[:axis], step, line.strides[axis]))
    weights = lowering.view(v).narrow(len(v.shape) - 1, taps - 1, taps, -1).insert(len(v.shape))
    left, right = (cast(load(view.broadcast(shape)), dtype) for view in (windows, weights))
    reduce_to(lowering, result, apply("multiply", left, right), shape, [len(batch)], "add")


def matrices_in(lowering: Lowering, value: Value, dtype: DType, batch: Shape) -> View:
    """A stack of matrices in memory, copied only if it has another dtype."""
    if value.dtype == dtype:
        view = lowering.view(value)
    else:
        view = lowering.store(cast(lowering.read(value, value.shape), dtype), value.shape)
    return view.broadcast(batch + value.shape[-2:])


def _cycles(a: View, b: View) -> float:
    """Roughly what a product costs with vectors along the rows of ``b``."""
    lanes = MACHINE.lanes(a.buffer.dtype)
    transposing = 0 if b.strides[-1] == 1 else prod(n for n, s in zip(b.shape, b.strides) if s)
    return a.size * max(-(-b.shape[-1] // lanes), 1.5) / 2 + transposing / lanes * 4


def _packable(lowering: Lowering, b: View) -> View:
    return b if b.strides[-2] == 1 else with_contiguous_rows(lowering, b)


def _symmetric(lowering: Lowering, a: View) -> View:
    """``a @ a.T``, of which one triangle is computed."""
    shape, axis = (*a.shape[:-1], a.shape[-2]), len(a.shape) - 2
    upper = allocate(shape, a.buffer.dtype)
    lowering.steps += blocked.multiply_upper(a, _packable(lowering, a.flip()), upper)
    is_below = compare("greater", position(shape, axis), position(shape, axis + 1))
    return lowering.store(apply("where", is_below, load(upper.flip()), load(upper)), shape, range(len(shape)))


def _product(lowering: Lowering, a: View, b: View, c_order: bool) -> View:
    shape, dtype = (*a.shape[:-1], b.shape[-1]), a.buffer.dtype
    if a.shape[-1] > MAX_DEPTH and min(shape[-2:]) > 256:
        c = allocate(shape, dtype)
        lowering.steps += blocked.multiply(a, _packable(lowering, b), c, subtracts=False)
        return c
    # The flipped product leaves its result transposed, which helps its readers if its rows are short.
    suits = not c_order and axis_order(shape, [])[-1] == len(shape) - 2
    flipping = prod(shape) * (-0.5 if suits else 0.5)
    if _cycles(b.flip(), a.flip()) + flipping < _cycles(a, b):
        return _gemm(lowering, b.flip(), a.flip()).flip()
    return _gemm(lowering, a, b)


def with_contiguous_rows(lowering: Lowering, b: View) -> View:
    """The view, or if its last axis is strided a copy of it that all its readers share."""
    if b.strides[-1] == 1 or b.shape[-1] == 1:
        return b
    key = (b, b.buffer.version)
    if key not in lowering.memo:
        own = tuple(extent if stride else 1 for extent, stride in zip(b.shape[:-1], b.strides)) + b.shape[-1:]
        copy = lowering.store(load(b._replace(shape=own)), own, range(len(own)))
        lowering.memo[key] = copy.broadcast(b.shape)
    result: View = lowering.memo[key]
    return result


def _gemm(lowering: Lowering, a: View, b: View) -> View:
    c = result = allocate((*a.shape[:-1], b.shape[-1]), a.buffer.dtype)
    if len(a.shape) > 2 and not any(b.strides[:-2]):
        flat_a, flat_c = (v.reshape((prod(v.shape[:-1]), v.shape[-1])) for v in (a, c))
        if flat_a and flat_c:
            a, b, c = flat_a, b.pick([-2, -1]), flat_c
    if not is_packed(b, a.shape[-2]):
        b = with_contiguous_rows(lowering, b)
    lowering.steps.append(Product(a, b, c))
    lowering.memo[c.buffer] = lowering.steps[-1], a.buffer.version, b.buffer.version
    return result


def add_to_product(lowering: Lowering, node: Node) -> bool:
    """Lower an ``add`` as the last step of a product, if it is the only reader of one.

    A weight that is used many times has such a sum as its gradient, whose terms would all be stored.
    """
    (result,) = node.outputs
    for other, value in (node.inputs, node.inputs[::-1]):
        view = lowering.peek(value)
        if view.buffer not in lowering.memo or lowering.uses[value] > 1 or value is other:
            continue
        product, *versions = lowering.memo[view.buffer]
        a, b, c = product.a, product.b, product.c
        is_alike = all((v.shape, v.dtype) == (result.shape, view.buffer.dtype) for v in (value, other))
        if not is_alike or versions != [a.buffer.version, b.buffer.version] or view.buffer.version:
            continue
        addend = lowering.read(other, result.shape)
        is_whole = view.size == c.size == c.buffer.size and not view.repeats and min(view.strides) >= 0
        if addend.op == "load" and addend.view and addend.view.strides == view.strides and is_whole:
            total = Buffer(view.buffer.dtype, view.buffer.size)
            alike = c._replace(buffer=addend.view.buffer, offset=addend.view.offset)
            lowering.steps.append(replace(product, c=c._replace(buffer=total), addend=alike))
            lowering.bind(result, view._replace(buffer=total))
            return True
    return False
