"""A scan with a small body, as one function that keeps its carries in registers."""

from dataclasses import dataclass

from tape.backends.native.emit.ir import Function, Register
from tape.backends.native.emit.loops import write_nest
from tape.backends.native.emit.memory import operand, stored_type
from tape.backends.native.nests import Nest
from tape.backends.native.views import DType


@dataclass(frozen=True)
class Recurrence:
    """Runs nests ``length`` times. The operands are the body's inputs, its outputs, and its constants.

    A nest's own operands are each a number and a byte offset; the number -1 stands for the arena.
    """

    length: int
    reverse: bool
    row_bytes: tuple[int, ...]  # How far each operand moves with a step.
    carries: tuple[tuple[DType, int, bool], ...]  # Dtype, size, and whether the body updates it in place.
    first_output: int
    arena_bytes: int
    nests: tuple[tuple[Nest, tuple[tuple[int, int], ...]], ...]

    def emit(self, f: Function) -> None:
        """Write the function."""
        f.promotes_stack = True
        given = [operand(f, index) for index in range(len(self.row_bytes))]
        own = {-1: f.reserve(self.arena_bytes)}
        for index, (dtype, size, in_place) in enumerate(self.carries):
            own[index] = f.reserve(size * dtype.itemsize)
            own[self.first_output + index] = own[index] if in_place else f.reserve(size * dtype.itemsize)
        current = [own[index] for index in range(len(self.carries))]
        self._copy_carries(given, current)
        with f.loop(0, self.length) as count:
            step = count.like(self.length - 1) - count if self.reverse else count
            places = {
                i: p.at(step * n) if n else p for i, (p, n) in enumerate(zip(given, self.row_bytes))
            } | own
            for nest, operands in self.nests:
                write_nest(f, nest, [places[number].at(offset) for number, offset in operands].__getitem__)
            self._copy_carries([own[self.first_output + index] for index in range(len(current))], current)
        self._copy_carries(current, given[self.first_output :])
        f.leave(f.constant(0, "i32"))

    def _copy_carries(self, sources: list[Register], targets: list[Register]) -> None:
        for (dtype, size, _), source, target in zip(self.carries, sources, targets):
            if size and source is not target:
                target.store(source.load(stored_type(dtype), size if size > 1 else 0))
