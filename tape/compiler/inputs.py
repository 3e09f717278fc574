"""The generated code that finds a graph's inputs, and checks that they relate as they did when recorded."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.backends.numpy_backend import CPU
from tape.compiler.recording import Input, Recording
from tape.tensors import Placed, Tensor
from tape.variables import Variable
from tape.views import View


class Inputs:
    """Gives each input of a recording a local, and an expression for its data."""

    def __init__(self, recording: Recording) -> None:
        self.recording, self.source = recording, recording.source
        self._name_tensors()
        self.all = self._name_the_rest()
        self.backend = self._choose_backend(self.all)
        self._check_aliases(self.all)
        self.operands = {found.value: self._operand(found) for found in self.all}

    def _name_tensors(self) -> None:
        """Bind each tensor that came as an argument or through state to its local."""
        recording, source = self.recording, self.source
        for tensor, name, subject in (*recording.arguments.arrays, *self.recording.state.reached.values()):
            if not isinstance(tensor, Tensor):
                continue
            if id(tensor) not in recording.inputs and tensor._key > recording.start:
                recording.state.stored = subject
                continue
            found = recording.meet(tensor)
            if found.name:
                source.require(f"{name} is {found.name}", subject)
                continue
            found.name = name
            kind = source.constant(type(tensor))
            # Reading the data turns a deferred tensor into a plain one.
            source.require(f"type({name}) is {kind} or {name}._key and type({name}) is {kind}", subject)
            if isinstance(tensor, Variable):
                source.require(f"{name}.trainable is {bool(tensor.trainable)}", subject)
            elif not tensor.shape:  # `+=` rebinds a scalar, but writes to a 0-d array
                source.require_type(f"{name}._data", found.kind, subject)

    def _name_the_rest(self) -> list[Input]:
        """The remaining inputs are second handles to named ones, or were reached through Tape's own objects."""
        inputs = list(self.recording.inputs.values())
        named = {found.key for found in inputs if found.name}
        for found in inputs:
            if not found.name and (found.key not in named or found.is_written):
                hold = self.source.weak if isinstance(found.tensor, Variable) else self.source.constant
                found.name = self.source.let(hold(found.tensor))
                self.source.require(f"{found.name} is not None", "a variable")
        return [found for found in inputs if found.name]

    def _choose_backend(self, inputs: Sequence[Input]) -> Any:
        backends = self.recording.backends | {x.backend for x in inputs if x.backend is not None}
        if len(backends) > 1:
            self.recording.refuse("it computes on several devices", "Compile one function for each device.")
        return backends.pop() if backends else CPU

    def _operand(self, found: Input) -> str:
        source, name = self.source, found.name
        if found.backend is not None:
            source.require(f"{name}._data.backend is {source.constant(found.backend)}", "a device")
        elif found.array is None and self.backend is not CPU:
            source.require(f"type({name}._data) is not {source.constant(Placed)}", "a device")
        if found.array is None:
            return f"{name}._data"
        if found.array.dtype.isnative:
            return name
        source.require(f"{name}.dtype == {source.constant(found.array.dtype)}", "a byte order")
        return f"{name}.astype({source.constant(found.value.dtype)})"

    def _check_aliases(self, inputs: Sequence[Input]) -> None:
        """Inputs that were distinct must stay so: a tape, a write or an ``is`` could tell."""
        source, subject = self.source, "which inputs share memory"
        tensors = [found for found in inputs if found.array is None]
        arrays = [found for found in inputs if isinstance(found.array, np.ndarray)]
        firsts: dict[int, str] = {}
        for found in tensors:
            if (first := firsts.setdefault(found.key, found.name)) != found.name:
                source.require(f"{found.name}._key == {first}._key and {found.name} is not {first}", subject)
        for identities in ([f"{name}._key" for name in firsts.values()], [f"id({x.name})" for x in arrays]):
            if len(identities) == 2:
                source.require(" != ".join(identities), subject)
            elif len(identities) > 2:
                source.require(f"len({{{', '.join(identities)}}}) == {len(identities)}", subject)
        self._check_views(tensors, subject)
        captured = [
            leaf for leaf in self.recording.state.reached.values() if isinstance(leaf.value, np.ndarray)
        ]
        for written in (found for found in arrays if found.is_written):
            source.require(f"{written.name}.flags.writeable", subject)
            source.require(f"{written.name}.strides == {source.constant(written.array.strides)}", subject)
            for array, name in (*((x.array, x.name) for x in arrays), *(leaf[:2] for leaf in captured)):
                if name != written.name:
                    source.require(
                        f"not {source.constant(np.shares_memory)}({written.name}, {name})", subject
                    )
                    if np.shares_memory(written.array, array):
                        self.recording.refuse(
                            "it writes to an argument that overlaps another array", "Pass a copy."
                        )

    def _check_views(self, tensors: Sequence[Input], subject: str) -> None:
        written = [found for found in tensors if found.is_written]
        if not written:
            return
        names = ", ".join(found.name for found in written)
        for found in tensors:
            if not isinstance(found.tensor, Variable):
                test = f"{self.source.constant(_is_entangled)}({found.name}, {names})"
                self.source.require(f"{found.name}._link is None or not {test}", subject)
                if _is_entangled(found.tensor, *(other.tensor for other in written)):
                    self.recording.refuse(
                        "it writes to memory that it also reaches through a view made outside it",
                        "Pass the whole tensor, and take the view inside the function.",
                    )


def _is_entangled(tensor: Tensor, *written: Tensor) -> bool:
    """Whether ``tensor`` is a view that is written, or a view of something that is."""
    link = tensor._link
    return type(link) is View and any(other is tensor or other is link.base for other in written)
