"""Reusing the memory of large temporaries in eager code.

The C library hands a step's freed arrays back to the system, and the next step then pays a page fault for
every few thousand bytes, which can cost more than its arithmetic. Inside ``Recycling``, NumPy allocates through
a handler (NEP 49) that keeps freed blocks on a bounded stack for the next array of the same size. The handler
belongs to the calling thread's context alone. It is native code because NumPy frees arrays at moments when no
Python can run.
"""

import ctypes
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np

LARGE = 64 * 1024
"""The bytes from which a block is worth keeping."""
_MAX_BLOCKS, _MAX_BYTES = 1024, 256 * 2**20

# The context pointer is NumPy's own allocator, which does all that is not served from the stack. A thread that
# finds the stack busy does not wait for it, so a fork cannot leave a deadlock behind.
_SOURCE = f"""
%block = type {{ ptr, i64 }}
@stack = internal global [{_MAX_BLOCKS + 1} x %block] zeroinitializer
@count = internal global i64 0
@bytes = internal global i64 0
@busy = internal global i32 0
declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

define internal ptr @member(ptr %numpy, i64 %place) {{
  %slot = getelementptr ptr, ptr %numpy, i64 %place
  %member = load ptr, ptr %slot
  ret ptr %member
}}

define internal i1 @acquire(i64 %size) {{
  %excess = sub i64 %size, {LARGE}
  %suits = icmp ule i64 %excess, {_MAX_BYTES // 4}
  br i1 %suits, label %try, label %refuse
try:
  %was = atomicrmw xchg ptr @busy, i32 1 acquire
  %free = icmp eq i32 %was, 0
  ret i1 %free
refuse:
  ret i1 false
}}

define internal %block @remove(i64 %place) {{
  %slot = getelementptr %block, ptr @stack, i64 %place
  %block = load %block, ptr %slot
  %size = extractvalue %block %block, 1
  %bytes = load i64, ptr @bytes
  %fewer = sub i64 %bytes, %size
  store i64 %fewer, ptr @bytes
  %count = load i64, ptr @count
  %left = sub i64 %count, 1
  store i64 %left, ptr @count
  %next = getelementptr %block, ptr %slot, i64 1
  %above = sub i64 %left, %place
  %length = mul i64 %above, 16
  call void @llvm.memmove.p0.p0.i64(ptr %slot, ptr %next, i64 %length, i1 false)
  ret %block %block
}}

; The most recently freed block of this size, which is the likeliest to be in the cache; or null.
define internal ptr @take(i64 %size) {{
  %held = call i1 @acquire(i64 %size)
  br i1 %held, label %start, label %refuse
start:
  %count = load i64, ptr @count
  br label %search
search:
  %end = phi i64 [%count, %start], [%place, %compare]
  %none = icmp eq i64 %end, 0
  br i1 %none, label %release, label %compare
compare:
  %place = sub i64 %end, 1
  %slot = getelementptr %block, ptr @stack, i64 %place, i32 1
  %found = load i64, ptr %slot
  %same = icmp eq i64 %found, %size
  br i1 %same, label %hit, label %search
hit:
  %block = call %block @remove(i64 %place)
  %memory = extractvalue %block %block, 0
  br label %release
release:
  %result = phi ptr [null, %search], [%memory, %hit]
  store atomic i32 0, ptr @busy release, align 4
  ret ptr %result
refuse:
  ret ptr null
}}

define ptr @recycling_malloc(ptr %numpy, i64 %size) {{
  %kept = call ptr @take(i64 %size)
  %miss = icmp eq ptr %kept, null
  br i1 %miss, label %fresh, label %reuse
reuse:
  ret ptr %kept
fresh:
  %context = call ptr @member(ptr %numpy, i64 0)
  %malloc = call ptr @member(ptr %numpy, i64 1)
  %memory = call ptr %malloc(ptr %context, i64 %size)
  ret ptr %memory
}}

define ptr @recycling_calloc(ptr %numpy, i64 %items, i64 %itemsize) {{
  %size = mul i64 %items, %itemsize
  %kept = call ptr @take(i64 %size)
  %miss = icmp eq ptr %kept, null
  br i1 %miss, label %fresh, label %reuse
reuse:
  call void @llvm.memset.p0.i64(ptr %kept, i8 0, i64 %size, i1 false)
  ret ptr %kept
fresh:
  %context = call ptr @member(ptr %numpy, i64 0)
  %calloc = call ptr @member(ptr %numpy, i64 2)
  %memory = call ptr %calloc(ptr %context, i64 %items, i64 %itemsize)
  ret ptr %memory
}}

define ptr @recycling_realloc(ptr %numpy, ptr %old, i64 %size) {{
  %context = call ptr @member(ptr %numpy, i64 0)
  %realloc = call ptr @member(ptr %numpy, i64 3)
  %memory = call ptr %realloc(ptr %context, ptr %old, i64 %size)
  ret ptr %memory
}}

; Push the block, then free the oldest ones until the stack is within its bounds.
define void @recycling_free(ptr %numpy, ptr %memory, i64 %size) {{
  %context = call ptr @member(ptr %numpy, i64 0)
  %free = call ptr @member(ptr %numpy, i64 4)
  %held = call i1 @acquire(i64 %size)
  br i1 %held, label %push, label %refuse
push:
  %top = load i64, ptr @count
  %slot = getelementptr %block, ptr @stack, i64 %top
  %half = insertvalue %block undef, ptr %memory, 0
  %whole = insertvalue %block %half, i64 %size, 1
  store %block %whole, ptr %slot
  %higher = add i64 %top, 1
  store i64 %higher, ptr @count
  %before = load i64, ptr @bytes
  %after = add i64 %before, %size
  store i64 %after, ptr @bytes
  br label %check
check:
  %count = load i64, ptr @count
  %bytes = load i64, ptr @bytes
  %many = icmp ugt i64 %count, {_MAX_BLOCKS}
  %much = icmp ugt i64 %bytes, {_MAX_BYTES}
  %over = or i1 %many, %much
  br i1 %over, label %evict, label %release
evict:
  %block = call %block @remove(i64 0)
  %oldest = extractvalue %block %block, 0
  %length = extractvalue %block %block, 1
  call void %free(ptr %context, ptr %oldest, i64 %length)
  br label %check
release:
  store atomic i32 0, ptr @busy release, align 4
  ret void
refuse:
  call void %free(ptr %context, ptr %memory, i64 %size)
  ret void
}}
"""

_SET_HANDLER, _DEFAULT_HANDLER = 304, 306  # places in NumPy's C API, which its binary interface fixes


class _Handler(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 127), ("version", ctypes.c_uint8), ("allocator", ctypes.c_void_p * 5))


def _python(name: str, *signature: Any) -> Any:
    return ctypes.PYFUNCTYPE(*signature)((name, ctypes.pythonapi))


@cache
def _install() -> tuple[Any, Any]:
    """NumPy's function that swaps the current handler, and the recycling handler."""
    import llvmlite.binding as llvm

    from tape.backends.native import jit

    address, text, anything = ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object
    contents = _python("PyCapsule_GetPointer", address, anything, text)
    api = ctypes.cast(contents(np._core._multiarray_umath._ARRAY_API, None), ctypes.POINTER(address))  # type: ignore[attr-defined]
    default = contents(anything.from_address(api[_DEFAULT_HANDLER]).value, b"mem_handler")
    with jit.lock:
        machine = llvm.Target.from_default_triple().create_target_machine(opt=0, jit=True)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_SOURCE), machine)
        engine.finalize_object()
    functions = [engine.get_function_address(f"recycling_{name}") for name in ("malloc", "calloc", "realloc", "free")]
    handler = _Handler(b"tape_recycling", 1, (default + _Handler.allocator.offset, *functions))
    name = ctypes.create_string_buffer(b"mem_handler")
    capsule = _python("PyCapsule_New", anything, address, address, address)(ctypes.addressof(handler), name, None)
    _python("Py_IncRef", None, anything)((engine, handler, name, capsule))  # arrays are freed until the very end
    return ctypes.PYFUNCTYPE(anything, anything)(api[_SET_HANDLER]), capsule


class Recycling:
    """A context in which new arrays reuse the memory of freed ones. The first use loads LLVM."""

    __slots__ = ("_previous",)

    def __enter__(self) -> None:
        swap, handler = _install()
        self._previous = swap(handler)

    def __exit__(self, *_: object) -> None:
        _install()[0](self._previous)


def recycling_for(nbytes: int) -> AbstractContextManager[None]:
    """The context for work on arrays of about this size."""
    return Recycling() if nbytes >= LARGE else _PLAIN


_PLAIN = nullcontext()
