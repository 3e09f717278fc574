"""The generated code that turns a graph's outputs into the function's result and its writes."""

import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape import views
from tape.backends.numpy_backend import CPU
from tape.compiler.arguments import children, refill
from tape.compiler.recording import Input, Recording, is_tracked_elsewhere
from tape.compiler.source import is_atom
from tape.compiler.standins import Number, is_plain
from tape.context import differentiating
from tape.dispatch import offer_elsewhere
from tape.fingerprints import freeze
from tape.graph import Value
from tape.tensors import Placed, Tensor, next_key, snapshot
from tape.variables import Variable
from tape.views import View


class Delivery:
    """The lines around the call of a graph, whose output ``n`` is in the local ``on``.

    Python looks for a ``KeyboardInterrupt`` only at calls and loops. All that an update must call comes
    before the first store, so the update happens whole or not at all.
    """

    def __init__(self, recording: Recording, backend: Any, inputs: Sequence[Input], result: Any) -> None:
        self.recording, self.source, self.backend = recording, recording.source, backend
        self.source.namespace.update(new=object.__new__, Tensor=Tensor, next_key=next_key)
        self.outputs: list[Value] = []
        self.replaced: dict[Value, tuple[int, str, bool]] = {}
        """For each written input: the position of its last value, its local, and whether it is an ndarray."""
        self.before: list[str] = []
        self.constants: list[Any] = []
        self._fetches: list[str] = []
        self._stores: list[str] = []
        self._building: list[str] = []
        self._made: list[str] = []
        self._built: dict[int, str] = {}
        for found in inputs:
            if found.is_written:
                self._store(found)
        returned = self._build(result)
        self._tell_other_threads([found for found in inputs if found.array is None])
        self.after = [*self._fetches, *self._stores, *self._building, f"return {returned}"]

    def _tell_other_threads(self, tensors: Sequence[Input]) -> None:
        """A tape on another thread must learn which values came from its own, as it does from each op."""
        if not tensors:
            return
        constant, names = self.source.constant, ", ".join(found.name for found in tensors)
        active, results = constant(differentiating), [*self._made, *(x.name for x in tensors if x.is_written)]
        if self.recording.unwraps:
            self.before.insert(0, f"if {active} and {constant(is_tracked_elsewhere)}([{names}]): return MISS")
        self.before.append(f"seen = {constant(_with_snapshots)}({names}) if {active} else None")
        self._building.append(
            f"if seen: {constant(offer_elsewhere)}(seen, ({''.join(f'{x}, ' for x in results)}))"
        )

    def _output(self, tensor: Tensor, as_array: bool = False) -> str:
        """An expression for the data of ``tensor`` after the graph has run."""
        name, data = f"o{len(self.outputs)}", tensor._data
        self.outputs.append(self.recording.value_of(tensor))
        if isinstance(data, Placed) and not as_array:
            return name
        if self.backend is not CPU:
            self._fetches.append(
                f"{name} = {self.source.constant(np.array)}({name}.backend.to_host({name}.buffer))"
            )
        return name if tensor.shape or isinstance(data, np.ndarray) else f"{name}[()]"

    def _store(self, found: Input) -> None:
        name, position = found.name, len(self.outputs)
        self.replaced[found.value] = position, name, found.array is not None
        data = self._output(found.tensor)
        if found.array is not None:
            self._stores.append(f"if {name} is not {data}: {name}[...] = {data}")
            return
        self.before.append(f"if {name}._link is not None: {self.source.constant(views._invalidate)}({name})")
        self.before.append(f"key{position} = next_key()")
        self._stores.append(f"{name}._data = {data}; {name}._key = key{position}")

    def _local(self, expression: str) -> str:
        if expression.isidentifier():
            return expression
        self._building.append(f"r{len(self._building)} = {expression}")
        return f"r{len(self._building) - 1}"

    def _build(self, x: Any) -> str:
        """An expression for what the plain function would return in place of ``x``."""
        if is_atom(x):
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
        known = recording.substitution.originals.get(id(x)) or recording.state.reached.get(id(x))
        known = known or next((leaf for leaf in recording.arguments.objects if leaf.value is x), None)
        if known is not None:
            return known.name
        if id(x) in recording.returnable:
            return recording.returnable[id(x)]
        if isinstance(x, Tensor):
            return self._build_tensor(x)
        if type(x) is np.ndarray and not x.dtype.hasobject:
            return self._build_array(x)
        items = children(x)
        if items is not None:
            return self._build_nest(x, items)
        if isinstance(x, type | types.ModuleType):
            return self._constant(x)
        recording.refuse(
            f"it returns a new {type(x).__name__}", "Return arrays in lists, tuples, dicts or dataclasses."
        )
        return "None"

    def _build_array(self, array: Any) -> str:
        for other, _, subject in self.recording.state.reached.values():
            if isinstance(other, np.ndarray) and np.may_share_memory(other, array):
                self.recording.refuse(f"it returns a view of {subject}", "Return a copy.")
        return f"{self._constant(array.copy('K'))}.copy('K')"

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
        if kind is frozendict:
            return f"frozendict({{{pairs}}})"
        return f"{self.source.constant(refill)}({self._constant(kind)}.__new__({self._constant(kind)}), {{{pairs}}})"

    def _build_tensor(self, x: Tensor) -> str:
        if type(x) is Number:
            return str(x._data.name)
        found = self.recording.inputs.get(id(x))
        if found is not None and found.name:
            return found.name
        if isinstance(x, Variable):
            self.recording.refuse("it returns a new Variable", "Create the variable outside the function.")
        if type(x._link) is View and (view := self._build_view(x._link)):
            return view
        if is_plain(x):
            return self._output(x, as_array=True)
        name = self._local("new(Tensor)")
        self._made.append(name)
        data = self._output(x)
        self._building.append(f"{name}._data = {data}; {name}._key = next_key(); {name}._link = None")
        return name

    def _build_view(self, link: View) -> str | None:
        """A view of an input stays one, so that later writes show through it."""
        base, steps = self.recording.inputs.get(id(link.base)), link.steps()
        if base is None or not base.name or any(inputs for _, inputs, _ in steps):
            return None
        recipe = self._constant([(op, attrs) for op, _, attrs in steps])
        return f"{self.source.constant(_view)}({base.name}, {recipe}, {link.writeable})"


def _with_snapshots(*tensors: Tensor) -> list[Tensor]:
    return [*tensors, *map(snapshot, tensors)]


def _view(x: Any, steps: Sequence[Any], writeable: bool) -> Any:
    for op, attrs in steps:
        x = views.view(op, x, attrs, writeable=writeable)
    return x
