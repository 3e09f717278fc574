"""Running ops one at a time, each as a jitted function that is kept for its attributes and input types."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tape.backends.jax_backend import lowering
from tape.backends.jax_backend.indexing import INDEXING, as_window, selected_shape
from tape.backends.jax_backend.lowering import KERNELS
from tape.backends.numpy_kernels import compact
from tape.fingerprints import freeze

_MOST_KEPT = 4096


class CompiledOp:
    """One op for one set of input types. ``inputs`` are examples, as the caller gave them."""

    def __init__(
        self, op_type: str, definition: Callable[..., Any], inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> None:
        shapes = [getattr(x, "shape", ()) for x in inputs]
        # Python scalars become NumPy's before the call, which is where NumPy finds that one does not fit.
        self.scalars: list[tuple[int, Any]] = []
        if not lowering.is_users(definition):
            dtypes = KERNELS[op_type].policy([lowering.kind_of(x) for x in inputs])
            self.scalars = [(i, dtypes[i].type) for i, x in enumerate(inputs) if not hasattr(x, "dtype")]
        arrays = inputs[INDEXING[op_type] :] if op_type in INDEXING else ()
        # Indices that are on the host are checked there, so that nothing waits for the device.
        self.checks_index = bool(arrays) and not any(isinstance(array, jax.Array) for array in arrays)

        def traced(*operands: Any) -> tuple[Any, Any]:
            whole = [
                x if x.shape == shape else jnp.broadcast_to(x, shape) for x, shape in zip(operands, shapes)
            ]
            with lowering.tracing() as conditions:
                result = lowering.lower(op_type, definition, whole, attrs)
            return result, None if self.checks_index else lowering.all_hold(conditions)

        traced.__name__ = op_type.replace(" ", "_")
        self.function = jax.jit(traced, keep_unused=True)  # an unused input still says where to run
        self.donating = self.function
        self.traced = traced

    def with_scalars(self, operands: list[Any]) -> list[Any]:
        for position, convert in self.scalars:
            operands[position] = convert(operands[position])
        return operands


class EagerOps:
    """The compiled ops of one device. ``check_dtype`` raises for a dtype that it cannot hold."""

    def __init__(self, check_dtype: Callable[[Any], None]) -> None:
        self.check_dtype = check_dtype
        self.compiled: dict[Hashable, CompiledOp | None] = {}

    def run(
        self,
        op_type: str,
        definition: Callable[..., Any],
        inputs: Sequence[Any],
        attrs: dict[str, Any],
        donate: bool = False,
    ) -> Any:
        """The op's result, or ``None`` if it is for NumPy to compute it or to raise."""
        if op_type in INDEXING and len(inputs) == INDEXING[op_type]:
            window = as_window(attrs["index"], inputs[0].shape)
            if window is not None:
                op_type, inputs = f"{op_type} window", [*inputs, window[0]]
                attrs = {"sizes": window[1], "shape": window[2]}
        key: list[Any] = [op_type, definition, freeze(attrs, _unlike_any) if attrs else None]
        operands = []
        for x in inputs:
            if isinstance(x, np.ndarray):
                key.append(x.shape)
                x = np.array(compact(x), x.dtype.newbyteorder("="))  # JAX may read it after the call returns
            key.append((x.shape, x.dtype) if hasattr(x, "dtype") else type(x))
            operands.append(x)
        with jax.enable_x64(True):
            try:
                op = self.compiled[tuple(key)]
            except KeyError:
                op = self._compile(op_type, definition, inputs, attrs, operands)
                if len(self.compiled) >= _MOST_KEPT:
                    self.compiled.pop(next(iter(self.compiled)), None)
                self.compiled[tuple(key)] = op
            if op is None:
                return None
            if op.checks_index:
                selected_shape(inputs[0].shape, attrs["index"], inputs[INDEXING[op_type] :])
            try:
                result, holds = (op.donating if donate else op.function)(*op.with_scalars(operands))
            except OverflowError:
                return None
        return result if holds is None or holds else None

    def _compile(
        self,
        op_type: str,
        definition: Callable[..., Any],
        inputs: Sequence[Any],
        attrs: dict[str, Any],
        operands: list[Any],
    ) -> CompiledOp | None:
        try:
            op = CompiledOp(op_type, definition, inputs, attrs)
            examples = op.with_scalars([x if hasattr(x, "dtype") else type(x)() for x in operands])
            outputs, holds = jax.eval_shape(op.function, *examples)
        except Exception:
            if lowering.has_users_kernel(definition):
                raise
            return None
        for output in jax.tree.leaves(outputs):
            self.check_dtype(output.dtype)
        if holds is None and op_type.startswith(
            ("setitem", "add_at")
        ):  # a write that can fail keeps its input
            op.donating = jax.jit(op.traced, keep_unused=True, donate_argnums=0)
        return op


def _unlike_any(_: Any) -> object:
    """An unhashable attribute may have changed since a kernel was compiled for it."""
    return object()
