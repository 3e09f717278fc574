"""Link a program into the table that native code walks: a routine and its operands for each call."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np

from tape.backends.native.jit import Compiled, compile_routines
from tape.backends.native.steps import ABSOLUTE_SLOT, NOWHERE, Call, Program, Routine
from tape.backends.native.threads import dispatcher
from tape.backends.native.views import View

_NEGLIGIBLE = 0.003  # Small enough that running several times slower does not show.
_CALL_CYCLES = 10


def all_calls(program: Program) -> Iterator[Call]:
    """The calls of a program and of the programs within it."""
    for call in program.calls:
        yield call
        for item in call.objects:
            if isinstance(item, Program):
                yield from all_calls(item)


def address_of(array: np.ndarray[Any, Any]) -> int:
    """Where an array's data starts."""
    return int(array.__array_interface__["data"][0])


def link(program: Program, keep: list[Any]) -> int:
    """The address of the program's table. Everything that it points to is added to ``keep``."""
    calls = list(all_calls(program))
    helpers = {item for call in calls for item in call.objects if hasattr(item, "emit")}
    compiled = compile_routines([*(call.routine for call in calls), *helpers], _light_routines(program))
    keep += {item.code for item in compiled.values()}
    return _link(program, compiled, keep)


def _shares(program: Program, repeats: float = 1) -> Iterator[tuple[Routine, float]]:
    """Each call's routine, with the cycles that a run spends in its own code."""
    for call in program.calls:
        inner = [item for item in call.objects if isinstance(item, Program)]
        times = call.work / max(1, inner[0].work) if inner else 0
        own = times * _CALL_CYCLES * len(call.reads) if inner else call.work
        yield call.routine, repeats * (_CALL_CYCLES + own)
        for item in inner:
            yield from _shares(item, repeats * max(1, times))


def _light_routines(program: Program) -> dict[Routine, None]:
    """The routines that, all together, take a negligible part of a run."""
    totals: defaultdict[Routine, float] = defaultdict(float)
    for routine, cycles in _shares(program):
        totals[routine] += cycles
    ranked = sorted(totals, key=totals.__getitem__)
    limit = _NEGLIGIBLE * sum(totals.values())
    return {
        routine: None
        for routine, sum_ in zip(ranked, accumulate(map(totals.__getitem__, ranked)))
        if sum_ < limit
    }


def _link(program: Program, compiled: dict[Routine, Compiled], keep: list[Any]) -> int:
    words: list[int] = []
    rows = []
    for call in program.calls:
        address = compiled[call.routine].address
        place = len(words)
        if call.tasks > 1:
            words += address, call.tasks
            address = dispatcher()
        rows.append((address, place))
        for view in (*call.reads, *call.writes):
            words += _operand(view, program, keep)
        for item in call.objects:
            words += ABSOLUTE_SLOT, _address(item, compiled, keep)
        words += call.numbers
    operands = np.array(words, np.int64)
    start = address_of(operands)
    table = np.array([(routine, start + 8 * place) for routine, place in rows] + [(0, 0)], np.int64)
    keep += operands, table
    return address_of(table)


def _address(item: Any, compiled: dict[Routine, Compiled], keep: list[Any]) -> int:
    if isinstance(item, Program):
        return _link(item, compiled, keep)
    if item in compiled:
        return compiled[item].address
    keep.append(item)
    return 0 if item is None else id(item)


def _operand(view: View, program: Program, keep: list[Any]) -> tuple[int, int]:
    buffer = view.buffer
    if buffer is not NOWHERE:
        view.check()
    if buffer.constant is None:
        slot, start = program.places[buffer]
    else:
        keep.append(buffer.constant)
        slot, start = ABSOLUTE_SLOT, address_of(buffer.constant)
    return slot, start + view.offset * buffer.dtype.itemsize
