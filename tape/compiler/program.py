"""From a finished recording to a graph, and to the generated call that feeds it and stores its results."""

import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import views
from tape.backends.base import Executable
from tape.backends.numpy_backend import CPU
from tape.compiler.arguments import Leaf, children, refill
from tape.compiler.passes import fingerprint, freeze
from tape.compiler.recording import Input, Recording
from tape.compiler.source import is_atom
from tape.compiler.standins import Number, is_plain
from tape.graph import Graph, Value
from tape.tensors import Placed, Tensor, next_key
from tape.variables import Variable
from tape.views import View


class Program:
    """What a recording computes and how its results are delivered. It holds none of the call's values.

    Args:
        state: The objects outside the call that the function reached, by identity.
    """

    def __init__(self, recording: Recording, result: Any, state: dict[int, Leaf]) -> None:
        self.recording, self.state = recording, state
        self.source = source = recording.source
        source.namespace.update(new=object.__new__, Tensor=Tensor, Placed=Placed, next_key=next_key)
        self.guards, self.promotions = recording.guards, recording.promotions
        self.outputs: list[Value] = []
        self.prepare: list[str] = []
        self.commit: list[str] = []
        self.constants: list[Any] = []
        self._built: dict[int, str] = {}
        self._name_tensors()
        self.result = self._build(result)
        inputs = self._name_the_rest()
        self.backend = self._choose_backend(inputs)
        self._check_aliases(inputs)
        for found in inputs:
            if found.is_written:
                self._store(found)
        operands = {found.value: self._operand(found) for found in inputs if found.name}
        self.operands = list(operands.values())
        self.graph = Graph(list(operands), recording.nodes, self.outputs)
        self.key = self.backend, fingerprint(self.graph)
        self.delivery = source.text, self.prepare, self.commit, self.result, self.constants
        del self.recording, self.state

    def link(self, executable: Executable) -> Callable[..., Any]:
        """The function that serves a call, or returns ``MISS`` having changed nothing."""
        self.source.namespace["run"] = executable.run
        names = ", ".join(f"o{position}" for position in range(len(self.outputs)))
        run = [f"out = run({', '.join(self.operands)})", "if out is None: return MISS", f"[{names}] = out"]
        return self.source.build([*run, *self.prepare, *self.commit, f"return {self.result}"])

    def _name_tensors(self) -> None:
        """Bind each tensor that came as an argument or through state to its local."""
        recording, source = self.recording, self.source
        for tensor, name, subject in (*recording.arguments.arrays, *self.state.values()):
            if not isinstance(tensor, Tensor):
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
                source.require_type(f"{name}._data", type(found.data), subject)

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
        backends = self.recording.backends | {x.data.backend for x in inputs if isinstance(x.data, Placed)}
        if len(backends) > 1:
            self.recording.refuse("it computes on several devices", "Compile one function for each device.")
        return backends.pop() if backends else CPU

    def _operand(self, found: Input) -> str:
        source, name = self.source, found.name
        if isinstance(found.data, Placed):
            source.require(f"{name}._data.backend is {source.constant(found.data.backend)}", "a device")
            return f"{name}._data.buffer"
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
        captured = [leaf for leaf in self.state.values() if isinstance(leaf.value, np.ndarray)]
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

    def _output(self, tensor: Tensor, as_array: bool = False) -> str:
        """An expression for the data of ``tensor`` after the graph has run."""
        name, data = f"o{len(self.outputs)}", tensor._data
        self.outputs.append(self.recording.value_of(tensor))
        self.prepare.append(f"# {type(data).__name__}")
        backend = self._choose_backend(list(self.recording.inputs.values()))
        if isinstance(data, Placed) and not as_array:
            return f"Placed({self.source.constant(backend)}, {name})"
        if backend is not CPU:
            name = f"{self.source.constant(np.array)}({self.source.constant(backend)}.to_numpy({name}))"
        return name if tensor.shape or isinstance(data, np.ndarray) else f"{name}[()]"

    def _store(self, found: Input) -> None:
        """No call comes between two stores, so neither does a ``KeyboardInterrupt``."""
        name, data = found.name, self._local(self._output(found.tensor))
        if found.array is not None:
            self.commit.append(f"{name}[...] = {data}")
            return
        self.prepare.append(f"if {name}._link is not None: {self.source.constant(views._invalidate)}({name})")
        self.commit.append(f"{name}._data = {data}; {name}._key = {self._local('next_key()')}")

    def _local(self, expression: str) -> str:
        if expression.isidentifier():
            return expression
        name = f"r{len(self.prepare)}"
        self.prepare.append(f"{name} = {expression}")
        return name

    def _build(self, x: Any) -> str:
        """An expression for what the plain function would return in place of ``x``."""
        if is_atom(x) and not isinstance(x, Tensor):
            if isinstance(x, str | bytes) and self.recording.made_text:
                self.recording.refuse(
                    "it returns text made from a value", "Return the value, and format it outside."
                )
            return self._constant(x)
        if id(x) not in self._built:
            self._built[id(x)] = "None"  # a nest that holds itself
            self._built[id(x)] = self._local(self._build_once(x))
        return self._built[id(x)]

    def _constant(self, x: Any) -> str:
        self.constants.append(freeze(x))
        return self.source.constant(x)

    def _build_once(self, x: Any) -> str:
        recording = self.recording
        known = recording.substitution.originals.get(id(x)) or self.state.get(id(x))
        known = known or next((leaf for leaf in recording.arguments.objects if leaf.value is x), None)
        if known is not None:
            return known.name
        if isinstance(x, Tensor):
            return self._build_tensor(x)
        if type(x) is np.ndarray and not x.dtype.hasobject:
            return f"{self._constant(x.copy('K'))}.copy('K')"
        items = children(x)
        if items is not None:
            return self._build_nest(x, items)
        if isinstance(x, type | types.ModuleType):
            return self._constant(x)
        recording.refuse(
            f"it returns a new {type(x).__name__}", "Return arrays in lists, tuples, dicts or dataclasses."
        )
        return "None"

    def _build_nest(self, nest: Any, items: dict[Any, Any]) -> str:
        kind = type(nest)
        values = "".join(f"{self._build(item)}, " for item in items.values())
        if kind is list or kind is tuple:
            return f"[{values}]" if kind is list else f"({values})"
        if isinstance(nest, tuple):
            return f"tuple.__new__({self._constant(kind)}, ({values}))"
        pairs = ", ".join(f"{self._build(key)}: {self._build(item)}" for key, item in items.items())
        if kind is dict:
            return f"{{{pairs}}}"
        return f"{self.source.constant(refill)}({self._constant(kind)}.__new__({self._constant(kind)}), {{{pairs}}})"

    def _build_tensor(self, x: Tensor) -> str:
        if type(x) is Number:
            return str(x._data.name)
        found = self.recording.inputs.get(id(x))
        if found is not None and found.name:
            return found.name
        if isinstance(x, Variable):
            self.recording.refuse("it returns a new Variable", "Create the variable outside the function.")
        if is_plain(x):
            return self._output(x, as_array=True)
        name = self._local("new(Tensor)")
        data = self._output(x)
        self.prepare.append(f"{name}._data = {data}; {name}._key = next_key(); {name}._link = None")
        return name


def _is_entangled(tensor: Tensor, *written: Tensor) -> bool:
    """Whether ``tensor`` is a view that is written, or a view of something that is."""
    link = tensor._link
    return type(link) is View and any(other is tensor or other is link.base for other in written)
