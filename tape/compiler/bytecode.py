"""What each line of a function reads, worked out from its bytecode.

A read is a path: a variable, then attributes and subscripts, as in ``self.config["rate"]``. Whatever
this module does not recognise counts as using the whole of the value, which is always safe.
"""

import dis
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from types import CodeType
from typing import Any, NamedTuple


class Use(Enum):
    """What happens to the value at the end of a path."""

    NONE = "none"  # it is only bound to a local, overwritten, or compared with None
    WHOLE = "whole"  # its items may be read, and any attribute that the running code names
    REFLECTED = "reflected"  # and any other attribute too


class Step(NamedTuple):
    kind: str  # "attribute", "item", or "local" and "global" for an item whose key is in that variable
    key: Any


class Path(NamedTuple):
    scope: str  # "local", "global" or "module"
    name: str
    steps: tuple[Step, ...]
    use: Use
    call: int  # if the value is just an argument, the offset of that call; otherwise -1


@dataclass
class LineReads:
    paths: list[Path] = field(default_factory=list)
    loose_names: set[str] = field(default_factory=set)
    """Attributes that the line reads from something other than a variable."""
    asks_type: bool = False
    """Whether the line could tell a stand-in from the real thing."""
    output: set[int] = field(default_factory=set)
    """The offsets of its instructions that are part of a statement which prints or logs."""


class _Word(NamedTuple):
    """An instruction, under a name that its variants share."""

    name: str
    argument: Any
    offset: int
    line: int
    effect: int
    is_target: bool


_ALIASES = {
    "LOAD_FAST": "local", "LOAD_FAST_CHECK": "local", "LOAD_FAST_BORROW": "local", "LOAD_DEREF": "local",
    "LOAD_GLOBAL": "global", "LOAD_NAME": "global", "LOAD_CONST": "constant",
    "LOAD_SMALL_INT": "constant", "LOAD_ATTR": "attribute", "LOAD_COMMON_CONSTANT": "constant",
    "LOAD_SUPER_ATTR": "loose", "IMPORT_FROM": "loose", "STORE_ATTR": "set attribute",
    "DELETE_ATTR": "set attribute", "STORE_SUBSCR": "set item", "DELETE_SUBSCR": "set item",
    "STORE_GLOBAL": "set global", "DELETE_GLOBAL": "set global", "STORE_DEREF": "set cell",
    "STORE_FAST": "bind", "CALL": "call", "CALL_KW": "call", "IMPORT_NAME": "module",
}  # fmt: skip
_FILLERS = {"EXTENDED_ARG", "NOP", "RESUME", "NOT_TAKEN"}
_SCOPES = {"local": "local", "global": "global", "set cell": "local", "set global": "global"}
_REFLECTION = {
    "getattr", "hasattr", "setattr", "delattr", "vars", "dir", "attrgetter", "methodcaller", "copy",
    "deepcopy", "dumps", "format", "format_map",
}  # fmt: skip

_OUTPUT = {
    "print", "pprint", "write", "log", "debug", "info", "warn", "warning", "error", "critical", "exception",
    "set_description", "set_postfix", "set_postfix_str",
}  # fmt: skip

_tables: weakref.WeakKeyDictionary[CodeType, dict[int, LineReads]] = weakref.WeakKeyDictionary()


def reads_by_line(code: CodeType) -> dict[int, LineReads]:
    """The reads of each line of ``code``."""
    if code not in _tables:
        _tables[code] = _analyse(list(_words(code)))
    return _tables[code]


def _words(code: CodeType) -> Iterator[_Word]:
    line, carried, is_target = code.co_firstlineno, 0, False
    for instruction in dis.get_instructions(code):
        name, value, offset = instruction.opname, instruction.argval, instruction.offset
        line = (instruction.positions and instruction.positions.lineno) or line
        carried += dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
        is_target = is_target or instruction.is_jump_target
        if name in _FILLERS:
            continue
        if "_FAST_" in name and isinstance(value, tuple):  # two instructions in one
            verbs = [word for word in name.split("_") if word in ("LOAD", "STORE")]
            for verb, variable in zip(verbs, value):
                yield _Word(
                    _ALIASES[f"{verb}_FAST"], variable, offset, line, 1 if verb == "LOAD" else -1, is_target
                )
        else:
            name = "item" if (name, instruction.argrepr) == ("BINARY_OP", "[]") else _ALIASES.get(name, name)
            yield _Word(name, value, offset, line, carried, is_target)
        carried, is_target = 0, False


def _analyse(words: Sequence[_Word]) -> dict[int, LineReads]:
    table: dict[int, LineReads] = defaultdict(LineReads)
    names: dict[int, set[Any]] = defaultdict(set)
    bound = {(word.line, word.argument) for word in words if word.name in ("bind", "set cell")}
    first_steps = set()
    for position, word in enumerate(words):
        reads = table[word.line]
        names[word.line].add(word.argument if word.name in ("global", "attribute") else word.name)
        if word.name in ("attribute", "set attribute", "loose") and position not in first_steps:
            reads.loose_names.add(word.argument)
        elif word.name == "module":
            reads.paths.append(Path("module", word.argument, (), Use.WHOLE, -1))
        elif word.name in _SCOPES:
            reads.paths.append(_path(words, position))
            # The tracer knows whose attribute this is, unless a jump or the line itself supplies the owner.
            if not words[position + 1].is_target and (word.line, word.argument) not in bound:
                first_steps.add(position + 1)
    _mark_output(words, table)
    matches = any(word.name == "MATCH_CLASS" for word in words)
    for line, reads in table.items():
        reads.asks_type = (
            bool({"type", "memoryview"} & names[line]) or {"isinstance", "Tensor"} <= names[line]
        )
        if matches or names[line] & _REFLECTION:
            reads.paths = [p._replace(use=Use.REFLECTED) if p.use is Use.WHOLE else p for p in reads.paths]
            reads.loose_names |= {
                w.argument
                for w in words
                if (w.line, w.name) == (line, "constant") and type(w.argument) is str
            }
    return dict(table)


def _mark_output(words: Sequence[_Word], table: dict[int, LineReads]) -> None:
    start = None
    for position, word in enumerate(words):
        if start is None and word.name in ("global", "attribute") and word.argument in _OUTPUT:
            start = position
        elif word.name.startswith(("POP_TOP", "RETURN", "bind", "set")):
            if (
                start is not None
                and word.name == "POP_TOP"
                and words[position - 1].name.lower().startswith("call")
            ):
                for inner in words[start:position]:
                    table[inner.line].output.add(inner.offset)
            start = None


def _path(words: Sequence[_Word], start: int) -> Path:
    root = words[start]
    steps: list[Step] = []

    def path(use: Use, call: int = -1) -> Path:
        return Path(_SCOPES[root.name], root.argument, tuple(steps), use, call)

    if root.name.startswith("set"):
        return path(Use.NONE)
    position = start + 1
    while (found := _step(words[position : position + 3])) is not None:
        steps.append(found[0])
        position += found[1]
        if words[position - 1].name.startswith("set"):
            return path(Use.NONE)
    after = words[position : position + 2]
    if after[0].name == "bind" and after[-1].line != after[0].line:
        return path(Use.NONE)
    if after[0].name.startswith("POP_JUMP") and after[0].name.endswith("NONE"):
        return path(Use.NONE)
    return path(Use.WHOLE, _consuming_call(words, position))


def _step(words: Sequence[_Word]) -> tuple[Step, int] | None:
    """The attribute or subscript that ``words`` begin with, and how many of them it takes."""
    first = words[0]
    if first.name == "attribute" and first.argument == "get" and len(words) == 3:
        is_key = words[1].name == "constant" and words[2].name in ("call", "constant")
        return Step("get", words[1].argument) if is_key else Step("attribute", "get"), 1
    if first.name in ("attribute", "set attribute"):
        return Step("attribute", first.argument), 1
    if len(words) > 1 and words[1].name in ("item", "set item") and not words[1].is_target:
        if first.name == "constant":
            return Step("item", first.argument), 2
        if first.name in ("local", "global"):
            return Step(first.name, first.argument), 2
    return None


def _consuming_call(words: Sequence[_Word], position: int) -> int:
    """The offset of the call that takes the value on top of the stack as an argument, or -1."""
    above = 0
    for word in words[position : position + 64]:
        if word.is_target or "JUMP" in word.name or word.name in ("SWAP", "COPY"):
            return -1
        above += word.effect
        pushes = word.name in ("local", "global", "constant", "PUSH_NULL")
        if above <= 0 and not pushes:  # the result has taken the value's place
            return word.offset if word.name == "call" and above < 0 else -1
    return -1
