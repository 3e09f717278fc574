"""Routines that run tables, check values, and call out to NumPy or Python."""

from collections.abc import Sequence
from dataclasses import dataclass

from tape.backends.native.emit.ir import Function, Register
from tape.backends.native.emit.memory import operand
from tape.backends.native.numpy_loops import InnerLoop
from tape.backends.native.steps import ABSOLUTE_SLOT, ARENA_SLOT, FIRST_SLOT


def _words(f: Function, items: Sequence[Register]) -> Register:
    place = f.reserve(8 * len(items))
    for index, item in enumerate(items):
        place.at(8 * index).store(item)
    return place


def run_table(f: Function, table: Register, bases: Register) -> Register:
    """Call each routine of a table, until a null one or a failure. Gives whether one failed."""
    state = [table, f.constant(0, "i32")]
    with f.when(table.word(0).differs(0), state), f.repeat(state) as again:
        row = state[0]
        status = f.call(row.word(0, "ptr"), "i32", [row.word(1, "ptr"), bases, f.constant(0), f.constant(0)])
        state[:] = row.at(16), status
        again.append(status.equals(0) & row.word(2).differs(0))
    return state[1].differs(0)


def call_inner_loop(
    f: Function, loop: InnerLoop, places: Sequence[Register], lengths: Sequence[int], strides: Sequence[int]
) -> Register:
    """Call one of NumPy's loops. The pointers are written afresh, since some loops advance them."""
    arrays = [
        _words(f, items) for items in (places, [*map(f.constant, lengths)], [*map(f.constant, strides)])
    ]
    return f.call(
        loop.function, "i32", [f.constant(loop.context, "ptr"), *arrays, f.constant(loop.auxdata, "ptr")]
    )


@dataclass(frozen=True)
class CallLoop:
    """Runs a gufunc's inner loop on the operands, which move by ``task_bytes`` with each task."""

    loop: InnerLoop
    lengths: tuple[int, ...]
    strides: tuple[int, ...]
    task_bytes: tuple[int, ...] = ()

    def emit(self, f: Function) -> None:
        """Write the function."""
        places = [operand(f, index) for index in range(len(self.loop.dtypes))]
        places = [place.at(f.parameters[2] * step) for place, step in zip(places, self.task_bytes)] or places
        f.leave(call_inner_loop(f, self.loop, places, self.lengths, self.strides))


@dataclass(frozen=True)
class CallPython:
    """Calls a Python function with the addresses of ``count`` operands. Its exception stays set.

    If it ``is_conditional``, the call is made only where the first operand is true.
    """

    count: int
    is_conditional: bool = False

    def emit(self, f: Function) -> None:
        """Write the function."""
        if self.is_conditional:
            f.leave_if(operand(f, 0).load("i8").equals(0), f.constant(0, "i32"))
        lock = f.python("PyGILState_Ensure", "i32")
        addresses = f.python("PyTuple_New", "ptr", f.constant(self.count))
        for index in range(self.count):
            address = f.python("PyLong_FromVoidPtr", "ptr", operand(f, index))
            f.python("PyTuple_SetItem", "i32", addresses, f.constant(index), address)
        result = f.python("PyObject_CallObject", "ptr", operand(f, self.count), addresses)
        f.python("Py_DecRef", "void", addresses)
        f.python("Py_DecRef", "void", result)
        f.python("PyGILState_Release", "void", lock)
        f.leave(result.equals(0).convert("zext", "i32"))


@dataclass(frozen=True)
class SameBytes:
    """Fails unless two operands hold the same bytes."""

    count: int

    def emit(self, f: Function) -> None:
        """Write the function."""
        if self.count:
            a, b, size = operand(f, 0), operand(f, 1), min(self.count & -self.count, 8)
            with f.loop(0, self.count, size) as index:
                element = f"i{8 * size}"
                f.leave_if(a.at(index).load(element).differs(b.at(index).load(element)), f.constant(1, "i32"))
        f.leave(f.constant(0, "i32"))


@dataclass(frozen=True)
class Tiles:
    """Runs a table once for each tile of a task, on the operands moved to that tile.

    After the operands come the arenas and the table. The numbers are the bytes that the arena moves by with
    a thread and a task, the number of tiles and of tasks, and the bytes of each operand with a tile and a task.
    """

    count: int

    def emit(self, f: Function) -> None:
        """Write the function."""
        arguments, _, task, thread = f.parameters
        numbers = arguments.at(2 * (self.count + 2), "i64")
        tiles, tasks, bases = numbers.word(2), numbers.word(3), f.reserve(8 * (FIRST_SLOT + self.count))
        bases.at(8 * ABSOLUTE_SLOT).store(f.constant(0))
        bases.at(8 * ARENA_SLOT).store(
            operand(f, self.count).at(thread * numbers.word(0) + task * numbers.word(1))
        )
        with f.loop(task * tiles // tasks, (task + 1) * tiles // tasks) as tile:
            with f.loop(0, self.count) as index:
                offset = tile * numbers.word(index * 2 + 4) + task * numbers.word(index * 2 + 5)
                bases.at(index + FIRST_SLOT, "ptr").store(operand(f, index).at(offset))
            run_table(f, operand(f, self.count + 1), bases)
        f.leave(f.constant(0, "i32"))


@dataclass(frozen=True)
class Repeat:
    """Runs a table ``length`` times. The operands are its inputs and outputs, then its arena.

    After each run, every operand moves on by its ``row_bytes``, and each pair in ``swaps`` trades places.
    """

    length: int
    reverse: bool
    row_bytes: tuple[int, ...]
    swaps: tuple[tuple[int, int], ...]
    table: int  # The number of the operand that is the table.

    def emit(self, f: Function) -> None:
        """Write the function."""
        count, table = len(self.row_bytes), operand(f, self.table)
        first = self.length - 1 if self.reverse else 0
        places = [operand(f, index).at(first * size) for index, size in enumerate(self.row_bytes)]
        fixed = {ABSOLUTE_SLOT: f.constant(0, "ptr"), ARENA_SLOT: operand(f, count)}
        bases = _words(f, [fixed[slot] for slot in range(FIRST_SLOT)] + places)
        if self.length:
            with f.loop(0, self.length):
                f.leave_if(run_table(f, table, bases), f.constant(1, "i32"))
                self._advance(bases.at(8 * FIRST_SLOT))
        f.leave(f.constant(0, "i32"))

    def _advance(self, places: Register) -> None:
        for index, size in enumerate(self.row_bytes):
            if size:
                places.at(8 * index).store(places.word(index) + (-size if self.reverse else size))
        for one, other in self.swaps:
            first, second = places.word(one), places.word(other)
            places.at(8 * one).store(second)
            places.at(8 * other).store(first)
