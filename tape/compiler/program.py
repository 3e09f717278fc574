"""A finished recording: its graph, its generated call, and how it differs from another."""

import itertools
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from tape import placement
from tape.backends.base import Executable
from tape.backends.numpy_backend import CPU
from tape.compiler.delivery import Delivery
from tape.compiler.expansion import for_native_code
from tape.compiler.inputs import Inputs
from tape.compiler.passes import optimize
from tape.compiler.recording import Obstacle, Recording
from tape.compiler.source import Source
from tape.dispatch import is_exclusive
from tape.fingerprints import fingerprint
from tape.graph import Graph
from tape.tensors import Tensor

_USE_TAPE_RANDOM = "Draw from a tape.random.Generator instead."


class Compiled(NamedTuple):
    """What serves all the programs with one key."""

    key: Hashable
    executable: Executable
    op_count: int


class Program:
    """What a recording computes and how it delivers that. It keeps none of the call's objects alive."""

    def __init__(self, recording: Recording, result: Any) -> None:
        state = recording.state
        self.source, self._state_source = recording.source, recording.state_source
        self.lines, self.generators = state.lines, state.generators
        self._tensors = [leaf[1:] for leaf in state.reached.values() if isinstance(leaf.value, Tensor)]
        self.state_names = [
            subject for subject in state.lines if subject not in state.unguarded and "._" not in subject
        ]
        self.description, self.matching = recording.arguments.description, recording.arguments.matching()
        self.guards, self.promotions = recording.guards, recording.promotions
        self.op_counts = Counter(node.op_type for node in recording.nodes)
        inputs = Inputs(recording)
        self.backend, self._operands = inputs.backend, list(inputs.operands.values())
        delivery = Delivery(recording, self.backend, inputs.all, result)
        self._before, self._after, self._constants = delivery.before, delivery.after, delivery.constants
        written = enumerate(map(delivery.replaced.get, inputs.operands))
        self._written = {position: found for position, found in written if found}
        replaces = {position: found[0] for position, found in self._written.items()}
        self.graph = Graph(list(inputs.operands), recording.nodes, delivery.outputs, replaces=replaces)
        self.key = self.backend, fingerprint(self.graph)

    @property
    def is_alive(self) -> bool:
        """Whether all the objects that a call must meet still exist."""
        return all(ref() is not None for ref in self.source.watched)

    @cached_property
    def probe(self) -> Callable[..., Any]:
        """Checks the state. Returns the name of what has changed, or else the tensors that the state holds."""
        return self._state_source.build_probe(f"[{', '.join(name for name, _ in self._tensors)}]")

    def change(self, before: Sequence[Tensor], after: Any) -> str | None:
        """What differs between two results of ``probe``, of which the first passed."""
        if isinstance(after, str):
            return after
        return next(
            (subject for (_, subject), *pair in zip(self._tensors, before, after) if operator.is_not(*pair)),
            None,
        )

    def compile(self) -> Compiled:
        graph = (for_native_code if self.backend is CPU else optimize)(self.graph)
        return Compiled(self.key, self.backend.compile(graph), len(graph.nodes))

    def forget_nodes(self) -> None:
        """Free most of its memory, once it will not be compiled again. It then agrees only with its twins."""
        vars(self).setdefault("_optimized_key", self.key)
        self.graph.nodes.clear()

    @cached_property
    def _optimized_key(self) -> Any:
        return self.backend, fingerprint(optimize(self.graph))

    def agrees_with(self, other: Program) -> bool:
        mine, theirs = (
            (p.source.text, p._after, p._constants, p.source.atoms, [*p.guards]) for p in (self, other)
        )
        # Idle ops may differ: which of them run can depend on the layout of an input.
        return mine == theirs and (self.key == other.key or self._optimized_key == other._optimized_key)

    def link(self, executable: Executable) -> Callable[..., Any]:
        """The function that serves a call, or returns ``MISS`` having changed nothing."""
        source = self.source.copy()
        source.namespace["hits"] = 0
        source.add("global hits")
        names = ", ".join(f"o{position}" for position in range(len(self.graph.outputs)))
        unpack = ["if out is None: return MISS", f"[{names}] = out", "hits += 1"]
        return source.build([*self._before, *self._run(source, executable), *unpack, *self._after])

    def _run(self, source: Source, executable: Executable) -> list[str]:
        constant, operands = source.constant, "".join(f"{operand}, " for operand in self._operands)
        if self.backend is not CPU:
            donated = {p: output for p, (output, _, is_array) in self._written.items() if not is_array}
            return [
                f"out = {constant(placement.run_on_device)}({constant(executable)}, [{operands}], {constant(donated)})"
            ]
        overwritten = [self._written[position] for position in getattr(executable, "overwritten", ())]
        if not overwritten:
            return [f"out = {constant(executable.run)}({operands})"]
        return [
            *(
                f"if not {constant(is_exclusive)}({name}): {name}._data = {name}._data.copy()"
                for _, name, is_array in overwritten
                if not is_array
            ),
            # The run makes the first store, and no interrupt is looked for after a call made by unpacking.
            f"[out] = {constant(itertools.starmap)}({constant(executable.run)}, [({operands})])",
        ]

    def blame(self, subject: str, by_itself: bool) -> Obstacle:
        """The state called ``subject`` has changed, during a call or between two."""
        line = self.lines.get(subject)
        if subject in self.generators:
            return Obstacle(f"it draws from the random generator {subject}", _USE_TAPE_RANDOM, line)
        if by_itself:
            remedy = "Keep what it updates in a tape.Variable, or update it outside the function."
            return Obstacle(f"it changes {subject}", remedy, line)
        return Obstacle(f"{subject} changed", "Pass it as an argument, or keep it in a tape.Variable.", line)

    def blame_difference(self, previous: Program) -> Obstacle | None:
        """Why two recordings differ although the state is the same."""
        if not self.agrees_with(previous) and not self.guards:
            if self.source.text != previous.source.text:
                return Obstacle("it read other state, or its inputs shared memory otherwise", "Simplify it.")
            return Obstacle(
                "two calls ran different ops or constants", f"If it is random: {_USE_TAPE_RANDOM}"
            )
        seen = zip(self.guards.items(), previous.guards.values())
        return self.blame_guards(next((line for (line, now), before in seen if now != before), None))

    def blame_guards(self, line: Any = None) -> Obstacle:
        remedy = (
            "Keep such values in tensors: use np.where for a branch or a mask, tape.scan for a loop, "
            "tape.numpy for asarray and for arrays that you index, and call .item() outside the function."
        )
        line = line or next(iter(self.guards), None)
        return Obstacle("a value that the Python looks at, or a shape, changed", remedy, line)
