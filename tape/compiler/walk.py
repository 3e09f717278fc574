"""Guards on the state that a call read: globals, closure cells, attributes, items and captured arrays.

The walk starts at the function and its arguments, and follows only the paths that the call's lines
took. So it meets no object that the call made for itself, and no state that is unrelated.
"""

import builtins
import functools
import inspect
import types
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tape import registry
from tape.compiler import contents
from tape.compiler.bytecode import Step, Use
from tape.compiler.reads import Reads, is_engine, is_watched
from tape.compiler.source import MISS, Leaf, Source, is_atom
from tape.context import local
from tape.errors import Line
from tape.tensors import Tensor

MAX_CHECKS = 50_000

_SEQUENCES = (list, tuple, deque)
_DICTS = (dict, frozendict)
CONTAINERS = (*_SEQUENCES, *_DICTS, set, frozenset, types.MappingProxyType)
PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"), functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",), classmethod: ("__func__",), property: ("fget", "fset"),
    slice: ("start", "stop", "step"),
    types.LazyImportType: (),  # no line has needed it; as a constant of generated code it would be imported
}  # fmt: skip
_LAYOUT = ("shape", "ndim", "size", "dtype")
_RANKS = {Use.NONE: 0, Use.WHOLE: 1, Use.REFLECTED: 2}


class Walk(ABC):
    """Writes the checks into ``source``.

    Args:
        plain: Gives the real value of a stand-in that the call has left in some state.
    """

    def __init__(self, reads: Reads, source: Source, plain: Callable[[Any], Any] = lambda x: x) -> None:
        self.reads, self.source, self.plain = reads, source, plain
        self.reached: dict[int, Leaf] = {}
        self.lines: dict[str, Line] = {}  # where each subject was read
        self.unguarded: set[str] = set()  # the subjects that belong to libraries
        self.generators: set[str] = set()
        self.stored: str | None = None  # where the call left a stand-in
        self._children: dict[Any, Leaf | None] = {}
        self._all_items: dict[str, list[Leaf]] = {}
        self._used: dict[str, int] = {}
        self._arguments: dict[int, Leaf] = {}  # the nests and objects among them
        self._nests: dict[str, dict[Any, Leaf]] = {}
        self._work: deque[Callable[[], Any]] = deque()
        self._line: Line | None = None

    def walk(
        self, f: Any, objects: Iterable[Leaf] = (), nests: Iterable[tuple[int, Leaf, dict[Any, Leaf]]] = ()
    ) -> None:
        """Guard what the call of ``f`` read.

        Args:
            objects: Its arguments that are state.
            nests: Its arguments that are taken apart: the identity of what it was given, the nest, the items.
        """
        source = self.source
        self._engine_settings()
        for leaf in objects:
            found = self._arguments[id(leaf.value)] = self._visit(leaf)
            self._use(found, Use.NONE if self._was_received(leaf.value) else Use.REFLECTED)
        for key, leaf, items in nests:
            self._nests[leaf.name], self._arguments[id(leaf.value)] = items, leaf
            self._classes(leaf)
            self._follow_all(key, leaf)
        for function in (f, *registry.registered.values(), *local.context.overrides.values()):
            if function is f or id(getattr(function, "__code__", None)) in self.reads.codes:
                self._use(self._fixed(function, getattr(function, "__name__", "the function")), Use.WHOLE)
        for module in self.reads.modules.values():
            self._fixed(module, module.__name__)
        for (_, name), (namespace, line) in self.reads.globals.items():
            self._line = line
            self._global(namespace, name)
        while self._work and len(source.lines) < MAX_CHECKS:
            self._work.popleft()()
        if self._work:
            self.reads.refuse(f"it reads more than {MAX_CHECKS:,} objects", "Keep large data in arrays.")

    def _engine_settings(self) -> None:
        context, source = local.context, self.source
        source.require(f"{source.constant(registry)}.version == {registry.version}", "a gradient rule")
        source.require(f"context.device is {source.constant(context.device)}", "the default device")
        overrides = f"context.overrides == {source.constant(dict(context.overrides))}"
        source.require(overrides if context.overrides else "not context.overrides", "a gradient override")
        same = f"{source.constant(contents.error_state)}() is {source.constant(contents.error_state())}"
        source.require(
            f"{same} or not {source.constant(contents.floating_point_errors_raise)}()", "np.errstate"
        )

    def _was_received(self, value: Any) -> bool:
        return any(id(value) in received for received in self.reads.received.values())

    def _later(self, action: Callable[..., Any], *arguments: Any, line: Line | None = None) -> None:
        line = line or self._line

        def run() -> None:
            self._line = line
            action(*arguments)

        self._work.append(run)

    def _global(self, namespace: dict[str, Any], name: str) -> None:
        source = self.source
        if name in namespace:
            expression = f"{source.constant(namespace)}[{source.constant(name)}]"
            self._read(namespace[name], expression, name, functools.partial(namespace.__setitem__, name))
        elif not hasattr(builtins, name):
            source.require(f"{source.constant(name)} not in {source.constant(namespace)}", name)
        elif contents.is_volatile(getattr(builtins, name)):
            self._refuse_volatile(name)

    def _refuse_volatile(self, subject: str) -> None:
        remedy = "Call it outside the function, and pass the result as an argument."
        self.reads.refuse(f"it calls {subject}, whose result can change unseen", remedy, self._line)

    def _read(
        self, value: Any, expression: str, subject: str, store: Callable[[Any], Any] | None = None
    ) -> Leaf:
        """Guard a place that holds ``value`` now."""
        if isinstance(value, Tensor | tuple) and (plain := self.plain(value)) is not value:
            self.stored, value = subject, plain
            if store is not None:
                store(plain)
        return self._visit(Leaf(value, self.source.let(expression, subject), subject))

    def _fixed(self, value: Any, subject: str) -> Leaf:
        """Reach a value that cannot be replaced, such as the function inside one of Tape's wrappers."""
        if is_atom(value) or id(value) in self.reached:
            return self.reached.get(id(value)) or Leaf(value, "None", subject)
        name = self.source.let(self.source.weak(value), subject, pure=True)
        return self._visit(Leaf(value, name, subject), fixed=True)

    def _visit(self, leaf: Leaf, fixed: bool = False) -> Leaf:
        value, name, subject = leaf
        source, kind = self.source, type(value)
        if self._line is not None:
            self.lines.setdefault(subject, self._line)
        if fixed or kind is types.ModuleType:
            self.unguarded.add(subject)
        if is_atom(value):
            source.require_same(name, value, subject)
            return leaf
        if id(value) in self.reached:
            source.require(f"{name} is {self.reached[id(value)].name}", subject)
            return self.reached[id(value)]
        self.reached[id(value)] = leaf
        if isinstance(value, Tensor):
            return leaf
        if contents.is_volatile(value):
            self._refuse_volatile(subject)
        if kind is types.FunctionType:
            self._later(self._function, leaf, fixed)
        elif kind in PARTS or kind in CONTAINERS or kind is np.ndarray or is_bound_builtin(value):
            if not fixed:
                source.require_type(name, kind, subject)
            self._later(self._parts, leaf)
        else:
            if not fixed:
                source.require_same(name, value, subject)
            self._later(self._classes, leaf)
        self._follow_all(id(value), leaf)
        return leaf

    def _follow_all(self, key: int, leaf: Leaf) -> None:
        for path, line in self.reads.paths.get(key, {}).items():
            self._later(self._follow, leaf, *path, line=line)

    def _function(self, leaf: Leaf, fixed: bool) -> None:
        """A function counts as the same if its code, defaults and cells are."""
        function, name, subject = leaf
        source, module = self.source, function.__globals__.get("__name__")
        cells = zip(function.__code__.co_freevars, function.__closure__ or ())
        if not is_watched(module):
            if not fixed:
                source.require_same(name, function, subject)
            mirrored = getattr(function, "mirrored", None)  # a library's own, which is taken not to change
            for variable, cell in cells:
                if not _is_filled(cell) or cell.cell_contents is mirrored:
                    continue
                if is_engine(module) or callable(cell.cell_contents):
                    self._use(self._fixed(cell.cell_contents, variable), Use.WHOLE)
            return
        source.require(f"{name}.__code__ is {source.constant(function.__code__)}", subject)
        for position, (variable, cell) in enumerate(cells):
            if variable in self.reads.cells and variable != "__class__" and _is_filled(cell):
                self._line = self.reads.cells[variable]
                store = functools.partial(setattr, cell, "cell_contents")
                self._read(
                    cell.cell_contents, f"{name}.__closure__[{position}].cell_contents", variable, store
                )
        for part in ("__defaults__", "__kwdefaults__"):
            if getattr(function, part) and id(function.__code__) in self.reads.codes:
                defaults = self._read(getattr(function, part), f"{name}.{part}", f"{subject}.{part}")
                self._items(defaults)

    def _parts(self, leaf: Leaf) -> None:
        value, name, subject = leaf
        if is_bound_builtin(value):
            self.source.require(f"{name}.__name__ == {self.source.constant(value.__name__)}", subject)
        for part in ("__self__",) if is_bound_builtin(value) else PARTS.get(type(value), ()):
            child = self._read(getattr(value, part), f"{name}.{part}", subject.rpartition(".")[0] or subject)
            is_method = part == "__self__" and is_watched(getattr(value, "__module__", None) or "builtins")
            self._use(child, Use.NONE if is_method else Use.WHOLE)

    def _classes(self, leaf: Leaf) -> None:
        """Guard the methods that ran without being named: ``__call__``, operators, those of ``super()``."""
        seen: set[str] = set()
        for owner in type(leaf.value).__mro__:
            if is_watched(owner.__module__):
                for name, member in vars(owner).items():
                    ran = id(getattr(member, "__code__", None)) in self.reads.codes
                    if ran and (name.startswith("__") or name in seen):
                        self._class_member(owner, name, f"{leaf.subject}.{name}")
            seen.update(vars(owner))

    def _class_member(self, owner: type, name: str, subject: str) -> Leaf | None:
        if (id(owner), name) not in self._children:
            member, source = vars(owner)[name], self.source
            if is_users(owner.__module__):
                expression = f"{source.weak(owner)}.__dict__[{source.constant(name)}]"
                self._children[id(owner), name] = self._read(member, expression, subject)
            else:
                self._children[id(owner), name] = None
        return self._children[id(owner), name]

    def _follow(self, leaf: Leaf, steps: Sequence[Step], use: Use, site: Any) -> None:
        for step in steps:
            if is_atom(leaf.value) or isinstance(leaf.value, Tensor):
                return
            child = self._step(leaf, step)
            if child is None:
                return
            leaf = child
        if id(leaf.value) not in self.reads.received.get(site, ()):
            self._use(leaf, use)

    def _step(self, leaf: Leaf, step: Step) -> Leaf | None:
        """The next object on a path, or ``None`` if the rest of the path is guarded some other way."""
        items = self._nests.get(leaf.name)
        if items is not None and step.key in items:
            return self._argument(items[step.key])
        key = (leaf.name, step)
        if key not in self._children:
            is_dict = type(leaf.value) in _DICTS
            if step.kind == "attribute" or (step.kind == "get" and not is_dict):
                self._children[key] = self._attribute(leaf, step.key if step.kind == "attribute" else "get")
            else:
                self._children[key] = self._item(leaf, step.key)
        return self._children[key]

    def _argument(self, leaf: Leaf) -> Leaf | None:
        """An item of an argument, unless it is an array or a number, which may change."""
        return self._arguments.get(id(leaf.value))

    def _item(self, leaf: Leaf, key: Any) -> Leaf | None:
        value, name, subject = leaf
        kind, constant = type(value), self.source.constant(key)
        if name in self._nests:
            self._use(leaf, Use.WHOLE)
        elif kind in _DICTS and key not in value:
            self.source.require(f"{constant} not in {name}", f"{subject}[{key!r}]")
        elif kind in _DICTS or (kind in _SEQUENCES and type(key) is int and -len(value) <= key < len(value)):
            return self._read(
                value[key], f"{name}[{constant}]", f"{subject}[{key!r}]", item_setter(value, key)
            )
        else:
            self._use(leaf, Use.WHOLE)
        return None

    def _attribute(self, leaf: Leaf, attribute: str) -> Leaf | None:
        value, name, _ = leaf
        source, subject = self.source, f"{leaf.subject}.{attribute}"
        expression = f"{name}.{source.attribute(attribute)}"
        if isinstance(value, types.ModuleType) and not is_users(value.__name__):
            found = getattr(value, attribute, None)
            return self._fixed(found, subject)
        if isinstance(value, np.ndarray) and attribute in _LAYOUT:
            source.require(f"{expression} == {source.constant(getattr(value, attribute))}", subject)
            return None
        found = inspect.getattr_static(value, attribute, MISS)
        on_class = found is inspect.getattr_static(type(value), attribute, MISS) or isinstance(value, type)
        if found is MISS:
            if hasattr(value, "__dict__"):
                source.require(f"{source.constant(attribute)} not in {name}.__dict__", subject)
            if hasattr(type(value), "__getattr__") or isinstance(value, types.ModuleType):
                self._use(leaf, Use.WHOLE)
        elif attribute in ("__dict__", "__class__"):
            self._use(leaf, Use.REFLECTED if attribute == "__dict__" else Use.WHOLE)
        elif inspect.isfunction(type(value).__getattribute__):  # reading would run the user's code
            self._use(leaf, Use.REFLECTED)
        elif not on_class or not hasattr(type(found), "__get__"):
            return self._read(found, expression, subject, _attribute_setter(value, attribute))
        elif isinstance(found, types.MemberDescriptorType) and not isinstance(value, type):
            if hasattr(value, attribute):
                return self._read(
                    getattr(value, attribute), expression, subject, _attribute_setter(value, attribute)
                )
        else:
            self._descriptor(leaf, attribute, found, expression)
        return None

    def _descriptor(self, leaf: Leaf, attribute: str, found: Any, expression: str) -> None:
        """A method or a property. If its code is watched, its reads of ``self`` speak for themselves."""
        value, subject = leaf.value, f"{leaf.subject}.{attribute}"
        owners = (*value.__mro__, *type(value).__mro__) if isinstance(value, type) else type(value).__mro__
        owner = next(owner for owner in owners if attribute in vars(owner))
        if isinstance(value, type) and contents.is_volatile(getattr(value, attribute, None)):
            self._refuse_volatile(subject)
        if type(found) is types.FunctionType and is_users(owner.__module__) and not isinstance(value, type):
            self._read(found, f"{expression}.__func__", subject)
        elif (member := self._class_member(owner, attribute, subject)) is not None:
            self._use(member, Use.WHOLE)
        function = getattr(found, "fget", found)
        if type(function) is not types.FunctionType or not is_watched(function.__globals__.get("__name__")):
            self._use(leaf, Use.WHOLE)

    def _use(self, leaf: Leaf, use: Use) -> None:
        """Guard all that code which is not followed could read from the value."""
        rank = self._used.get(leaf.name, 0)
        if _RANKS[use] > rank and not is_atom(leaf.value) and not isinstance(leaf.value, Tensor):
            self._used[leaf.name] = _RANKS[use]
            self._later(self._contents, leaf, use, not rank)

    @abstractmethod
    def _contents(self, leaf: Leaf, use: Use, is_first: bool) -> None:
        """Guard the whole of a value."""

    @abstractmethod
    def _items(self, leaf: Leaf) -> list[Leaf]:
        """Guard a container's keys and items, and return those that are objects."""


def is_users(module: Any) -> bool:
    """Whether the module's own names may be rebound while the program runs. Those of libraries are trusted."""
    return is_watched(module) and not str(module).startswith("tape.")


def is_bound_builtin(x: Any) -> bool:
    return type(x) is types.BuiltinMethodType and not isinstance(x.__self__, types.ModuleType | type | None)


def _is_filled(cell: types.CellType) -> bool:
    return cell != types.CellType()


def item_setter(container: Any, key: Any) -> Callable[[Any], Any] | None:
    return functools.partial(container.__setitem__, key) if hasattr(container, "__setitem__") else None


def _attribute_setter(owner: Any, name: str) -> Callable[[Any], Any]:
    return functools.partial(setattr if isinstance(owner, type) else object.__setattr__, owner, name)
