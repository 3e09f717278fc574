"""One call of the Python function, recorded."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tape import ops
from tape.backends.numpy_backend import CPU
from tape.compiler.arguments import Arguments, Substitution, children, rebuilt
from tape.compiler.builder import GraphBuilder
from tape.compiler.contents import error_state, floating_point_errors_raise
from tape.compiler.postponing import LARGE, Postponer
from tape.compiler.reads import Reads, is_watched
from tape.compiler.source import Leaf
from tape.compiler.standins import Number, StandIn, Weak, is_plain, number, set_class, stand_in
from tape.compiler.state import State
from tape.context import Exit, local
from tape.dispatch import Op
from tape.errors import Line, user_line
from tape.graph import Graph, Value
from tape.placement import run_on_device
from tape.postponed import value_of
from tape.tensors import Placed, Tensor, defer, leak, read
from tape.views import View

MAX_NODES = 100_000
"""A recording with more ops than this is not compiled."""

_DOUBLE = np.dtype(np.float64)
_NATURAL = {float: _DOUBLE, int: np.dtype(np.int64)}


@dataclass
class Obstacle:
    """Why a function is not compiled, and what to do about it."""

    cause: str
    remedy: str
    line: Line | None = None
    is_lasting: bool = True  # whether the next call is likely to meet it too

    @staticmethod
    def unexpected(error: Exception) -> Obstacle:
        return Obstacle(f"compiling it failed ({type(error).__name__}: {error})", "Please report this.")


@dataclass(eq=False)
class Input:
    """A tensor from outside the call, as it was when the call first met it."""

    tensor: Tensor
    key: int
    kind: type  # of its data
    backend: Any  # if that is on a device
    value: Value
    data: Callable[[], Any]  # gives its first data, unless that was large and has been let go
    name: str = ""  # the local of generated code that holds the tensor, array or number
    array: Any = None  # the caller's own array or NumPy scalar, if the tensor stands in for one

    @property
    def is_written(self) -> bool:
        return self.tensor._key != self.key


class Recording(GraphBuilder):
    """Runs a function once, on stand-ins, and notes what later calls must check and compute."""

    def __init__(self, arguments: Arguments, postponer: Postponer) -> None:
        super().__init__()
        self.arguments = arguments
        self.postponer, postponer.recording = postponer, self
        self.source = arguments.source.copy()
        self.reads = Reads(self.refuse)
        self.state = State(self.reads, self.source, self.plain)
        self._error_state: Any = None
        self._overlapping: list[Tensor] = []
        self._exposed: dict[int, tuple[Any, Any]] = {}  # by identity: an array, and what it held at first
        self.returnable: dict[int, str] = {}  # the locals for those that stand for an argument
        self.is_open = True
        self.inputs: dict[int, Input] = {}  # by the identity of the tensor
        self.obstacle: Obstacle | None = None
        self.guards: dict[Line, int] = {}  # where the Python looked at values, and a hash of what it saw
        self.promotions: dict[Line, str] = {}
        self.made_text = False
        self.unwraps = False  # a transform has turned tensors into ndarrays
        self.backends: set[Any] = set()
        self._once: dict[Any, Any] = {}
        self._plain: dict[int, tuple[Any, Any]] = {}
        stand_ins = {leaf.name: self._stand_in(leaf) for leaf in arguments.arrays}
        stand_ins.update({name: number(value, name, self) for value, name, _ in arguments.numbers})
        self.substitution = Substitution(arguments, stand_ins)

    def _stand_in(self, leaf: Leaf) -> Tensor:
        array = leaf.value
        if isinstance(array, Tensor):
            self.meet(array)
            return array
        if id(array) not in self._once or isinstance(array, np.generic):
            data = array.astype(array.dtype if array.dtype.isnative else array.dtype.newbyteorder())
            self._once[id(array)] = self._add_input(stand_in(data), leaf.name, array)
        found: Input = self._once[id(array)]
        if found.name != leaf.name:
            self.source.require(f"{leaf.name} is {found.name}", leaf.subject)
        return found.tensor

    def _add_input(self, tensor: Tensor, name: str = "", array: Any = None) -> Input:
        value = self.values.get(tensor._key) or Value(tensor.shape, tensor.dtype)
        self.values[tensor._key] = value
        data = tensor._data
        # Holding a large array would make a write to it copy.
        held = weakref.ref(data) if type(data) is np.ndarray and data.size >= LARGE else lambda: data
        kind, backend = data.__class__, getattr(data, "backend", None)
        self.inputs[id(tensor)] = found = Input(tensor, tensor._key, kind, backend, value, held, name, array)
        return found

    def meet(self, tensor: Tensor) -> Input:
        """The input for a tensor that is older than the call."""
        return self.inputs.get(id(tensor)) or self._add_input(tensor)

    def new_input(self, tensor: Tensor) -> Value:
        return self.meet(tensor).value

    def refuse(self, cause: str, remedy: str, line: Line | None = None, is_lasting: bool = True) -> None:
        self.obstacle = self.obstacle or Obstacle(cause, remedy, line, is_lasting)

    def run(self, f: Callable[..., Any]) -> Any:
        """Call ``f``, and leave the caller's arguments as the plain function would, even if it raises."""
        context, substitution = local.context, self.substitution
        outer = context.postponer
        try:
            context.push(self)
            context.postponer = self.postponer
            with self.reads:
                result = f(*substitution.args, **substitution.kwargs)
                _compute_deferred(result, set())
            return result
        finally:
            context.pop(self)
            context.postponer = outer
            self.is_open, arithmetic = False, len(self.source.lines)
            self._store_arrays()
            if changed := substitution.copy_back(self.plain):
                self.refuse(
                    f"it changes the contents of its argument {changed}", "Return a new nest instead."
                )
            nests = [(key, *self.arguments.nests[id(x.value)]) for key, x in substitution.originals.items()]
            try:
                self.state.walk(f, self.arguments.objects, nests)
            except Exception as error:  # it meets objects of every kind, and must not fail a call that worked
                self.obstacle = self.obstacle or Obstacle.unexpected(error)
            self.state_source = self.source.without(range(len(self.arguments.source.lines), arithmetic))

    def catch_up(self, graph: Graph, backend: Any, executable: Any) -> None:
        """Take the postponed results from a run of this recording's ``graph``, if it can be run."""
        first_data = {found.value: found.data() for found in self.inputs.values()}
        inputs = [first_data[value] for value in graph.inputs]
        if any(x is None for x in inputs):
            return
        for position in getattr(executable, "overwritten", ()):
            inputs[position] = inputs[position].copy()
        # No input is spare, as each is held here too; but naming the updates compiles what later calls will run.
        outputs = (
            executable.run(*inputs) if backend is CPU else run_on_device(executable, inputs, graph.replaces)
        )
        self.postponer.fill(self.values, dict(zip(graph.outputs, outputs or ())))

    def expose(self, tensor: Tensor) -> Any:
        """The ndarray that a stand-in stands for, which code that is not recorded may even write to."""
        self.postponer.stop()
        before, found = read(tensor), self.inputs.get(id(tensor))
        if type(tensor._link) is View:
            return self._replayed(tensor._link, self.expose(tensor._link.base))
        if id(before) not in self._exposed:
            tensor._data = before.copy("K")
            self._exposed[id(tensor._data)] = tensor._data, before
            if found is not None and found.array is not None and not found.is_written:
                self._plain[id(tensor._data)] = tensor._data, found.array
                self.returnable[id(tensor._data)] = found.name
        return tensor._data

    def _store_arrays(self) -> None:
        changed = {key for key, (now, before) in self._exposed.items() if now.tobytes() != before.tobytes()}
        if changed:
            self.refuse("plain NumPy writes to an array made from its arguments", "Use tape.numpy for that.")
        for found in self.inputs.values():
            if found.array is not None and (found.is_written or id(found.tensor._data) in changed):
                found.array[...] = found.tensor._data

    def plain(self, x: Any) -> Any:
        """What the plain function would have in place of ``x``, which may be a nest."""
        if id(x) in self.substitution.originals:
            return self.substitution.originals[id(x)].value
        if id(x) not in self._plain:
            self._plain[id(x)] = x, x
            self._plain[id(x)] = x, self._made_plain(x)
        return self._plain[id(x)][1]

    def _made_plain(self, x: Any) -> Any:
        if isinstance(x, Tensor):
            if type(x._data) is Weak:
                return x._data.value
            if not is_plain(x):
                return x
            if id(x) in self.inputs and self.inputs[id(x)].array is not None:
                return self.inputs[id(x)].array
            if type(x._link) is View and isinstance(
                view := self._replayed(x._link, self.plain(x._link.base)), np.ndarray
            ):
                return view
            data = x._data.to_numpy() if isinstance(x._data, Placed) else value_of(x._data)
            return data.copy("K") if isinstance(data, np.ndarray) else data
        if children(x) is None and id(x) not in self.state.reached and is_watched(type(x).__module__):
            attributes = {} if isinstance(x, type) else getattr(x, "__dict__", {})
            attributes.update({name: self.plain(item) for name, item in attributes.items()})
        before = children(x) or {}
        after = {key: self.plain(item) for key, item in before.items()}
        return x if all(after[key] is before[key] for key in before) else rebuilt(x, after)

    def _replayed(self, link: View, array: Any) -> Any:
        for op, inputs, attrs in link.steps():
            array = op(array, *map(self.plain, inputs), **attrs)
        return array

    def record(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any], output: Any) -> None:
        if error_state() is not self._error_state:
            self._check_error_state()
        for tensor in self._overlapping:
            if type(tensor) is Tensor:  # it has been read again
                set_class(tensor, StandIn)
        plain, single = op is not ops.identity, False
        for x in inputs:
            if isinstance(x, Tensor):
                plain = plain and is_plain(x)
                single = single or x._data.dtype.char == "f"
        for item in output if isinstance(output, tuple) else (output,):
            if isinstance(item._data, Placed):
                self.backends.add(item._data.backend)
            elif plain:
                set_class(item, StandIn)
            if op is ops.nonzero:
                self._note_guard(item.shape)
            if single and item._data.dtype.char == "d" and op is not ops.astype:
                self.promotions.setdefault(user_line(), op.op_type)
        if len(self.nodes) < MAX_NODES:
            super().record(op, inputs, attrs, output)
        elif self.obstacle is None:
            self.refuse(f"it runs more than {MAX_NODES:,} ops", "Write the loop with tape.scan.", user_line())

    def _check_error_state(self) -> None:
        self._error_state = error_state()
        if floating_point_errors_raise():
            remedy = "Test the results with np.isfinite instead."
            self.refuse("np.errstate makes floating-point errors raise", remedy, user_line())

    def returning(self, results: Sequence[Any], arguments: Sequence[Any]) -> None:
        if all(r is self or r.passive for r in local.context.recorders) and all(map(is_plain, arguments)):
            self.unwraps = True
            if is_tracked_elsewhere(results):
                self.refuse("a tape on another thread watches what it reads", "Close it first.", None, False)
                return
            for result in results:
                if isinstance(result, Tensor):
                    result._data  # noqa: B018 - a deferred tensor must be computed before its class is set
                    set_class(result, StandIn)

    def writing(self, target: Any, value: Any) -> None:
        super().writing(target, value)
        if target._key < self.start:
            self.meet(target)
        if isinstance(target, StandIn) and isinstance(value, Tensor) and not is_plain(value):
            self._check_untracked(value)
        found = self.inputs.get(id(target))
        if found is not None and found.array is not None:
            self._writing_argument(found)

    def _check_untracked(self, value: Tensor) -> None:
        if any(recorder.tracks(value) for recorder in local.context.recorders):
            leak(value, "Writing into an ndarray", "`a = a + t` for `a += t`, or an array from tape.numpy")

    def _writing_argument(self, written: Input) -> None:
        if not written.array.flags.writeable:
            raise ValueError("assignment destination is read-only")
        for other in self.inputs.values():
            if (
                other is not written
                and other.array is not None
                and np.shares_memory(other.array, written.array)
            ):
                self.refuse("it writes to an argument that overlaps another", "Pass a copy.", user_line())
                self._overlapping.append(defer(other.tensor, _Reread(written, other.array)))

    def exiting(self, tensor: Any, how: Exit) -> None:
        if how is Exit.RESULT or self.obstacle or (how is Exit.TEXT and self.is_printing()):
            return
        if (seen := self.guard(tensor)) is not None:
            self._note_guard(seen.tobytes())

    def _note_guard(self, seen: Any) -> Line:
        line = user_line()
        self.guards[line] = hash((self.guards.get(line, 0), seen))
        return line

    def is_printing(self) -> bool:
        """Whether text made now is only output, which needs no guard unless it comes back as a result."""
        printing = self.reads.is_printing()
        self.made_text |= printing
        return printing

    def compute(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """Apply one of Python's operators to numbers, now and in every later call."""
        numbers = [x for x in operands if type(x) is Number]
        try:
            value = function(*(x._data.value if type(x) is Number else x for x in operands))
        except Exception:
            for x in numbers:
                x._real_value()
            raise
        if len(self.source.lines) > MAX_NODES:
            self.refuse(f"it runs more than {MAX_NODES:,} ops", "Write the loop with tape.scan.", user_line())
            return value
        key = (function, *(x._data.name if type(x) is Number else repr(x) for x in operands))
        if key not in self._once:
            names = [x._data.name if type(x) is Number else self.source.constant(x) for x in operands]
            self._once[key] = self.source.let(f"{self.source.constant(function)}({', '.join(names)})")
        name = self._once[key]
        if type(value) not in (int, float):
            self.pin(name, value)
            return value
        if function.__name__ == "pow":
            self.source.require_type(name, type(value), "the type of a power")
        return number(value, name, self)

    def pin(self, name: str, value: Any) -> None:
        """The Python has seen the value of a number, so later calls must have the same."""
        if name not in self._once:
            self._once[name] = True
            subject = f"a number used at {self._note_guard(repr(value))}"
            if isinstance(value, tuple):
                self.source.require(f"repr({name}) == {self.source.constant(repr(value))}", subject)
            else:
                self.source.require_same(name, value, subject)

    def number_input(self, name: str, value: Any, dtype: np.dtype[Any]) -> Tensor:
        """A 0-d tensor with the value of a number."""
        if (name, dtype) not in self._once:
            if type(value) is float and dtype.kind in "fc" and dtype != _DOUBLE:
                return ops.astype(self.number_input(name, value, _DOUBLE), dtype=dtype)  # type: ignore[no-any-return]
            tensor, local_name = stand_in(dtype.type(value)), name
            if dtype != _NATURAL[type(value)]:
                local_name = self.source.let(f"{self.source.constant(dtype.type)}({name})")
            self._once[name, dtype] = self._add_input(tensor, local_name, tensor._data).tensor
        return self._once[name, dtype]  # type: ignore[no-any-return]


def is_tracked_elsewhere(values: Sequence[Any]) -> bool:
    """Whether a tape or an accumulator on another thread follows one of ``values``."""
    return any(r.tracks(x) for r in local.context.elsewhere() for x in values if isinstance(x, Tensor))


class _Reread:
    """The recipe of an argument whose memory was written through another argument."""

    def __init__(self, written: Input, array: Any) -> None:
        self.written, self.array, self.shape, self.dtype = written, array, array.shape, array.dtype

    def __call__(self) -> Any:
        self.written.array[...] = self.written.tensor._data
        return self.array.copy()


def _compute_deferred(x: Any, seen: set[int]) -> None:
    if isinstance(x, Tensor):
        x._data  # noqa: B018 - reading it computes it
    elif id(x) not in seen:
        seen.add(id(x))
        for item in (children(x) or {}).values():
            _compute_deferred(item, seen)
