"""Declared shapes and dtypes of arguments."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tape import nests
from tape.errors import TapeTypeError, TapeValueError, translate


class TensorSpec:
    """The shape and dtype that an argument must have. ``None`` in the shape admits any length.

    >>> TensorSpec([None, 3], "float32")
    TensorSpec((None, 3), 'float32')
    """

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Sequence[int | None], dtype: Any = float) -> None:
        is_length = lambda n: n is None or (isinstance(n, int | np.integer) and n >= 0)
        if not isinstance(shape, list | tuple) or not all(map(is_length, shape)):
            raise TapeValueError(f"A TensorSpec's shape is a tuple of lengths and Nones, not {shape!r}.")
        self.shape = tuple(None if n is None else int(n) for n in shape)
        try:
            self.dtype: np.dtype[Any] = np.dtype(dtype)
        except TypeError as error:
            raise translate(error, "TensorSpec") from None

    def __repr__(self) -> str:
        return f"TensorSpec({self.shape}, {self.dtype.name!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and (self.shape, self.dtype) == (other.shape, other.dtype)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def check(self, value: Any, name: str) -> None:
        """Raise unless ``value``, the argument called ``name``, fits."""
        if not hasattr(value, "dtype") and not isinstance(value, int | float | complex):
            raise TapeTypeError(f"{name} is a {type(value).__name__}, but must be an array that fits {self}.")
        dtype = value.dtype if hasattr(value, "dtype") else np.result_type(value, self.dtype)
        if dtype.newbyteorder("=") != self.dtype:
            raise TapeTypeError(f"{name} has dtype {dtype}, but must fit {self}. Cast it with .astype.")
        shape = getattr(value, "shape", ())
        if len(shape) != len(self.shape) or any(n not in (None, m) for n, m in zip(self.shape, shape)):
            raise TapeValueError(
                f"{name} has shape {shape}, but must fit {self}. Reshape it, or put None in the spec."
            )


@dataclass
class InputSignature:
    """A nest of specs for each of a function's first parameters."""

    f: Callable[..., Any]
    specs: Sequence[Any]

    def __post_init__(self) -> None:
        leaves = nests.flatten(self.specs)[0]
        if not isinstance(self.specs, list | tuple) or not all(isinstance(x, TensorSpec) for x in leaves):
            raise TapeTypeError(
                "input_signature is a list with a TensorSpec, or a nest of them, per argument."
            )

    def check(self, args: Sequence[Any], kwargs: dict[str, Any], skip: int) -> None:
        """Raise unless the arguments after the first ``skip`` fit."""
        bound = inspect.signature(self.f).bind(*args, **kwargs)
        bound.apply_defaults()
        named = []
        for name, value in bound.arguments.items():
            if bound.signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
                named += [(f"{name}[{position}]", item) for position, item in enumerate(value)]
            else:
                named.append((name, value))
        if len(named) - skip < len(self.specs):
            raise TapeTypeError(
                f"input_signature has {len(self.specs)} entries for {len(named) - skip} argument(s)."
            )
        for nest, (name, value) in zip(self.specs, named[skip:]):
            specs, structure = nests.flatten(nest)
            leaves = nests.flatten_like(structure, value, f"The argument {name}") if specs else []
            for position, (spec, leaf) in enumerate(zip(specs, leaves)):
                spec.check(leaf, f"The argument {nests.leaf_name(name, structure, position)}")
