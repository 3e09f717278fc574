"""Reverse-mode derivatives of functions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import nests, ops, placement
from tape.creation import as_tensor
from tape.errors import TapeTypeError
from tape.ops.formulas import conjugate
from tape.recording.checks import matching
from tape.recording.private_tape import PrivateTape
from tape.tensors import Tensor, is_inexact, snapshot, wrap
from tape.transforms.arguments import (
    Argnums,
    Partialled,
    as_given,
    fresh_sources,
    nest_as_given,
    output_tensors,
    paired,
    split_aux,
    transformed,
)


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
    return transformed(_value_and_grad, f, argnums, has_aux)


def _value_and_grad(
    f: Callable[..., Any], argnums: Argnums, has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    call = Partialled(f, argnums, args, kwargs)
    sources = call.sources()
    with PrivateTape(sources) as recording, placement.Following(call.leaves):
        result, aux = split_aux(call(sources), True) if has_aux else (call(sources), None)
        value = _scalar(result)
    gradients = recording.pull_back([(value, value._data.dtype.type(1))])
    value, *gradients = as_given([value, *gradients], call.leaves)
    gradient = call.structure.unflatten(gradients)
    return ((value, nest_as_given(aux, call.leaves)), gradient) if has_aux else (value, gradient)


def grad(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Like ``value_and_grad``, but the function returns the gradient alone, or ``(gradient, aux)``.

    >>> import numpy as np, tape
    >>> print(tape.grad(tape.grad(np.exp))(0.0))
    1.0
    """
    return transformed(_grad, f, argnums, has_aux)


def _grad(f: Callable[..., Any], argnums: Argnums, has_aux: bool, /, *args: Any, **kwargs: Any) -> Any:
    value, gradient = _value_and_grad(f, argnums, has_aux, *args, **kwargs)
    return (gradient, value[1]) if has_aux else gradient


def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Run ``f``, and return its output with a function that sends a gradient back through it.

    That function takes a gradient nested like the output, returns a tuple with one gradient per
    primal, and can be called any number of times. With ``has_aux``, aux is a third result.

    >>> import numpy as np, tape
    >>> y, pull_back = tape.vjp(lambda x: x**2, np.array([1.0, 2.0]))
    >>> pull_back(np.array([1.0, 10.0]))
    (array([ 2., 40.]),)
    """
    leaves, structure = nests.flatten(primals)
    sources = fresh_sources(leaves, structure, "primals")
    with PrivateTape(sources, persistent=True) as recording, placement.Following(leaves):
        result, aux = split_aux(f(*structure.unflatten(sources)), has_aux)
        outputs, output_structure = output_tensors(result)

    def pull_back(gradient: Any) -> Any:
        given = nests.flatten_like(output_structure, gradient, "the gradient")
        seeds = [
            (output, conjugate(matching(weight, output, "gradient", output_structure, position)))
            for position, (output, weight) in enumerate(zip(outputs, given))
            if is_inexact(output.dtype)
        ]
        return structure.unflatten(as_given(recording.pull_back(seeds), [*leaves, *given]))

    value = nest_as_given(output_structure.unflatten(outputs), leaves)
    return (value, pull_back, nest_as_given(aux, leaves)) if has_aux else (value, pull_back)


def hvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The Hessian of the scalar ``f`` at ``primals``, times ``tangents``, without forming the Hessian.

    With several primals the result is a tuple.

    >>> import numpy as np, tape
    >>> tape.hvp(lambda x: np.sum(x**3), (np.array([1.0, 2.0]),), (np.array([1.0, 0.0]),))
    array([6., 0.])
    """
    leaves, structure, given = paired(primals, tangents)
    sources = fresh_sources(leaves, structure, "primals")
    weights = [matching(t, x, "tangents", structure, i) for i, (x, t) in enumerate(zip(sources, given))]
    with PrivateTape(sources) as recording, placement.Following(leaves):
        gradients = grad(lambda leaves: f(*structure.unflatten(leaves)))(sources)
    # A Hessian is symmetric, and a backward pass on raw arrays is the faster way to multiply by it.
    products = recording.pull_back(list(zip(gradients, map(conjugate, weights))))
    result: Any = structure.unflatten(as_given(products, [*leaves, *given]))
    return result[0] if len(primals) == 1 else result


def _scalar(result: Any) -> Tensor:
    """A handle to what the function returned, once that is known to have a gradient."""
    if type(result) is Tensor and isinstance(result._data, np.floating):
        return wrap(result._data, result._key)
    if result is None or isinstance(result, tuple | list | dict | frozendict):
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
