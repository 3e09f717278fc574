"""``vmap``: a function of one example, applied to a batch."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tape import nests, ops, placement
from tape.creation import as_tensor, tensor, used
from tape.errors import TapeValueError
from tape.recording.batching import BatchLevel
from tape.tensors import Tensor
from tape.transforms.arguments import as_given, transformed


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies ``f`` to every example of a batch, with each op run once for all of them.

    Args:
        f: A function of one example. It cannot branch on values that differ between examples.
        in_axes: The axis of examples in each positional argument, or ``None`` for one that they share.
            A tuple gives one for each, and may follow a nest. Keyword arguments are mapped on axis 0.
        out_axes: Where that axis goes in the results, in the same form.

    >>> import numpy as np, tape
    >>> tape.vmap(lambda w, x: w @ x, in_axes=(None, 0))(np.array([1.0, 2.0]), np.eye(2))
    array([1., 2.])
    """
    return transformed(_map, f, tuple(in_axes) if isinstance(in_axes, list) else in_axes, out_axes)


def _map(f: Callable[..., Any], in_axes: Any, out_axes: Any, /, *args: Any, **kwargs: Any) -> Any:
    leaves, structure = nests.flatten((args, kwargs))
    axes = nests.spread(in_axes, args, "in_axes") + nests.spread(0, kwargs, "in_axes")
    batches = {
        position: _batch_first(as_tensor(leaf), axis, structure, position)
        for position, (leaf, axis) in enumerate(zip(leaves, axes))
        if axis is not None
    }
    # A shared ndarray becomes a tensor, so that each example can index it.
    shared = [tensor(x) if _is_numeric_array(x) and axis is None else x for x, axis in zip(leaves, axes)]
    with (
        BatchLevel(_size(batches, structure), guarded=True).entered() as level,
        placement.Following(leaves),
    ):
        inputs = [level.batch(batches[p]) if p in batches else x for p, x in enumerate(shared)]
        call: Any = structure.unflatten(inputs)
        result = f(*call[0], **call[1])
    outputs, nesting = nests.flatten(result)
    results = [
        _unbatched(level, y, axis, nesting, position)
        for position, (y, axis) in enumerate(zip(outputs, nests.spread(out_axes, result, "out_axes")))
    ]
    del result, outputs  # so that their memory can be handed over
    return nesting.unflatten(as_given(results, leaves))


def _is_numeric_array(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype.kind in "biufc"


def _argument(structure: nests.Structure, position: int) -> str:
    name = nests.leaf_name("", structure, position)
    return ("args" if name.startswith("[0]") else "kwargs") + name[3:]


def _batch_first(x: Tensor, axis: Any, structure: nests.Structure, position: int) -> Tensor:
    if not -x.ndim <= operator.index(axis) < x.ndim:
        raise TapeValueError(
            f"vmap cannot map {_argument(structure, position)}, of shape {x.shape}, over axis {axis}. "
            "If all examples share it, give it None in in_axes."
        )
    order = list(range(x.ndim))
    order.insert(0, order.pop(axis))
    return ops.transpose(x, axes=tuple(order)) if order[0] else used(x)  # type: ignore[no-any-return]


def _size(batches: dict[int, Tensor], structure: nests.Structure) -> int:
    sizes = {len(x) for x in batches.values()}
    if not sizes:
        raise TapeValueError("vmap needs at least one argument to map over, but in_axes maps none.")
    if len(sizes) > 1:
        found = ", ".join(f"{_argument(structure, position)} has {len(x)}" for position, x in batches.items())
        raise TapeValueError(f"vmap needs the same number of examples in each mapped argument, but {found}.")
    return sizes.pop()


def _unbatched(level: BatchLevel, y: Any, axis: Any, nesting: nests.Structure, position: int) -> Any:
    if axis is None:
        if level.holds(y):
            name = nests.leaf_name("result", nesting, position)
            raise TapeValueError(f"{name} differs between examples, so it cannot have None in out_axes.")
        return used(y)
    whole = level.unbatch(as_tensor(y))
    if not -whole.ndim <= operator.index(axis) < whole.ndim:
        name = nests.leaf_name("result", nesting, position)
        raise TapeValueError(
            f"out_axes is {axis} for {name}, which has {whole.ndim} dimensions when stacked."
        )
    order = list(range(1, whole.ndim))
    order.insert(axis % whole.ndim, 0)
    return ops.transpose(whole, axes=tuple(order)) if order[0] else whole
