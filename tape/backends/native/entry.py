"""The built-in function through which Python calls every program.

It is generated once. Its ``self`` is a tuple whose first item is a table of words that describes the
program: a ``Header``, then a ``Port`` for each input and each output. A port's helper converts
an input or makes a large output; an output with a source is that input itself.
"""

import ctypes
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from tape.backends.native.arena import ALIGNMENT
from tape.backends.native.emit.control import run_table
from tape.backends.native.emit.ir import Function, Register
from tape.backends.native.jit import Code
from tape.backends.native.numpy_loops import array_function
from tape.backends.native.steps import ABSOLUTE_SLOT, ARENA_SLOT, FIRST_SLOT

Header = IntEnum("Header", "INPUTS OUTPUTS TABLE RELEASES_GIL ARENA NEW_ARENA", start=0)
Port = IntEnum("Port", "DTYPE RANK SHAPE SCALAR_TYPE PYTHON_TYPE HELPER SOURCE", start=0)

# Offsets within objects, which Python's and NumPy's binary interfaces fix.
_BODY = object.__basicsize__
_TYPE, _ITEMS = _BODY - 8, tuple.__basicsize__
_DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = (_BODY + 8 * index for index in (0, 1, 2, 5, 6))
_CONTIGUOUS_AND_ALIGNED = 0x101
_NEW_FROM_DESCR = 94
_FASTCALL = 0x80


def _object(f: Function, item: object) -> Register:
    return f.constant(id(item), "ptr")


def _data(array: Register) -> Register:
    return array.at(_DATA).load("ptr")


def _is_ready(f: Function, item: Register, port: Register) -> Register:
    """Whether an input is an ndarray that the program can read as it is."""
    ready = [f.constant(0, "i1")]
    with f.when(item.at(_TYPE).load().equals(id(np.ndarray)), ready):
        rank, flags = item.at(_RANK).load("i32").convert("sext", "i64"), item.at(_FLAGS).load("i32")
        ready[0] = rank.equals(port.word(Port.RANK)) & item.at(_DTYPE).load().equals(port.word(Port.DTYPE))
        ready[0] &= (flags & _CONTIGUOUS_AND_ALIGNED).equals(_CONTIGUOUS_AND_ALIGNED)
        with f.each(ready[0].select(rank, 0), ready) as axis:
            ready[0] &= item.at(_SHAPE).load("ptr").word(axis).equals(port.word(Port.SHAPE, "ptr").word(axis))
    return ready[0]


class _Entry:
    """Writes the function. ``owned`` lists the references to drop on the way out."""

    def __init__(self) -> None:
        f = self.f = Function("run", "ptr", ["ptr", "ptr", "i64"])
        self.header = _data(f.parameters[0].at(_ITEMS).load("ptr"))
        self.inputs, self.outputs = self.header.word(Header.INPUTS), self.header.word(Header.OUTPUTS)
        slots = self.inputs + self.outputs + FIRST_SLOT
        self.bases, self.owned, self.items = (f.assign("ptr", 0, f"alloca ptr, {slots}") for _ in range(3))
        self.state = [f.parameters[2].equals(self.inputs), f.constant(0)]  # All is well; references owned.

    def _port(self, index: Register) -> Register:
        return self.header.at(index * len(Port) + len(Header), "i64")

    def _own(self, item: Register) -> None:
        self.owned.at(self.state[1], "ptr").store(item)
        self.state[:] = item.differs(0), self.state[1] + 1

    def _read_input(self, index: Register) -> None:
        f, state, port = self.f, self.state, self._port(index)
        item, place = f.parameters[1].word(index, "ptr"), self.bases.at(index + FIRST_SLOT, "ptr")
        kind = item.at(_TYPE).load()
        is_scalar = kind.equals(port.word(Port.SCALAR_TYPE)) | kind.equals(port.word(Port.PYTHON_TYPE))
        self.items.at(index, "ptr").store(item)
        place.store(item.at(_BODY))  # Where a scalar keeps its value.
        with f.when(~is_scalar, state):
            is_ready = _is_ready(f, item, port)
            with f.when(is_ready):
                place.store(_data(item))
            with f.when(~is_ready, state):
                converted = f.python("PyObject_CallOneArg", "ptr", port.word(Port.HELPER, "ptr"), item)
                self._own(converted)
                self.items.at(index, "ptr").store(converted)
                with f.when(state[0]):
                    place.store(_data(converted))

    def _make_output(self, index: Register, results: Register) -> None:
        f, port = self.f, self._port(index + self.inputs)
        helper, null = port.word(Port.HELPER, "ptr"), f.constant(0, "ptr")
        made, source = [null], port.word(Port.SOURCE)
        with f.when(source > -1, made):
            made[0] = self.items.word(source, "ptr")
            f.python("Py_IncRef", "void", made[0])
        with f.when(helper.differs(0) & (source < 0), made):
            made[0] = f.python("PyObject_CallNoArgs", "ptr", helper)
        with f.when(helper.equals(0) & (source < 0), made):
            dtype, rank = port.word(Port.DTYPE, "ptr"), port.word(Port.RANK).convert("trunc", "i32")
            f.python("Py_IncRef", "void", dtype)
            args = [
                _object(f, np.ndarray),
                dtype,
                rank,
                port.word(Port.SHAPE, "ptr"),
                null,
                null,
                rank.like(0),
                null,
            ]
            made[0] = f.call(array_function(_NEW_FROM_DESCR), "ptr", args)
        self.state[0] = made[0].differs(0)
        with f.when(self.state[0]):
            f.python("PyTuple_SetItem", "i32", results, index, made[0])
            self.bases.at(index + self.inputs + FIRST_SLOT, "ptr").store(_data(made[0]))

    def _claim_arena(self) -> None:
        """The program's own arena, unless another run holds a reference to it."""
        f, arena = self.f, [self.header.word(Header.ARENA, "ptr")]
        is_taken = arena[0].load("i32").differs(1)
        with f.when(~is_taken):
            f.python("Py_IncRef", "void", arena[0])
        with f.when(is_taken, arena):
            arena[0] = f.python("PyObject_CallNoArgs", "ptr", self.header.word(Header.NEW_ARENA, "ptr"))
        self._own(arena[0])
        with f.when(self.state[0]):
            self.bases.at(8 * ARENA_SLOT).store((arena[0].at(_DATA).load() + (ALIGNMENT - 1)) & -ALIGNMENT)

    def _run(self) -> None:
        f, thread = self.f, [self.f.constant(0, "ptr")]
        self.bases.at(8 * ABSOLUTE_SLOT).store(thread[0])
        with f.when(self.header.word(Header.RELEASES_GIL).differs(0), thread):
            thread[0] = f.python("PyEval_SaveThread", "ptr")
        failed = run_table(f, self.header.word(Header.TABLE, "ptr"), self.bases)
        with f.when(thread[0].differs(0)):
            f.python("PyEval_RestoreThread", "void", thread[0])
        self.state[0] = ~failed & f.python("PyErr_Occurred", "ptr").equals(0)

    def write(self) -> Function:
        f, state = self.f, self.state
        results = f.python("PyTuple_New", "ptr", self.outputs)
        f.leave_if(results.equals(0), results)
        with f.each(self.inputs, state) as index, f.when(state[0], state):
            self._read_input(index)
        with f.each(self.outputs, state) as index, f.when(state[0], state):
            self._make_output(index, results)
        for stage in (self._claim_arena, self._run):
            with f.when(state[0], state):
                stage()
        with f.each(state[1]) as index:
            f.python("Py_DecRef", "void", self.owned.word(index, "ptr"))
        f.leave_if(state[0], results)
        f.python("Py_DecRef", "void", results)
        with f.when(f.python("PyErr_Occurred", "ptr").differs(0)):
            is_ordinary = f.python("PyErr_ExceptionMatches", "i32", _object(f, Exception))
            f.leave_if(is_ordinary.equals(0), f.constant(0, "ptr"))
            f.python("PyErr_Clear", "void")
        f.python("Py_IncRef", "void", _object(f, None))
        f.leave(_object(f, None))
        return f


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _definition() -> _MethodDef:
    code = Code([_Entry().write()])
    definition = _MethodDef(b"run", code.address("run"), _FASTCALL, None)
    # Built-ins point to both until the very end of the interpreter's shutdown.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((code, definition)))
    return definition


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def make_builtin(words: list[int], keep: list[Any]) -> Callable[..., Any]:
    """The function that runs the program which ``words`` describes. It keeps ``keep`` alive."""
    builtin: Callable[..., Any] = _new_builtin(
        ctypes.byref(_definition()), (np.array(words, np.int64), keep), None
    )
    return builtin
