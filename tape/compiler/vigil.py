"""A check that one step of a loop leaves the Python's state alone."""

from typing import Any

from tape.compiler.reads import Reads
from tape.compiler.source import Source
from tape.compiler.state import State
from tape.context import local
from tape.tensors import Tensor


class Vigil:
    """Watches a part of a recorded call, to tell later whether the state that it read is still the same."""

    def __init__(self, outer: Reads, f: Any) -> None:
        self.outer, self.f, self.reads = outer, f, Reads(outer.refuse)

    def __enter__(self) -> Vigil:
        self.reads.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.reads.__exit__()
        self.outer.absorb(self.reads)
        state = State(self.reads, Source())
        state.walk(self.f)
        self._state = state
        self._tensors = [leaf for leaf in state.reached.values() if isinstance(leaf.value, Tensor)]

    def holds(self) -> bool:
        probe = self._state.source.build_probe(f"[{', '.join(leaf.name for leaf in self._tensors)}]")
        found = probe((), {}, local.context)
        return not isinstance(found, str) and all(x is leaf.value for x, leaf in zip(found, self._tensors))
