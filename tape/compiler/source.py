"""Generated Python. Names and values of the user's never enter its text: they go through its namespace."""

import builtins
import math
import re
import sys
import types
import weakref
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

MISS: Any = object()
"""What generated code returns when one of its checks fails."""

_IMMUTABLE = (int, float, complex, str, bytes, range, np.number, np.bool_, np.dtype)


def is_atom(x: Any) -> bool:
    """Whether ``x`` is immutable and holds nothing else, so that an equal value is as good."""
    kind = type(x)
    return x is None or x is ... or (issubclass(kind, _IMMUTABLE) and not issubclass(kind, Enum))


def same_atom(x: Any, y: Any) -> bool:
    """Equality that tells 1 from 1.0 and 0.0 from -0.0, and finds NaN equal to itself."""
    return type(x) is type(y) and (x == y or x != x) and (type(x) is int or repr(x) == repr(y))


class Leaf(NamedTuple):
    """A value, the local that holds it in generated code, and its name in the user's terms."""

    value: Any
    name: str
    subject: str


class Line(NamedTuple):
    """A statement, or a condition that must hold. ``subject`` says what it is about, in the user's terms."""

    text: str
    subject: str
    is_check: bool
    optional: str = ""  # the local that it sets, if it can be left out when no line reads that


class Source:
    """The body of a function of ``(args, kwargs, context)``, which starts with checks."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.namespace: dict[str, Any] = {"MISS": MISS, "same_atom": same_atom}
        self.watched: list[weakref.ref[Any]] = []
        self._names: dict[int, str] = {}
        self._attributes: dict[str, str] = {}

    def copy(self) -> Source:
        other = Source()
        other.lines, other.watched = self.lines[:], self.watched[:]
        other.namespace, other._names = dict(self.namespace), dict(self._names)
        other._attributes = dict(self._attributes)
        return other

    def without(self, positions: range) -> Source:
        """A copy that leaves some lines out."""
        other = self.copy()
        del other.lines[positions.start : positions.stop]
        return other

    def constant(self, value: Any) -> str:
        """A name for ``value``."""
        if is_atom(value) or id(value) not in self._names:
            name = self._names[id(value)] = f"k{len(self.namespace)}"
            self.namespace[name] = value
        return self._names[id(value)]

    def weak(self, value: Any) -> str:
        """An expression for ``value`` that does not keep it alive, if its type allows that."""
        if not type(value).__weakrefoffset__:
            return self.constant(value)
        self.watched.append(weakref.ref(value))
        return f"{self.constant(self.watched[-1])}()"

    def attribute(self, name: str) -> str:
        """A placeholder for an attribute's name, which is swapped for it in the compiled code."""
        return self._attributes.setdefault(name, f"a{len(self._attributes)}")

    def add(self, statement: str, subject: str = "") -> None:
        self.lines.append(Line(statement, subject, False))

    def let(self, expression: str, subject: str = "", pure: bool = False) -> str:
        """A local that holds ``expression``. If that is ``pure``, it is computed only if it is used."""
        if expression.isidentifier():
            return expression
        name = f"t{len(self.lines)}"
        self.lines.append(Line(f"{name} = {expression}", subject, False, name if pure else ""))
        return name

    def unpack(self, expression: str, count: int, subject: str = "") -> list[str]:
        """New locals for the items of ``expression``. Any other number of items is a miss."""
        names = [f"t{len(self.lines)}_{position}" for position in range(count)]
        self.add(f"[{', '.join(names)}] = {expression}", subject)
        return names

    def require(self, condition: str, subject: str) -> None:
        self.lines.append(Line(condition, subject, True))

    def require_type(self, name: str, kind: type, subject: str) -> None:
        self.require(f"type({name}) is {self.constant(kind)}", subject)

    def require_same(self, name: str, value: Any, subject: str) -> None:
        """Check that the local ``name`` is ``value``, or for an atom, that it is as good."""
        if value is None or isinstance(value, bool):
            self.require(f"{name} is {value}", subject)
        elif isinstance(value, types.ModuleType):
            self.require(f"{name} is {self.constant(value)}", subject)
        elif not is_atom(value):
            alive = f" and {name} is not None" if type(value).__weakrefoffset__ else ""
            self.require(f"{name} is {self.weak(value)}{alive}", subject)
        elif type(value) in (int, str) or (type(value) is float and value and not math.isnan(value)):
            known, kind = self.constant(value), type(value).__name__
            self.require(f"{name} is {known} or type({name}) is {kind} and {name} == {known}", subject)
        else:
            known = self.constant(value)
            self.require(f"{name} is {known} or same_atom({name}, {known})", subject)

    @property
    def text(self) -> tuple[str, ...]:
        return (*(line.text for line in self.lines), *self._attributes)

    @property
    def atoms(self) -> list[str]:
        """The numbers and strings that the lines refer to."""
        return [repr(value) for value in self.namespace.values() if is_atom(value)]

    def build(self, tail: list[str]) -> Callable[..., Any]:
        """A function that returns ``MISS`` if a line fails or raises, and otherwise runs ``tail``."""
        return self._define(lambda _: "MISS", "MISS", tail)

    def build_probe(self, result: str) -> Callable[..., Any]:
        """A function that returns the subject of the first line that fails or raises, or else ``result``."""
        subjects = self.constant([line.subject for line in self.lines])
        raised = f"{subjects}[error.__traceback__.tb_lineno - 3]"
        return self._define(lambda position: f"{subjects}[{position}]", raised, [f"return {result}"])

    def _define(self, failed: Callable[[int], str], raised: str, tail: list[str]) -> Callable[..., Any]:
        used = set(re.findall(r"\bt\d+", " ".join([*tail, *(x.text for x in self.lines if not x.optional)])))
        body = []
        for position, line in enumerate(self.lines):
            if line.is_check:
                body.append(f"  if not ({line.text}): return {failed(position)}")
            else:
                body.append(f"  {line.text}" if not line.optional or line.optional in used else "")
        ending = [f" except Exception as error: return {raised}", *(f" {line}" for line in tail)]
        text = "\n".join(["def call(args, kwargs, context):", " try:", *body, *ending])
        module = compile(text, "<tape.function>", "exec")
        code = next(constant for constant in module.co_consts if isinstance(constant, types.CodeType))
        names = {placeholder: sys.intern(name) for name, placeholder in self._attributes.items()}
        code = code.replace(co_names=tuple(names.get(name, name) for name in code.co_names))
        return types.FunctionType(code, {**self.namespace, "__builtins__": builtins, "__name__": __name__})
