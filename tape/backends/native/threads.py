"""The pool of threads that share a routine's tasks.

The caller offers the job to each worker and starts on it at once. Every thread takes the tasks of its own
range first, which keeps its part of an array in its own cache from step to step, and then helps with the
others. The caller waits only for workers that accepted, so a sleeping or missing worker costs nothing.
"""

import _thread
import ctypes
import os
from functools import cache

import numpy as np

from tape.backends.cores import thread_count
from tape.backends.native.emit.ir import Function, Register
from tape.backends.native.jit import Code, routine_function
from tape.backends.native.machine import MACHINE

_LINE = 16  # Words that different threads write lie this far apart.
_BUSY, _ROW, _BASES = 0, _LINE, _LINE + 1  # The first words of the shared state.
_STATE, _LOCK, _NEXT = 0, 1, _LINE  # The words of each thread's record.
_RECORD = 2 * _LINE
_IDLE, _OFFERED, _WORKING, _ASLEEP = range(4)
_SPINS_BEFORE_YIELD, _SPINS_BEFORE_SLEEP = 256, 10_000


def _exchange(place: Register, operation: str, value: int) -> Register:
    return place.f.assign("i64", 0, f"atomicrmw {operation} {place}, i64 {value} acq_rel")


def _replace(place: Register, old: int, new: int) -> Register:
    """Change a word if it holds ``old``, and say whether it did."""
    pair = place.f.assign("{i64, i1}", 0, f"cmpxchg {place}, i64 {old}, i64 {new} acq_rel acquire")
    return place.f.assign("i1", 0, f"extractvalue {pair}, 1")


def _observe(place: Register) -> Register:
    return place.f.assign("i64", 0, f"load atomic i64, {place} acquire, align 8")


def _publish(place: Register, value: int) -> None:
    place.f.write(f"store atomic i64 {value}, {place} release, align 8")


def _pause(spins: list[Register]) -> None:
    """Count one turn of a waiting loop. Now and then, offer the core to others, such as BLAS's threads."""
    f = spins[0].f
    spins[0] += 1
    if MACHINE.is_x86:
        f.call("llvm.x86.sse2.pause", "void", [])
    if hasattr(os, "sched_yield"):
        with f.when((spins[0] % _SPINS_BEFORE_YIELD).equals(0)):
            f.python("sched_yield", "i32")


class _Pool:
    def __init__(self) -> None:
        self.count = thread_count()
        self.words = np.zeros(_RECORD * (self.count + 1), np.int64)
        self.code = Code([], light=[self._dispatcher(), self._worker()])
        # Workers run this code until the process ends, so the interpreter's shutdown must not free it.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self._start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        new_lock = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThread_allocate_lock", ctypes.pythonapi))
        work = ctypes.CFUNCTYPE(None, ctypes.c_int64)(self.code.address("worker"))
        self.words[:] = 0
        for thread in range(1, self.count):
            self.words[_RECORD * (thread + 1) + _LOCK] = new_lock()
            _thread.start_new_thread(work, (thread,))

    def _word(self, f: Function, index: int, thread: Register | None = None) -> Register:
        place = f.constant(self.words.ctypes.data + 8 * index, "ptr")
        return place.at((thread + 1) * _RECORD, "i64") if thread else place

    def _take_tasks(self, f: Function, me: Register, row: Register, bases: Register) -> None:
        routine, tasks = row.word(0, "ptr"), row.word(1)
        with f.loop(0, self.count) as turn:
            owner = (me + turn) % self.count
            start, stop = owner * tasks // self.count, (owner + 1) * tasks // self.count
            with f.repeat([]) as again:
                task = start + _exchange(self._word(f, _NEXT, owner), "add", 1)
                with f.when(task < stop):
                    f.call(routine, "i32", [row.at(16), bases, task, me])
                again.append(task + 1 < stop)

    def _dispatcher(self) -> Function:
        """A routine whose row holds another routine, its number of tasks, and then its operands."""
        f = routine_function("dispatch")
        row, bases, *_ = f.parameters
        is_ours = _replace(self._word(f, _BUSY), 0, 1) if self.count > 1 else f.constant(0, "i1")
        with f.when(~is_ours), f.loop(0, row.word(1)) as task:
            f.call(row.word(0, "ptr"), "i32", [row.at(16), bases, task, f.constant(0)])
        f.leave_if(~is_ours, f.constant(0, "i32"))
        self._word(f, _ROW).store(row)
        self._word(f, _BASES).store(bases)
        with f.loop(0, self.count) as thread:
            self._word(f, _NEXT, thread).store(f.constant(0))
        with f.loop(1, self.count) as thread:
            was_asleep = _exchange(self._word(f, _STATE, thread), "xchg", _OFFERED).equals(_ASLEEP)
            with f.when(was_asleep):
                f.python("PyThread_release_lock", "void", self._word(f, _LOCK, thread).load("ptr"))
        self._take_tasks(f, f.constant(0), row, bases)
        with f.loop(1, self.count) as thread:
            state, spins = self._word(f, _STATE, thread), [f.constant(0)]
            with f.when(~_replace(state, _OFFERED, _IDLE)), f.repeat(spins) as again:
                _pause(spins)
                again.append(_observe(state).equals(_WORKING))
        _publish(self._word(f, _BUSY), 0)
        f.leave(f.constant(0, "i32"))
        return f

    def _worker(self) -> Function:
        f = Function("worker", "i32", ["i64"])
        (me,) = f.parameters
        state, lock = self._word(f, _STATE, me), self._word(f, _LOCK, me).load("ptr")
        f.python("PyThread_acquire_lock", "i32", lock, f.constant(1, "i32"))
        spins = [f.constant(0)]
        with f.repeat(spins) as again:
            _pause(spins)
            with f.when(_observe(state).equals(_OFFERED), spins):
                with f.when(_replace(state, _OFFERED, _WORKING)):
                    self._take_tasks(
                        f, me, self._word(f, _ROW).load("ptr"), self._word(f, _BASES).load("ptr")
                    )
                    _publish(state, _IDLE)
                spins[0] = f.constant(0)
            with f.when(spins[0] > _SPINS_BEFORE_SLEEP, spins):
                with f.when(_replace(state, _IDLE, _ASLEEP)):
                    f.python("PyThread_acquire_lock", "i32", lock, f.constant(1, "i32"))
                spins[0] = f.constant(0)
            again.append(f.constant(1, "i1"))
        f.leave(f.constant(0, "i32"))
        return f


@cache
def dispatcher() -> int:
    """The address of the routine that shares out tasks. The first use starts the workers."""
    return _Pool().code.address("dispatch")
