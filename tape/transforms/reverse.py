"""Reverse-mode derivatives of functions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tape import nests, ops
from tape.context import Recorder
from tape.creation import as_tensor
from tape.errors import TapeTypeError
from tape.recording.gradient_tape import GradientTape
from tape.tensors import Tensor, is_inexact, snapshot
from tape.transforms.arguments import Argnums, Partialled, as_given, nest_as_given, split_aux


class PrivateTape(GradientTape):
    """The tape of a transform. It is always innermost, and watches only what it is told to."""

    def __init__(self, sources: Sequence[Tensor], persistent: bool = False) -> None:
        super().__init__(persistent, watch_accessed_variables=False)
        # The function is free to write to its arguments: the derivative is by what it was given.
        self.sources = [snapshot(source) for source in sources]
        self.nodes = [[self._trace.add_leaf(source)] for source in sources]

    def _position(self, recorders: Sequence[Recorder]) -> None:
        return None

    def pull_back(self, seeds: Sequence[tuple[Tensor, Any]]) -> list[Tensor]:
        """The gradient of each source, given one for each output in the backward pass's convention."""
        tracked = [(node, seed) for output, seed in seeds if (node := self.target_node(output))]
        return self.reverse(tracked, self.sources, self.nodes, consume=not self.persistent)


def value_and_grad(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that returns the value of ``f``, a real scalar, and its gradient.

    Args:
        f: The function to differentiate.
        argnums: The position of the argument to differentiate by, or a tuple of positions. An argument
            may be a nest, and its gradient is nested alike.
        has_aux: ``f`` returns ``(value, aux)``, and the result is ``((value, aux), gradient)``.

    >>> import numpy as np, tape
    >>> tape.value_and_grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
    (np.float64(5.0), array([2., 4.]))
    """

    @functools.wraps(f, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        call = Partialled(f, argnums, args, kwargs)
        sources = call.sources()
        with PrivateTape(sources) as recording:
            result, aux = split_aux(call(sources), has_aux)
            value = _scalar(result)
        gradients = recording.pull_back([(value, value.dtype.type(1))])
        value, *gradients = as_given([value, *gradients], call.leaves)
        gradient = call.structure.unflatten(gradients)
        return ((value, nest_as_given(aux, call.leaves)), gradient) if has_aux else (value, gradient)

    return differentiated


def grad(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Like ``value_and_grad``, but the function returns the gradient alone, or ``(gradient, aux)``.

    >>> import numpy as np, tape
    >>> print(tape.grad(tape.grad(np.exp))(0.0))
    1.0
    """
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return differentiated


def _scalar(result: Any) -> Tensor:
    if result is None or isinstance(result, tuple | list | dict):
        raise TapeTypeError(
            f"To take a gradient the function must return a scalar, not {type(result).__name__}. "
            "To return other values beside it, use has_aux=True."
        )
    value = as_tensor(result)
    if value.shape:
        raise TapeTypeError(
            f"To take a gradient the function must return a scalar, not shape {value.shape}. "
            "Sum the result, or use tape.jacobian."
        )
    if value.dtype.kind == "c" or (value is result and not is_inexact(value.dtype)):
        raise TapeTypeError(
            f"To take a gradient the function must return a real floating-point value, not {value.dtype}."
        )
    return ops.identity(value) if type(value) is not Tensor else snapshot(value)  # type: ignore[no-any-return]


def stop_gradient(x: Any) -> Any:
    """The same value, or nest of values, as a constant: no derivative flows through it.

    >>> import tape
    >>> print(tape.grad(lambda x: x * tape.stop_gradient(x))(3.0))
    3.0
    """
    return nests.map_leaves(lambda leaf: ops.stop_gradient(leaf) if isinstance(leaf, Tensor) else leaf, x)
