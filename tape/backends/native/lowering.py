"""The state that rules share while they turn a graph's nodes into steps.

Every computed value gets a buffer and a statement that fills it. It may also keep its formula as a
recipe, which readers use in place of the buffer; a statement that nobody reads is dropped later.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from math import copysign
from typing import Any

from tape.backends.native.steps import HEAVY, Expr, Statement, Step, literal, load
from tape.backends.native.views import DType, Shape, View, allocate, axis_order, constant_view
from tape.graph import Graph, Node, Value

_MAX_RECIPE_COST, _MAX_RECIPE_LOADS = 128, 12
_RECOMPUTE_FROM_BYTES = 16 * 1024
_LITERALS = (0, 1, -1, 2)  # Other numbers are loaded, so that loops that differ only in them share code.


class Unsupported(Exception):
    """A rule leaves its node to the host."""


@dataclass(eq=False, slots=True)
class InterleavedNode(Node):
    """A node whose complex operands, those in ``interleaved``, are real with a last axis of length two."""

    interleaved: Collection[Value] = ()


def is_emitted(dtype: DType) -> bool:
    """Whether generated loops compute in this dtype."""
    return dtype.char in "?bBhHiIlLqQfd"


def native(dtype: DType) -> DType:
    """The dtype in the machine's byte order, which is how every buffer holds it."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def uniform(value: Value) -> Any:
    """The one number that a constant holds throughout, or None."""
    array = value.constant
    if array is None or not array.size or (array.size > 1 and any(array.strides)):
        return None
    return array.item(0)


class Lowering:
    """The steps so far, and where each value is."""

    def __init__(self, graph: Graph) -> None:
        self.steps: list[Step] = []
        self.host_ops: list[str] = []
        self.position = 0
        self.outputs = set(graph.outputs)
        self.updated = {node.inputs[0] for node in graph.nodes if node.op_type in ("setitem", "add_at")}
        self.interleaved = {
            v for node in graph.nodes if isinstance(node, InterleavedNode) for v in node.inputs
        }
        self.uses = Counter([v for node in graph.nodes for v in set(node.inputs)] + graph.outputs)
        self.memo: dict[Any, Any] = {}  # For rules to share work between nodes.
        self._last_use = {v: i for i, node in enumerate(graph.nodes) for v in node.inputs}
        self._last_use |= dict.fromkeys(graph.outputs, len(graph.nodes))
        self._views: dict[Value, View] = {}
        self._recipes: dict[Value, Expr] = {}

    def bind(self, value: Value, view: View, recipe: Expr | None = None) -> None:
        """Note that ``view`` holds ``value``, and that ``recipe`` would compute it."""
        if view.shape != value.shape or view.buffer.dtype != native(value.dtype):
            raise AssertionError(f"{value} was lowered to {view}")
        self._views[value] = view
        view.buffer.last_use = max(view.buffer.last_use, self._last_use.get(value, -1))
        if recipe and self._is_worth_keeping(value, view, recipe):
            self._recipes[value] = recipe

    def _is_worth_keeping(self, value: Value, view: View, recipe: Expr) -> bool:
        if not recipe.cost:
            return True
        if self.uses[value] == 1:
            return recipe.cost <= _MAX_RECIPE_COST and len(recipe.leaves) <= _MAX_RECIPE_LOADS
        if recipe.cost >= HEAVY or view.buffer.nbytes < _RECOMPUTE_FROM_BYTES or value in self.outputs:
            return False
        streamed = sum(v.buffer.dtype.itemsize for v in set(recipe.views) if not v.repeats)
        return streamed <= value.dtype.itemsize

    def peek(self, value: Value) -> View:
        """Where a value would be, without asking that it be stored."""
        if value not in self._views:
            assert value.constant is not None
            self._views[value] = constant_view(value.constant)
        return self._views[value]

    def view(self, value: Value) -> View:
        """The value in memory."""
        view = self.peek(value)
        view.buffer.stored = True
        return view

    def _recipe(self, value: Value, change: Callable[[View], View | None], moved: View | None) -> Expr | None:
        recipe, view = self._recipes.get(value), self.peek(value)
        if not recipe or view.buffer.stored or not recipe.is_current:
            return None
        if moved is view:
            return recipe
        if moved and recipe.cost and 1 < view.size < moved.size:
            return None  # Broadcasting a formula would compute each element many times.
        return recipe.through(change)

    def read_through(self, value: Value, change: Callable[[View], View]) -> Expr:
        """The formula for a value as seen through a change of view."""
        number = uniform(value)
        if number in _LITERALS and (number or copysign(1, number) > 0):
            return literal(number, native(value.dtype))
        moved = change(self.peek(value))
        return self._recipe(value, change, moved) or load(moved)

    def read(self, value: Value, shape: Shape) -> Expr:
        """The formula for a value, broadcast to ``shape``."""
        return self.read_through(value, lambda view: view.broadcast(shape))

    def alias(self, result: Value, source: Value, change: Callable[[View], View | None]) -> None:
        """Make ``result`` a view of ``source``, or of a copy in C order if ``change`` refuses."""
        moved = change(self.peek(source))
        if moved:
            self.bind(result, moved, self._recipe(source, change, moved))
            return
        copy = change(self.store(self.read(source, source.shape), source.shape, range(len(source.shape))))
        assert copy
        self.bind(result, copy)

    def allocate(self, value: Value, order: Sequence[int] | None = None) -> View:
        """A new buffer for a value. Results of the graph are in C order whatever ``order`` says."""
        return allocate(value.shape, native(value.dtype), None if value in self.outputs else order)

    def define(self, value: Value, formula: Expr) -> None:
        """Compute a value element by element."""
        view = self.allocate(value, axis_order(value.shape, formula.views))
        self.assign(view, formula)
        self.bind(value, view, formula)

    def store(self, formula: Expr, shape: Shape, order: Sequence[int] | None = None) -> View:
        """Compute a formula into a new buffer."""
        view = allocate(shape, formula.dtype, axis_order(shape, formula.views) if order is None else order)
        self.assign(view, formula)
        return view

    def assign(self, target: View, formula: Expr, **options: Any) -> None:
        """Add a statement, unless it has no elements."""
        if 0 not in target.shape:
            self.steps.append(Statement(target, formula, **options))

    def take_over(self, value: Value, result: Value, order: list[int] | None) -> View:
        """Memory that holds ``value`` and may be written: its own if this node is its last reader.

        A copy keeps the layout, or if there is none takes ``order``.
        """
        view = self.peek(value)
        buffer = view.buffer
        is_free = buffer.writable and buffer.last_use <= self.position
        if is_free and view.size == buffer.size and not view.repeats:
            return view
        formula = self.read(value, value.shape)
        copy = self.allocate(
            result,
            axis_order(value.shape, formula.views) if any(not v.repeats for v in formula.views) else order,
        )
        self.assign(copy, formula)
        return copy
