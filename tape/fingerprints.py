"""Keys for caches of compiled code."""

import array
import hashlib
from collections.abc import Callable, Hashable
from itertools import repeat
from typing import Any

import numpy as np

from tape.graph import Graph, Value

_SELF_DESCRIBING = frozenset({int, str, type(None), type(...)})


def fingerprint(graph: Graph) -> Hashable:
    """Something small that two graphs share exactly when they are the same program."""
    names: dict[Value, int] = {value: position for position, value in enumerate(graph.inputs)}
    rows: dict[Hashable, int] = {}  # an unrolled loop repeats a few
    text = array.array("i")

    def write(*row: Hashable) -> None:
        text.append(~rows.setdefault(row, len(rows)))

    def name(value: Value) -> int:
        if value not in names:
            names[value] = len(names)
            write(freeze(value.constant))
        return names[value]

    write(*[(value.shape, value.dtype) for value in graph.inputs])
    for node in graph.nodes:
        inputs = [names.get(value) or name(value) for value in node.inputs]
        write(
            node.op_type,
            node.kernel,
            freeze(node.attrs) if node.attrs else None,
            *[y.shape for y in node.outputs],
        )
        text.extend(inputs)
        for value in node.outputs:
            names[value] = len(names)
    outputs = tuple(map(name, graph.outputs))
    return text.tobytes(), tuple(rows), outputs, *graph.replaces.items()


def freeze(x: Any, name: Callable[[Any], Hashable] = id) -> Any:
    """An attribute as part of a key. Values that compare equal but act differently stay apart.

    An unhashable object counts as its ``name``.
    """
    kind = type(x)
    if kind in _SELF_DESCRIBING:
        return x
    if kind is tuple or kind is list:
        return kind, *map(freeze, x, repeat(name))
    if kind is dict or kind is frozendict:
        return kind, *x, *map(freeze, x.values(), repeat(name))
    if kind is slice:
        return kind, x.start, x.stop, x.step
    if isinstance(x, Graph):
        return fingerprint(x)
    if isinstance(x, np.ndarray | np.generic):
        content = x.tobytes()
        return x.shape, x.dtype, content if len(content) < 1024 else hashlib.sha256(content).digest()
    if isinstance(x, float | complex):
        return kind, repr(x)
    return kind, x if isinstance(x, Hashable) else name(x)
