"""The history of a compiled function, and the text of ``explain``."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import Any

from tape.compiler.program import Program
from tape.compiler.recording import Obstacle

Description = Mapping[str, Any]


class Journal:
    """The last events in a function's life."""

    def __init__(self) -> None:
        self.events: deque[str] = deque(maxlen=20)
        self.latest: Description = {}
        self.last_miss: Obstacle | None = None
        self._compiled_for: Description | None = None

    def note(self, event: str) -> None:
        if event not in self.events:
            self.events.append(event)

    def note_miss(self, reason: Obstacle) -> None:
        self.last_miss = reason
        self.note(f"Recorded again, because {reason.cause}{f', at {reason.line}' if reason.line else ''}.")

    def note_compile(self, description: Description, count: int) -> None:
        previous, self._compiled_for = self._compiled_for, description
        ops = f"{count} op{'s' * (count != 1)}"
        if previous is None:
            self.events.append(f"Compiled {ops}.")
        elif previous != description or self.last_miss is None:
            self.events.append(f"Recompiled ({ops}), because {self.difference(description, previous)}.")
        else:
            self.events.append(f"Recompiled ({ops}), because {self.last_miss.cause}.")

    def difference(self, now: Description, before: Description | None = None) -> str:
        """The first way in which one call's arguments differ from another's."""
        before = self.latest if before is None else before
        for name in {**now, **before}:
            if now.get(name) != before.get(name):
                return f"{name} was {before.get(name, 'absent')} and is now {now.get(name, 'absent')}"
        return "the arguments share memory in a different way"

    def report(self, name: str, count: int, compiled: Sequence[tuple[Program, Any]]) -> str:
        lines = [f"{name}: compiled {count} time{'s' * (count != 1)}."]
        if not count and not self.events:
            lines.append("It compiles once two calls with the same shapes and dtypes have agreed.")
        for program, executable in compiled:
            lines += _variant(program, executable)
        if self.events:
            lines += ["History:", *(f"  {event}" for event in self.events)]
        return "\n".join(lines)


def _counted(counts: Counter[str]) -> str:
    return ", ".join(f"{op_type} x{n}" for op_type, n in counts.most_common()) or "nothing"


def _variant(program: Program, executable: Any) -> list[str]:
    arguments = ", ".join(f"{name}: {text}" for name, text in program.description.items())
    return [
        f"For ({arguments}) on {program.backend.name}:",
        f"  recorded: {_counted(program.op_counts)}",
        f"  outside native code: {_counted(Counter(executable.host_ops))}",
        f"  state checked on each call: {', '.join(program.state_names) or 'none'}",
        *(f"  guards a value at {line}" for line in program.guards),
        *(f"  float32 became float64 in {op_type} at {line}" for line, op_type in program.promotions.items()),
    ]
