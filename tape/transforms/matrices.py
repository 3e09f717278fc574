"""Jacobians and Hessians of functions, and flat vectors to take them by."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tape import nests, ops, placement
from tape.dispatch import as_operand
from tape.errors import TapeTypeError, TapeValueError
from tape.gradients.partials import cast
from tape.numpy._arguments import as_array
from tape.recording import jacobians
from tape.recording.private_tape import PrivateTape
from tape.tensors import Array, is_inexact
from tape.transforms.arguments import (
    Argnums,
    Partialled,
    as_given,
    nest_as_given,
    output_tensors,
    split_aux,
    transformed,
)


def jacobian(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that returns the Jacobian of ``f``, with shape ``output.shape + argument.shape``.

    ``f`` runs once. Rows or columns, whichever are far fewer, are then computed in batches of bounded
    size. The result is nested like the output and, inside that, like the arguments.

    >>> import numpy as np, tape
    >>> tape.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    return transformed(_jacobian, f, argnums, has_aux)


def _jacobian(f: Callable[..., Any], argnums: Argnums, has_aux: bool, /, *args: Any, **kwargs: Any) -> Any:
    call = Partialled(f, argnums, args, kwargs)
    sources = call.sources()
    with PrivateTape(sources) as recording, placement.Following(call.leaves):
        result, aux = split_aux(call(sources), has_aux)
        outputs, nesting = output_tensors(result)
    for position, y in enumerate(outputs):
        if not is_inexact(y.dtype):
            name = nests.leaf_name("output", nesting, position)
            raise TapeTypeError(f"{name} has dtype {y.dtype}, so it has no Jacobian. Return it as aux.")
    blocks = jacobians.jacobian(recording.request, outputs, list(map(recording.target_node, outputs)))
    matrix = nesting.unflatten([call.structure.unflatten(as_given(row, call.leaves)) for row in blocks])
    return (matrix, nest_as_given(aux, call.leaves)) if has_aux else matrix


def hessian(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that returns the second derivatives of ``f``.

    >>> import numpy as np, tape
    >>> tape.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    array([[6., 2.],
           [2., 0.]])
    """
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)


def ravel(tree: Any) -> tuple[Array, Callable[[Array], Any]]:
    """All the leaves of a nest as one vector, and the function that turns such a vector back.

    Both directions are differentiable, which suits optimizers that want a flat vector.

    >>> import numpy as np, tape
    >>> vector, unravel = tape.ravel({"b": 1.0, "w": np.array([2.0, 3.0])})
    >>> unravel(2 * vector)
    {'b': np.float64(2.0), 'w': array([4., 6.])}
    """
    leaves, structure = nests.flatten(tree)
    arrays = [*map(as_array, leaves)]
    specs = [(x.shape, x.dtype) for x in arrays]
    ends = list(itertools.accumulate((x.size for x in arrays), initial=0))

    def unravel(vector: Array) -> Any:
        vector = as_operand(vector)
        if np.shape(vector) != (ends[-1],):
            raise TapeValueError(f"unravel needs a vector of shape {(ends[-1],)}, not {np.shape(vector)}.")
        pieces = [
            vector[a:b].reshape(shape) if shape else vector[a]
            for (shape, _), a, b in zip(specs, ends, ends[1:])
        ]
        return structure.unflatten([cast(ops.copy(x), dtype) for x, (_, dtype) in zip(pieces, specs)])

    flat = [ops.reshape(x, shape=(x.size,)) for x in arrays]
    return ops.concatenate(*flat, axis=0) if flat else np.zeros(0), unravel
