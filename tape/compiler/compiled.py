"""``function``: when to record, when to compile, and when to leave the Python alone."""

import contextlib
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

from tape.compiler.arguments import Arguments
from tape.compiler.passes import optimize
from tape.compiler.program import Program
from tape.compiler.recording import Recording
from tape.compiler.source import MISS
from tape.context import differentiating, local


class FallbackWarning(UserWarning):
    """A function given to ``tape.function`` runs as plain Python."""


class Function:
    """A compiled function."""

    def __init__(self, f: Callable[..., Any], input_signature: Sequence[Any] | None = None) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f = f
        self._calls: list[Callable[..., Any]] = []
        self._pending: list[Program] = []
        self.compile_count = 0

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        context = local.context
        if context.recorders or differentiating:
            return self._f(*args, **kwargs)
        for call in self._calls:
            result = call(args, kwargs, context)
            if result is not MISS:
                return result
        recording = Recording(Arguments(args, kwargs, (), False))
        result = recording.run(self._f, contextlib.nullcontext())
        program = Program(recording, result, {})
        if recording.obstacle is None:
            if any((p.key, p.delivery) == (program.key, program.delivery) for p in self._pending):
                self._calls.insert(0, program.link(program.backend.compile(optimize(program.graph))))
                self.compile_count += 1
            self._pending = [program, *self._pending[:7]]
        return recording.plain(result)


def function(f: Callable[..., Any], input_signature: Sequence[Any] | None = None) -> Function:
    """Compile ``f``."""
    return Function(f, input_signature)
