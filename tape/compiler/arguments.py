"""Taking a call's arguments apart, and writing the code that does so for later calls."""

import copy
import dataclasses
import functools
import types
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tape.compiler.source import Leaf, Source, is_atom
from tape.tensors import Tensor

_TOLD_BY_CONTENT = (
    slice,
    types.FunctionType,
    functools.partial,
    dict,
    frozendict,
    set,
    frozenset,
    np.ndarray,
)


def children(nest: Any) -> dict[Any, Any] | None:
    """The items of a nest by position, key or attribute name. ``None`` for anything that is no nest."""
    kind = type(nest)
    if kind is list or kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return dict(enumerate(nest))
    if kind in (dict, OrderedDict, frozendict):
        return dict(nest) if all(type(key) in (str, int) for key in nest) else None
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        return {
            name: getattr(nest, name)
            for name in (*names, *getattr(nest, "__dict__", ()))
            if hasattr(nest, name)
        }
    return None


def refill(nest: Any, items: dict[Any, Any]) -> Any:
    """Make a mutable nest hold ``items``."""
    if isinstance(nest, list):
        nest[:] = items.values()
    elif isinstance(nest, dict):
        nest.clear()
        nest.update(items)
    else:
        for name, item in items.items():
            object.__setattr__(nest, name, item)
    return nest


def rebuilt(nest: Any, items: dict[Any, Any]) -> Any:
    """A nest like ``nest`` that holds ``items``."""
    if isinstance(nest, tuple):
        return tuple.__new__(type(nest), items.values())
    if type(nest) is frozendict:
        return frozendict(items)
    return refill(copy.copy(nest), items)


def is_numeric(x: Any) -> bool:
    """Whether ``x`` is an ndarray or a NumPy scalar that a tensor could hold."""
    return (type(x) is np.ndarray or issubclass(type(x), np.generic)) and x.dtype.kind in "biufc"


def fields_of(instance: Any, names: Sequence[str]) -> list[Any]:
    if not getattr(instance, "__dict__", {}).keys() <= set(names):
        raise KeyError
    return [getattr(instance, name) for name in names]


class Arguments:
    """The leaves of one call.

    Arrays and numbers may change between calls. Any other object is state, whose reads are guarded.

    Args:
        names: The function's positional parameters, for messages.
        bound: The first argument is a method's ``self``, which is never taken apart.
    """

    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], names: Sequence[str], bound: bool
    ) -> None:
        self.args, self.kwargs = args, kwargs
        self.source = Source()
        self.arrays: list[Leaf] = []
        self.numbers: list[Leaf] = []
        self.objects: list[Leaf] = []
        self.nests: dict[int, tuple[Leaf, dict[Any, Leaf]]] = {}
        self.description: dict[str, Hashable] = {}
        self.leaves: list[Leaf] = []
        for position, name in enumerate(self.source.unpack("args", len(args), "the number of arguments")):
            subject = names[position] if position < len(names) else f"args[{position}]"
            self.leaves.append(Leaf(args[position], name, subject))
            (self._object if bound and not position else self._visit)(self.leaves[-1])
        self.keywords = self._items(Leaf(kwargs, "kwargs", "the keywords"), kwargs)
        for key, leaf in self.keywords.items():
            self._visit(leaf._replace(subject=key))

    @property
    def signature(self) -> Hashable:
        """What calls must share to be served by the same recordings."""
        return self.source.text, tuple(self.description.items())

    def matching(self) -> Source:
        """Checks that pass the calls with this signature, shapes and dtypes included."""
        source = self.source.copy()
        for value, name, subject in self.arrays:
            layout = f"{name}._data" if isinstance(value, Tensor) else name
            shape, dtype = source.constant(value.shape), source.constant(value.dtype)
            source.require(f"{layout}.shape == {shape} and {layout}.dtype == {dtype}", subject)
        for value, name, subject in self.objects:
            if isinstance(value, types.MethodType):
                source.require_same(source.let(f"{name}.__self__"), value.__self__, subject)
            elif not isinstance(value, _TOLD_BY_CONTENT):
                source.require_same(name, value, subject)
        return source

    def _visit(self, leaf: Leaf) -> None:
        value, name, subject = leaf
        if isinstance(value, Tensor) or is_numeric(value):
            if isinstance(value, Tensor):
                value._data  # noqa: B018 - a deferred tensor changes its class when it is computed
            else:
                self.source.require_type(name, type(value), subject)
            self.arrays.append(leaf)
            device = getattr(value, "device", "cpu")
            where = "" if device == "cpu" else f" on {device}"
            self.description[subject] = f"{type(value).__name__} {value.dtype}{list(value.shape)}{where}"
        elif type(value) in (int, float):
            self.source.require_type(name, type(value), subject)
            self.numbers.append(leaf)
            self.description[subject] = type(value).__name__
        elif is_atom(value):
            self.source.require_same(name, value, subject)
            self.description[subject] = repr(value)
        elif id(value) in self.nests:
            self.source.require(f"{name} is {self.nests[id(value)][0].name}", subject)
        elif (items := children(value)) is not None:
            self.source.require_type(name, type(value), subject)
            self.description[subject] = f"{type(value).__name__} of {len(items)}"
            found = self._items(leaf, items)
            self.nests[id(value)] = leaf, found
            for child in found.values():
                self._visit(child)
        else:
            self._object(leaf)

    def _object(self, leaf: Leaf) -> None:
        value = leaf.value
        self.objects.append(leaf)
        self.source.require_type(leaf.name, type(value), leaf.subject)
        if isinstance(value, _TOLD_BY_CONTENT):
            self.description[leaf.subject] = getattr(value, "__qualname__", f"a {type(value).__name__}")
        elif isinstance(value, types.MethodType):
            self.description[leaf.subject] = f"a method of the object at {id(value.__self__):#x}"
        else:
            self.description[leaf.subject] = f"the {type(value).__name__} at {id(value):#x}"

    def _items(self, leaf: Leaf, items: dict[Any, Any]) -> dict[Any, Leaf]:
        source, (nest, expression, subject) = self.source, leaf
        spelling = "{}[{!r}]"
        if isinstance(nest, dict | frozendict):
            source.require(
                f"[*{expression}] == {source.constant([*nest])}" if nest else f"not {expression}", subject
            )
            if not nest:
                return {}
            expression += ".values()"
        elif not isinstance(nest, list | tuple):
            expression = f"{source.constant(fields_of)}({expression}, {source.constant([*items])})"
            spelling = "{}.{}"
        names = source.unpack(expression, len(items), subject)
        return {key: Leaf(items[key], name, spelling.format(subject, key)) for key, name in zip(items, names)}


class Substitution:
    """The arguments with stand-ins at their leaves. A nest that holds one is copied for the call."""

    def __init__(self, arguments: Arguments, stand_ins: dict[str, Any]) -> None:
        self.arguments, self.stand_ins = arguments, stand_ins
        self.given: dict[int, tuple[Any, dict[Any, Any]]] = {}
        self.args = [self._replaced(leaf) for leaf in arguments.leaves]
        self.kwargs = {key: self._replaced(leaf) for key, leaf in arguments.keywords.items()}
        self.originals = {id(given): arguments.nests[key][0] for key, (given, _) in self.given.items()}

    def _replaced(self, leaf: Leaf) -> Any:
        nest = leaf.value
        if id(nest) not in self.arguments.nests:
            return self.stand_ins.get(leaf.name, nest)
        if id(nest) not in self.given:
            self.given[id(nest)] = nest, {}  # it may hold itself
            leaves = self.arguments.nests[id(nest)][1]
            items = {key: self._replaced(child) for key, child in leaves.items()}
            same = all(items[key] is child.value for key, child in leaves.items())
            self.given[id(nest)] = nest if same else rebuilt(nest, items), items
        return self.given[id(nest)][0]

    def copy_back(self, plain: Callable[[Any], Any]) -> str | None:
        """Repeat on the caller's nests what the function did to the copies. Returns the name of one changed."""
        changed = None
        for given, before in self.given.values():
            after = dict(given) if isinstance(given, dict) else children(given) or {}
            if list(after) != list(before) or any(after[key] is not before[key] for key in before):
                original, _, changed = self.originals[id(given)]
                refill(original, {key: plain(item) for key, item in after.items()})
        return changed
