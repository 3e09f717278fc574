"""Nests: lists, tuples, dicts, frozendicts, named tuples and dataclasses, with arrays at the leaves."""

import dataclasses
import threading
from collections.abc import Callable
from typing import Any

import optree

from tape.errors import TapeValueError

Structure = optree.PyTreeSpec

_NAMESPACE = "tape"
_leaf_types: set[type] = set()
_LEAF = optree.treespec_leaf()
_registering = threading.Lock()


def _register(cls: Any) -> None:
    names = tuple(field.name for field in dataclasses.fields(cls))

    def rebuild(_: Any, children: Any) -> Any:
        # __init__ is skipped: it may validate or convert, and the fields now hold gradients or tensors.
        instance = object.__new__(cls)
        for name, child in zip(names, children):
            object.__setattr__(instance, name, child)
        return instance

    with _registering:
        if optree.register_pytree_node.get(cls, namespace=_NAMESPACE) is None:
            split = lambda instance: ([getattr(instance, name) for name in names], None, names)
            optree.register_pytree_node(cls, split, rebuild, namespace=_NAMESPACE)


def flatten(nest: Any) -> tuple[list[Any], Structure]:
    """The leaves, and a structure whose ``unflatten`` rebuilds the nest. ``None`` holds no leaf."""
    if type(nest) in _leaf_types:
        return [nest], _LEAF
    leaves, structure = optree.tree_flatten(nest, namespace=_NAMESPACE)
    if _leaf_types.issuperset(map(type, leaves)):
        return leaves, structure
    for cls in set(map(type, leaves)):
        if dataclasses.is_dataclass(cls):
            _register(cls)
        else:
            _leaf_types.add(cls)
    return flatten(nest)


def flatten_like(structure: Structure, nest: Any, name: str) -> list[Any]:
    """What ``nest`` holds at each leaf of ``structure``. ``name`` is the argument to blame."""
    try:
        return structure.flatten_up_to(nest)
    except ValueError as error:
        raise TapeValueError(f"{name} must be nested like {structure}: {error}") from None


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """A nest of the same structure, with ``function`` applied to each leaf."""
    leaves, structure = flatten(nest)
    return structure.unflatten([function(leaf) for leaf in leaves])


def leaf_name(root: str, structure: Structure, position: int) -> str:
    """How a program would spell one leaf, such as ``params['w'][0]``."""
    return structure.accessors()[position].codify(root)


def spread(prefix: Any, nest: Any, name: str) -> list[Any]:
    """For each leaf of ``nest``, the leaf of ``prefix`` that covers it. In ``prefix``, ``None`` is a leaf."""
    values, structure = optree.tree_flatten(prefix, lambda x: x is None, namespace=_NAMESPACE)
    try:
        branches = structure.flatten_up_to(nest)
    except ValueError:
        raise TapeValueError(
            f"{name}={prefix!r} does not fit values nested like {flatten(nest)[1]}."
        ) from None
    return [value for value, branch in zip(values, branches) for _ in flatten(branch)[0]]
