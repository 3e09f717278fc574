"""A recorder that turns ops into the nodes of a graph. It keeps shapes, not values."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tape import ops
from tape.backends.numpy_kernels import compact
from tape.context import Recorder
from tape.dispatch import Family, Op
from tape.graph import Node, Value, guard
from tape.tensors import Placed, Tensor, next_key

WEAK_TYPES = (bool, int, float, complex)


class GraphBuilder(Recorder):
    """Collects nodes. A tensor older than the builder is an input, and any other unknown one a constant."""

    def __init__(self) -> None:
        self.start = next_key()
        self.nodes: list[Node] = []
        self.values: dict[int, Value] = {}
        self._shapes: dict[Any, Any] = {}  # equal ones are shared, to save memory
        self._scalars: dict[Any, Value] = {}
        self._arrays: dict[Any, list[tuple[bytes, Value]]] = defaultdict(list)

    def is_input(self, tensor: Tensor) -> bool:
        return tensor._key < self.start

    def new_input(self, tensor: Tensor) -> Value:
        """The value of a tensor from before the recording."""
        raise NotImplementedError

    def value_of(self, x: Any) -> Value:
        """The present value of a tensor, or a constant for anything else."""
        if not isinstance(x, Tensor):
            return self.constant(x)
        value = self.values.get(x._key)
        if value is None:
            data = x._data
            if self.is_input(x):
                value = self.new_input(x)
            else:
                value = self.constant(data.to_numpy() if isinstance(data, Placed) else data)
            self.values[x._key] = value
        return value

    def constant(self, x: Any, dtype: Any = None) -> Value:
        """A private copy of ``x``, made once while its contents stay the same."""
        if not getattr(x, "shape", ()):
            array = np.array(x, dtype)
            key = (array.dtype, array.tobytes())
            return self._scalars.get(key) or self._scalars.setdefault(key, constant_value(array))
        part = compact(x)
        content = part.tobytes()
        # Equal arrays share a constant. A sample finds the candidates, since hashing is slower than comparing.
        known = self._arrays[x.shape, part.shape, x.dtype, content[:: 1 + len(content) // 2048 * 2]]
        for other, value in known[-4:]:
            if other == content:
                return value
        known.append((content, self._expanded(content, part.shape, x)))
        return known[-1][1]

    def _expanded(self, content: bytes, shape: tuple[int, ...], x: Any) -> Value:
        if x.size > 1 and content.startswith(memoryview(content)[x.itemsize :]):  # one element, repeated
            value = self.constant(np.frombuffer(content, x.dtype, 1)[0])
        else:
            value = constant_value(np.frombuffer(content, x.dtype).reshape(shape))
        if value.shape == x.shape:
            return value
        wide = Value(x.shape, value.dtype)
        self.nodes.append(
            Node("broadcast_to", ops.broadcast_to.kernel, (value,), (wide,), {"shape": x.shape})
        )
        return wide

    def guard(self, tensor: Tensor) -> Any:
        """Require that ``tensor`` always has its present value. Returns that, or ``None`` if there is no need."""
        data = tensor._data
        if getattr(data, "depth", 0) or (value := self.value_of(tensor)).constant is not None:
            return None
        expected = np.array(data.to_numpy() if isinstance(data, Placed) else data)
        self.nodes.append(Node("guard", guard, (value,), (), {"expected": expected}))
        return expected

    def writing(self, target: Any, value: Any) -> None:
        # A constant must be copied before it is overwritten. An inner vmap announces its whole batch too.
        if target._key < self.start or not getattr(target._data, "depth", 0):
            self.value_of(target)

    def record(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any], output: Any) -> None:
        known, kernel = self.values, op.kernel
        values = []
        for x in inputs:
            if isinstance(x, Tensor):
                values.append(known.get(x._key) or self.value_of(x))
            elif type(x) not in WEAK_TYPES:
                values.append(self.constant(x))
            elif (dtype := weak_dtype(op, inputs, len(values))) is not None:
                values.append(self._weak_constant(x, dtype))
            else:
                kernel = WithScalar(kernel, len(values))
                values.append(self.constant(x))
        outputs = []
        for item in output if isinstance(output, tuple) else (output,):
            data = item._data
            outputs.append(Value(self._shapes.setdefault(shape := data.shape, shape), data.dtype))
            known[item._key] = outputs[-1]
        if isinstance(output, tuple) and len(output) == 1:
            kernel = FirstResult(kernel)
        self.nodes.append(Node(op.op_type, kernel, tuple(values), tuple(outputs), attrs))

    def _weak_constant(self, x: Any, dtype: np.dtype[Any]) -> Value:
        key = (x, dtype) if x else (repr(x), dtype)
        if key not in self._scalars:
            try:
                with np.errstate(all="ignore"):
                    self._scalars[key] = self.constant(x, dtype)
            except OverflowError:  # NumPy compares integers of any size
                return self.constant(x if abs(x) < 2**63 else float(x))
        return self._scalars[key]


def constant_value(array: Any) -> Value:
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    return Value(array.shape, array.dtype, array)


def weak_dtype(op: Op, inputs: Sequence[Any], position: int) -> np.dtype[Any] | None:
    """The dtype that NumPy gives the Python scalar at ``position``, or ``None`` if only the kernel knows."""
    if isinstance(op.kernel, np.ufunc):
        kinds = tuple(type(x).__name__ if type(x) in WEAK_TYPES else (x.dtype,) for x in inputs)
        return _ufunc_dtypes(op.kernel, kinds)[position]
    if op is ops.where:
        if position == 0:
            return np.dtype(bool)
        return np.result_type(*(getattr(x, "dtype", x) for x in inputs[1:]))
    if op.op_type in ("setitem", "add_at") and position == 1:
        return inputs[0].dtype  # type: ignore[no-any-return]
    if op.built_in and (op.family is Family.MOVE or len(inputs) == 1):
        return np.dtype(type(inputs[position]))
    return None


@lru_cache(maxsize=1024)
def _ufunc_dtypes(ufunc: np.ufunc, kinds: tuple[Any, ...]) -> tuple[np.dtype[Any], ...]:
    weak: dict[Any, Any] = {"bool": np.dtype(bool), "int": int, "float": float, "complex": complex}
    operands = (weak[kind] if kind in weak else kind[0] for kind in kinds)  # as keys, float equals float64
    return ufunc.resolve_dtypes((*operands, *[None] * ufunc.nout))


@dataclass(frozen=True)
class WithScalar:
    """A kernel that is given one of its inputs as a Python scalar, as it was in the recording."""

    kernel: Callable[..., Any]
    position: int

    def __call__(self, *inputs: Any, **attrs: Any) -> Any:
        arguments = list(inputs)
        arguments[self.position] = inputs[self.position].item()
        return self.kernel(*arguments, **attrs)


@dataclass(frozen=True)
class FirstResult:
    """A kernel that returned a tuple of one, made to return its item as a node's kernel must."""

    kernel: Callable[..., Any]

    def __call__(self, *inputs: Any, **attrs: Any) -> Any:
        return self.kernel(*inputs, **attrs)[0]
