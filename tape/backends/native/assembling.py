"""From IR to object files, on several cores."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from tape.backends.cores import share, thread_count
from tape.backends.native.emit.ir import Function
from tape.backends.native.machine import MACHINE

_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512"'
_LIGHT_COST = 0.4  # Of the time that optimising takes.
_LINES_PER_THREAD, _MAX_THREADS = 200, 4

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

# llvmlite takes one lock around every call. LLVM needs none between threads that each have their own context
# and target machine, so the one slow function is called directly.
_emit = ctypes.CFUNCTYPE(
    ffi.LLVMMemoryBufferRef,
    ffi.LLVMTargetMachineRef,
    ffi.LLVMModuleRef,
    ctypes.c_int,
    ctypes.POINTER(ctypes.c_char_p),
)(("LLVMPY_TargetMachineEmitToMemory", ffi.lib))


def new_target(is_light: bool = False) -> Any:
    """A target machine for this processor. Once it has compiled, it holds half a megabyte."""
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(MACHINE.name, MACHINE.features, opt=0 if is_light else 1, jit=True)


def _object_file(functions: Sequence[Function], target: Any) -> bytes:
    declarations = sorted({line for f in functions for line in f.declarations})
    text = "\n".join(declarations + [f.text(_ATTRIBUTES) for f in functions])
    # A context of its own, also because LLVM frees constants only with their context.
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
        ffi.OutputString() as error,
    ):
        module.triple, module.data_layout = target.triple, str(target.target_data)
        if any(f.promotes_stack for f in functions):
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(0)))
        if not (buffer := _emit(target, module, 1, error)):
            raise RuntimeError(str(error))
    data = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return data


_own_target = cache(new_target)


def assemble(functions: Sequence[Function], light: Sequence[Function]) -> list[bytes]:
    """Object files that hold the functions. The ``light`` ones are not optimised."""
    lightness = _LIGHT_COST * sum(f.size for f in light)
    count = int(lightness + sum(f.size for f in functions)) // _LINES_PER_THREAD
    count = max(1, min(count, len(functions) + bool(light), thread_count(), _MAX_THREADS))
    batches: list[list[Function]] = [[] for _ in range(count)]
    loads, files = [0.0] * (count - 1) + [lightness], list[bytes]()
    for f in sorted(functions, key=lambda f: -f.size):
        index = loads.index(min(loads))
        batches[index].append(f)
        loads[index] += f.size

    def work(part: slice) -> None:
        if batch := batches[part.start]:
            files.append(_object_file(batch, new_target() if part.start else _own_target()))
        if light and part.stop == count:
            files.append(_object_file(light, new_target(is_light=True)))

    share(work, count, count)
    return files
