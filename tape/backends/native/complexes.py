"""Rewrite a graph on complex numbers as one on their real and imaginary parts, which fuse like any others.

Where a complex array has to be whole (an input, an output, or an operand of a scan or a host op), it is the
real array with the same bytes: one more axis, of length two.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tape.backends.native.lowering import InterleavedNode, is_emitted, native, uniform
from tape.backends.native.real_transforms import with_real_transforms
from tape.backends.native.views import DType, Shape
from tape.graph import Graph, Node, Value, run_kernel

Pair = tuple[Value, Value]
_BOOL = np.dtype(bool)
# Linear over the reals, with the number of leading inputs that hold data; the rest are indices.
_PARTWISE = dict.fromkeys(("reshape", "transpose", "broadcast_to", "copy", "identity", "stop_gradient"), 1)
_PARTWISE |= dict.fromkeys(("negative", "positive", "sum", "cumsum", "getitem", "no_derivative"), 1)
_PARTWISE |= dict.fromkeys(("add", "subtract", "setitem", "add_at"), 2)
_PARTWISE |= dict.fromkeys(("concatenate", "stack"), 1 << 30)


def is_complex(value: Value) -> bool:
    """Whether a value is complex with parts that loops compute in."""
    return value.dtype.char in "FD"


def _part_dtype(value: Value) -> DType:
    return np.dtype(value.dtype.char.lower()) if is_complex(value) else native(value.dtype)


def _interleaved(value: Value) -> Value:
    return Value((*value.shape, 2), _part_dtype(value)) if is_complex(value) else value


def _constant(array: Any) -> Value:
    array = np.asarray(array)
    return Value(array.shape, array.dtype, array)


def _as_real(array: Any) -> Any:
    array = np.asarray(array, order="C")
    return array[..., None].view(array.real.dtype) if array.dtype.char in "FD" else array


class _Splitter:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.pairs: dict[Value, Pair] = {}
        self.wholes: dict[Value, Value] = {}
        self.reals: dict[Value, Value] = {}  # The real results of rewritten nodes.

    def add(self, name: str, inputs: Sequence[Value], shape: Shape, dtype: DType, **attrs: Any) -> Value:
        """A node that the backend always lowers, so that only a ufunc needs its kernel."""
        self.nodes.append(Node(name, getattr(np, name, id), tuple(inputs), (Value(shape, dtype),), attrs))
        return self.nodes[-1].outputs[0]

    def __call__(self, name: str, *args: Value | float) -> Value:
        """An elementwise op on parts of one dtype, numbers and booleans."""
        values = [arg for arg in args if isinstance(arg, Value)]
        dtype = np.result_type(*(value.dtype for value in values))
        inputs = [arg if isinstance(arg, Value) else _constant(dtype.type(arg)) for arg in args]
        is_test = name in ("equal", "not_equal", "less", "isnan", "isinf", "isfinite")
        return self.add(
            name, inputs, np.broadcast_shapes(*(v.shape for v in values)), _BOOL if is_test else dtype
        )

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.add("astype", [x], x.shape, dtype)

    def parts(self, value: Value, dtype: DType) -> Pair:
        if not is_complex(value):
            return self.cast(self.whole(value), dtype), _constant(np.broadcast_to(dtype.type(0), value.shape))
        if value.constant is not None:
            self.pairs[value] = self.pairs.get(value) or (
                _constant(value.constant.real),
                _constant(value.constant.imag),
            )
        elif value not in self.pairs:
            whole = self.wholes[value]
            re, im = (self.add("getitem", [whole], value.shape, whole.dtype, index=(..., k)) for k in (0, 1))
            self.pairs[value] = re, im
        re, im = self.pairs[value]
        return self.cast(re, dtype), self.cast(im, dtype)

    def whole(self, value: Value) -> Value:
        if not is_complex(value):
            return self.reals.get(value, value)
        if value not in self.wholes:
            shape, dtype = (*value.shape, 2), _part_dtype(value)
            self.wholes[value] = self.add(
                "stack", self.parts(value, dtype), shape, dtype, axis=len(value.shape)
            )
        return self.wholes[value]

    def rewrite(self, node: Node) -> None:
        values = node.inputs + node.outputs
        is_plain = len(node.outputs) == 1 and all(is_complex(v) or is_emitted(v.dtype) for v in values)
        result = self._formula(node) if is_plain and any(map(is_complex, values)) else None
        if isinstance(result, tuple):
            self.pairs[node.outputs[0]] = result
        elif result:
            self.reals[node.outputs[0]] = result
        else:
            self._keep(node)

    def _keep(self, node: Node) -> None:
        inputs, outputs = tuple(map(self.whole, node.inputs)), tuple(map(_interleaved, node.outputs))
        self.wholes.update(zip(node.outputs, outputs))
        if node.op_type == "scan":
            node = Node("scan", node.kernel, (), (), node.attrs | {"body": split_complex(node.attrs["body"])})
        if node.op_type in ("scan", "guard") or not any(map(is_complex, node.inputs + node.outputs)):
            self.nodes.append(Node(node.op_type, node.kernel, inputs, outputs, node.attrs))
            return

        def kernel(*arrays: Any, **_: Any) -> Any:
            given = [
                np.ascontiguousarray(x).view(native(v.dtype))[..., 0] if is_complex(v) else x
                for x, v in zip(arrays, node.inputs)
            ]
            results = [_as_real(result) for result in run_kernel(node, given)]
            return results[0] if len(results) == 1 else results

        changed = {new for new, old in zip(inputs + outputs, node.inputs + node.outputs) if is_complex(old)}
        self.nodes.append(InterleavedNode(node.op_type, kernel, inputs, outputs, node.attrs, changed))

    def _formula(self, node: Node) -> Pair | Value | None:
        name, (result,) = node.op_type, node.outputs
        dtype = _part_dtype(next(value for value in (result, *node.inputs) if is_complex(value)))
        if name in _PARTWISE and is_complex(result):
            data, rest = (
                node.inputs[: _PARTWISE[name]],
                tuple(map(self.whole, node.inputs[_PARTWISE[name] :])),
            )
            re, im = (Value(result.shape, _part_dtype(result)) for _ in range(2))
            for part, inputs in zip((re, im), zip(*(self.parts(value, dtype) for value in data))):
                self.nodes.append(Node(name, node.kernel, inputs + rest, (part,), node.attrs))
            return re, im
        if name in ("astype", "real", "imag"):
            re, im = self.parts(node.inputs[0], dtype)
            if result.dtype == _BOOL:
                return self("logical_or", self.cast(re, _BOOL), self.cast(im, _BOOL))
            return (re, im) if is_complex(result) else self.cast(im if name == "imag" else re, result.dtype)
        if name == "complex":
            re, im = (self.parts(value, dtype)[0] for value in node.inputs)
            return self.add("broadcast_to", [re], result.shape, dtype), self.add(
                "broadcast_to", [im], result.shape, dtype
            )
        if name == "where" and not is_complex(node.inputs[0]):
            mask, x, y = (
                self.cast(self.whole(node.inputs[0]), _BOOL),
                *(self.parts(v, dtype) for v in node.inputs[1:]),
            )
            return self("where", mask, x[0], y[0]), self("where", mask, x[1], y[1])
        if node.attrs or node.kernel is not getattr(np, name, None):
            return None
        if name == "matmul":
            return self._matmul(node, dtype)
        if name == "power" and uniform(node.inputs[1]) == 2 and node.inputs[0].shape == result.shape:
            return _FORMULAS["square"](self, *self.parts(node.inputs[0], dtype))
        if name in _FORMULAS:
            dtype = np.finfo(np.result_type(*(value.dtype for value in node.inputs))).dtype
            return _FORMULAS[name](
                self, *(part for value in node.inputs for part in self.parts(value, dtype))
            )
        return None

    def _matmul(self, node: Node, dtype: DType) -> Pair:
        (a, b), (c, d) = (self.parts(value, dtype) for value in node.inputs)

        def times(x: Value, y: Value) -> Value:
            return self.add("matmul", [x, y], node.outputs[0].shape, dtype)

        if not is_complex(node.inputs[0]):
            return times(a, c), times(a, d)
        if not is_complex(node.inputs[1]):
            return times(a, c), times(b, c)
        return self("subtract", times(a, c), times(b, d)), self("add", times(a, d), times(b, c))


def _multiply(op: _Splitter, a: Value, b: Value, c: Value, d: Value) -> Pair:
    times = partial(op, "multiply")
    return op("subtract", times(a, c), times(b, d)), op("add", times(a, d), times(b, c))


def _divide(op: _Splitter, a: Value, b: Value, c: Value, d: Value) -> Pair:
    """Smith's method, as in NumPy."""
    swap = op("less", op("absolute", c), op("absolute", d))
    a, b, c, d = (op("where", swap, *pair) for pair in ((b, a), (a, b), (d, c), (c, d)))
    ratio, is_zero = op("divide", d, c), op("logical_and", op("equal", c, 0), op("equal", d, 0))
    scale = op("reciprocal", op("where", is_zero, 0, op("add", c, op("multiply", d, ratio))))
    re = op("where", is_zero, a, op("add", a, op("multiply", b, ratio)))
    im = op("where", is_zero, b, op("subtract", b, op("multiply", a, ratio)))
    return op("multiply", re, scale), op("multiply", op("where", swap, op("negative", im), im), scale)


def _exp(op: _Splitter, a: Value, b: Value) -> Pair:
    """The modulus is applied in halves, since it may overflow where the parts do not."""
    root, is_real = op("exp", op("multiply", a, 0.5)), op("equal", b, 0)
    re, im = (op("multiply", op("multiply", op(name, b), root), root) for name in ("cos", "sin"))
    is_undefined = op("logical_and", op("isinf", a), op("isnan", re))
    re = op("where", is_undefined, root, re)
    return re, op("where", is_real, b, op("where", op("equal", a, -np.inf), 0, im))


def _log(op: _Splitter, a: Value, b: Value) -> Pair:
    """The modulus is never formed, since it may overflow, and would round near one."""
    large, small = (op(name, op("absolute", a), op("absolute", b)) for name in ("maximum", "minimum"))
    ratio = op("where", op("equal", large, 0), 0, op("divide", small, large))
    re = op("add", op("log", large), op("multiply", op("log1p", op("square", ratio)), 0.5))
    return op("where", op("logical_or", op("isinf", a), op("isinf", b)), np.inf, re), op("arctan2", b, a)


def _sqrt(op: _Splitter, a: Value, b: Value) -> Pair:
    """The parts are scaled first, away from overflow and from subnormal numbers."""
    size, is_left = op("absolute", a), op("less", a, 0)
    is_small = op("less", op("add", size, op("absolute", b)), 1)
    scale = op("where", is_small, _constant(a.dtype.type(2**28)), 0.5)
    x, y = (op("multiply", part, op("square", scale)) for part in (size, b))
    large = op("divide", op("sqrt", op("multiply", op("add", x, op("hypot", x, y)), 0.5)), scale)
    small = op("where", op("equal", large, 0), 0, op("divide", op("absolute", b), op("multiply", large, 2)))
    re, im = (op("where", is_left, *pair) for pair in ((small, large), (large, small)))
    return op("where", op("isinf", b), np.inf, re), op("where", op("isinf", b), b, op("copysign", im, b))


def _sign(op: _Splitter, a: Value, b: Value) -> Pair:
    size, wild = op("hypot", a, b), (op("isinf", a), op("isinf", b))
    re, im = (
        op("where", op("isinf", size), op("where", own, op("where", other, np.nan, op("sign", x)), 0), ratio)
        for x, own, other in ((a, *wild), (b, *wild[::-1]))
        for ratio in [op("where", op("equal", size, 0), 0, op("divide", x, size))]
    )
    return re, im


_FORMULAS: dict[str, Callable[..., Pair | Value]] = {
    "multiply": _multiply,
    "divide": _divide,
    "absolute": lambda op, a, b: op("hypot", a, b),
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "sign": _sign,
    "square": lambda op, a, b: _multiply(op, a, b, a, b),
    "conjugate": lambda op, a, b: (a, op("negative", b)),
    "equal": lambda op, a, b, c, d: op("logical_and", op("equal", a, c), op("equal", b, d)),
    "not_equal": lambda op, a, b, c, d: op("logical_or", op("not_equal", a, c), op("not_equal", b, d)),
    "isnan": lambda op, a, b: op("logical_or", op("isnan", a), op("isnan", b)),
    "isfinite": lambda op, a, b: op("logical_and", op("isfinite", a), op("isfinite", b)),
}


def split_complex(graph: Graph) -> Graph:
    """The same program with no complex64 or complex128 values."""
    splitter, inputs = _Splitter(), [_interleaved(value) for value in graph.inputs]
    splitter.wholes.update(zip(graph.inputs, inputs))
    for node in with_real_transforms(graph):
        splitter.rewrite(node)
    outputs = [splitter.whole(value) for value in graph.outputs]
    return Graph(inputs, splitter.nodes, outputs)
