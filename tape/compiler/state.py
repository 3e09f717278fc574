"""Guards on values that were handed whole to code that is not followed: containers, arrays and objects."""

import dataclasses
import inspect
import itertools
import types
import weakref
from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tape.compiler import contents
from tape.compiler.bytecode import Step, Use
from tape.compiler.reads import is_engine, is_watched
from tape.compiler.source import Leaf, is_atom
from tape.compiler.walk import CONTAINERS, PARTS, Walk, is_bound_builtin, is_users, item_setter

# SciPy's univariate ones. Pickling one would take in the global generator, which it reads only to draw.
_DISTRIBUTIONS = {
    f"scipy.stats._{name}" for name in ("continuous_distns", "discrete_distns", "distn_infrastructure")
}


class State(Walk):
    """All the state that one call read."""

    def _contents(self, leaf: Leaf, use: Use, is_first: bool) -> None:
        value, kind = leaf.value, type(leaf.value)
        if isinstance(value, CONTAINERS):
            for child in self._items(leaf):
                self._use(child, use)
        elif isinstance(value, np.ndarray) and is_first:
            self._array(leaf)
        if kind in CONTAINERS or kind in PARTS or kind is np.ndarray or is_bound_builtin(value):
            return
        if isinstance(value, types.ModuleType | type | types.FunctionType):
            if is_users(value.__name__ if isinstance(value, types.ModuleType) else value.__module__):
                self._attributes(leaf, Use.WHOLE if kind is types.FunctionType else use)
        elif is_watched(kind.__module__) or isinstance(
            value, (types.SimpleNamespace, Namespace, *CONTAINERS)
        ):
            self._attributes(leaf, Use.REFLECTED if dataclasses.is_dataclass(kind) else use)
            if isinstance(value, contents.GENERATORS):
                self._opaque(leaf)
        elif is_first:
            self._opaque(leaf)

    def _attributes(self, leaf: Leaf, use: Use) -> None:
        value, name, subject = leaf
        owners = value.__mro__ if isinstance(value, type) else type(value).__mro__
        own = [*getattr(value, "__dict__", ())]
        members = [key for owner in owners if is_watched(owner.__module__) for key in vars(owner)]
        if use is Use.REFLECTED and hasattr(value, "__dict__"):
            self.source.require(f"[*{name}.__dict__] == {self.source.constant(own)}", subject)
        for attribute in dict.fromkeys((*own, *members)):
            is_data = not attribute.startswith(("__", "_abc_")) and (
                attribute in own or not inspect.isroutine(inspect.getattr_static(value, attribute, None))
            )
            wanted = attribute in self.reads.loose_names or (use is Use.REFLECTED and is_data)
            if wanted and (child := self._step(leaf, Step("attribute", attribute))) is not None:
                self._use(child, use)

    def _items(self, leaf: Leaf) -> list[Leaf]:
        value, name, subject = leaf
        if name in self._nests:
            return [found for item in self._nests[name].values() if (found := self._argument(item))]
        if name not in self._all_items:
            is_mapping = isinstance(value, dict | frozendict | types.MappingProxyType)
            keys = [*value] if is_mapping else range(len(value))
            subjects = (f"{subject}[{key!r}]" if is_atom(key) else f"an item of {subject}" for key in keys)
            places = zip(subjects, (item_setter(value, key) for key in keys))
            items = self._run(
                [*value], name, subject, itertools.repeat((subject, None)) if is_mapping else places
            )
            if is_mapping:
                items += self._run([*value.values()], f"{name}.values()", subject, places)
            self._all_items[name] = items
        return self._all_items[name]

    def _run(self, items: list[Any], expression: str, subject: str, places: Iterable[Any]) -> list[Leaf]:
        source = self.source
        if self._line is not None:
            self.lines.setdefault(subject, self._line)
        if items and all(type(item) is str for item in items):
            source.require(f"[*{expression}] == {source.constant(items)}", subject)
            return []
        if all(map(is_atom, items)):
            test = f"{source.constant(contents.same_atoms)}({expression}, {source.constant(items)})"
            source.require(test if items else f"not {expression}", subject)
            return []
        names = source.unpack(expression, len(items), subject)
        return [self._read(item, name, *place) for item, name, place in zip(items, names, places)]

    def _array(self, leaf: Leaf) -> None:
        array, name, subject = leaf
        source = self.source
        if array.dtype.hasobject:
            source.require(f"{name}.shape == {source.constant(array.shape)}", subject)
            self._use(self._read(array.ravel().tolist(), f"{name}.ravel().tolist()", subject), Use.WHOLE)
        elif contents.is_frozen(array):
            source.require(f"{name} is {source.weak(array)} and not {name}.flags.writeable", subject)
        else:
            source.require(f"{source.constant(contents.array_check(array))}({name})", subject)

    def _opaque(self, leaf: Leaf) -> None:
        """An object of a library's, whose code is not followed."""
        value, name, subject = leaf
        source, module = self.source, type(value).__module__
        if contents.is_output(value) or isinstance(value, (np.memmap, *contents.IMMUTABLE)):
            return
        if isinstance(value, contents.GENERATORS):
            self.generators.add(subject)
        if isinstance(value, Iterator):
            self.reads.refuse(f"it takes items from {subject}", "Pass the item as an argument.", self._line)
        elif isinstance(value, weakref.ref):
            self._use(self._read(value(), f"{name}()", subject), Use.WHOLE)
        elif (
            is_engine(module) or module in _DISTRIBUTIONS or (callable(value) and hasattr(value, "__name__"))
        ):
            for attribute, member in getattr(value, "__dict__", {}).items():
                if callable(member) and attribute in ("__wrapped__", "kernel", "pyfunc"):
                    self._use(self._fixed(member, subject), Use.WHOLE)
                elif attribute in ("args", "kwds") or (
                    module in _DISTRIBUTIONS and _is_parameter(attribute, member)
                ):
                    self._use(self._read(member, f"{name}.{attribute}", subject), Use.WHOLE)
        elif (content := contents.pickled(value)) is not None:
            source.require(
                f"{source.constant(contents.pickled)}({name}) == {source.constant(content)}", subject
            )
        elif hasattr(value, "__dict__"):
            self._use(self._read(vars(value), f"{name}.__dict__", subject), Use.WHOLE)
        else:
            remedy = "Pass what it holds as an argument."
            self.reads.refuse(f"changes to {subject} cannot be seen", remedy, self._line)


def _is_parameter(attribute: str, member: Any) -> bool:
    """Whether an attribute of a distribution bears on its values."""
    return attribute == "dist" or isinstance(member, int | float | np.generic | np.ndarray)
