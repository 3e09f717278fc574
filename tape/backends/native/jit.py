"""Compile IR to machine code, and keep recently used routines for other programs to share."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from tape.backends.native.emit.ir import Function
from tape.backends.native.machine import MACHINE
from tape.backends.native.steps import Routine

_MAX_CACHED = 256
_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512"'

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def _new_target(is_light: bool = False) -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(MACHINE.name, MACHINE.features, opt=0 if is_light else 1, jit=True)


_shared_target = cache(_new_target)


def _assemble(functions: Sequence[Function], is_light: bool) -> bytes:
    """An object file that holds the functions."""
    declarations = sorted({line for f in functions for line in f.declarations})
    text = "\n".join(declarations + [f.text(_ATTRIBUTES) for f in functions])
    target = _new_target(is_light) if is_light else _shared_target()  # each holds half a megabyte
    # A context of its own, because LLVM frees constants only with their context.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(target.target_data)
        if any(f.promotes_stack for f in functions):
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(0)))
        return bytes(target.emit_object(module))


class Code:
    """Loaded functions, whose memory is freed with this object.

    Light ones, whose speed hardly matters, are compiled without optimisation, in two fifths of the time.
    """

    def __init__(self, functions: Sequence[Function], is_light: bool = False) -> None:
        # An engine that only loads is far smaller than one that has compiled.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_target())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(_assemble(functions, is_light)))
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


def compile_routines(routines: Iterable[Routine], is_light: bool = False) -> dict[Routine, Compiled]:
    """Compile, in one module, those of the routines that are not cached."""
    with lock:
        wanted = [(routine, is_light) for routine in dict.fromkeys(routines)]
        missing = [key for key in wanted if key not in _cache]
        if missing:
            functions = [routine_function(f"routine{index}") for index in range(len(missing))]
            for (routine, _), f in zip(missing, functions):
                routine.emit(f)
            code = Code(functions, is_light)
            for index, key in enumerate(missing):
                _cache[key] = Compiled(code.address(f"routine{index}"), code)
        for key in wanted:
            _cache.move_to_end(key)
        result = {key[0]: _cache[key] for key in wanted}
        while len(_cache) > _MAX_CACHED:
            _cache.popitem(last=False)
        return result
