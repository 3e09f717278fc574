"""Compile IR to machine code, and keep recently used routines for other programs to share."""

import os
import threading
from collections import OrderedDict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import llvmlite.binding as llvm

from tape.backends.native.assembling import assemble, new_target
from tape.backends.native.emit.ir import Function
from tape.backends.native.steps import Routine

_MAX_CACHED = 256


class Code:
    """Loaded functions, whose memory is freed with this object.

    Light ones, whose speed hardly matters, are compiled without optimisation, in two fifths of the time.
    """

    def __init__(self, functions: Sequence[Function], light: Sequence[Function] = ()) -> None:
        # An engine that only loads is far smaller than one that has compiled.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), new_target())
        for data in assemble(functions, light):
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(data))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        """Where a function starts."""
        return int(self._engine.get_function_address(name))


class Compiled(NamedTuple):
    """A routine's address, and what keeps it valid."""

    address: int
    code: Code


_cache: OrderedDict[tuple[Routine, bool], Compiled] = OrderedDict()
lock = threading.RLock()
"""Held while compiling, and across a fork so that no child inherits LLVM in mid-use."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def routine_function(name: str) -> Function:
    """An empty function with the signature that all routines have."""
    return Function(name, "i32", ["ptr", "ptr", "i64", "i64"])


def compile_routines(routines: Iterable[Routine], light: Container[Routine] = ()) -> dict[Routine, Compiled]:
    """Compile together those of the routines that are not cached."""
    with lock:
        wanted = [(routine, routine in light) for routine in dict.fromkeys(routines)]
        missing = [key for key in wanted if key not in _cache]
        if missing:
            functions = [routine_function(f"routine{index}") for index in range(len(missing))]
            for (routine, _), f in zip(missing, functions):
                routine.emit(f)
            kinds = [[f for key, f in zip(missing, functions) if key[1] == kind] for kind in (False, True)]
            code = Code(*kinds)
            for index, key in enumerate(missing):
                _cache[key] = Compiled(code.address(f"routine{index}"), code)
        for key in wanted:
            _cache.move_to_end(key)
        result = {key[0]: _cache[key] for key in wanted}
        while len(_cache) > _MAX_CACHED:
            _cache.popitem(last=False)
        return result
