"""What a graph is lowered to: statements, which fuse into loops, and products and calls."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tape.backends.native.emit.ir import Function
from tape.backends.native.views import Buffer, DType, Shape, View

BOOL, INDEX = np.dtype(bool), np.dtype(np.int64)
NOWHERE = Buffer(INDEX, 0, np.empty(0, INDEX), writable=False)
"""The buffer of a ``"position"`` expression, whose view gives numbers and is never read."""

HEAVY = 12
"""The cost from which an op is never computed twice."""


class Expr:
    """The formula for one element. Every view in it has the shape of the statement that holds it.

    The leaves are ``"load"`` and ``"position"`` (of a view) and ``"literal"``. A ``"gather"`` loads
    from its view at the further offset that its argument gives.
    """

    __slots__ = ("args", "cost", "detail", "dtype", "leaves", "op", "version", "view")

    def __init__(
        self,
        op: str,
        dtype: DType,
        args: tuple[Expr, ...] = (),
        view: View | None = None,
        detail: Hashable = None,
    ) -> None:
        self.op, self.dtype, self.args, self.view, self.detail = op, dtype, args, view, detail
        self.version = view.buffer.version if view else 0
        self.cost = op_cost(op)
        self.leaves: tuple[tuple[View, int, str], ...] = ((view, self.version, op),) if view else ()
        for arg in args:
            self.cost += arg.cost
            self.leaves += arg.leaves

    @property
    def views(self) -> list[View]:
        """The views that it reads."""
        return [view for view, _, op in self.leaves if op != "position"]

    @property
    def is_current(self) -> bool:
        """Whether nothing that it reads has been overwritten since it was made."""
        return all(view.buffer.version == version for view, version, _ in self.leaves)

    def through(self, change: Callable[[View], View | None]) -> Expr | None:
        """The formula with ``change`` applied to each view, or None if one refuses."""
        if not self.leaves:
            return self
        view = self.view and change(self.view)
        args = [moved for arg in self.args if (moved := arg.through(change))]
        if len(args) < len(self.args) or (self.view and not view):
            return None
        return Expr(self.op, self.dtype, tuple(args), view, self.detail)


_COSTS = {"load": 0, "literal": 0, "position": 0, "divide": 8, "sqrt": 14, "gather": 6, "ufunc": 60}
_COSTS |= dict.fromkeys(("exp", "expm1", "hypot", "floor_divide", "remainder", "fmod"), 24)
_COSTS |= dict.fromkeys(
    ("log", "log1p", "tanh", "tanh_slope", "expit", "sin", "cos", "sinh", "cosh", "exp2", "exp10"), 36
)
_COSTS |= dict.fromkeys(("arctan", "arctan2", "arcsin", "arccos", "arctanh", "log2", "log10"), 48)
_COSTS |= dict.fromkeys(("xlogy", "xlog1py", "entr", "rel_entr", "logit"), 48)
_COSTS |= dict.fromkeys(
    ("logaddexp", "logaddexp2", "erf", "erfc", "ndtr", "tan", "arcsinh", "arccosh", "log_expit"), 64
)
_COSTS |= dict.fromkeys(("gammaln", "psi", "power", "float_power", "cbrt", "log_ndtr"), 110)


def op_cost(op: str) -> int:
    """Roughly an op's time, in simple vector instructions."""
    return _COSTS.get(op, 1)


def load(view: View) -> Expr:
    """The elements of a view."""
    return Expr("load", view.buffer.dtype, (), view)


def position(shape: Shape, axis: int) -> Expr:
    """Each element's index along an axis."""
    steps = tuple(int(a == axis and extent > 1) for a, extent in enumerate(shape))
    return Expr("position", INDEX, view=View(NOWHERE, shape, steps))


def literal(number: Any, dtype: DType) -> Expr:
    """A number that is written into the code."""
    return Expr("literal", dtype, detail=dtype.type(number).item())


def cast(x: Expr, dtype: DType) -> Expr:
    """Convert as ``astype`` does."""
    if x.op == "cast" and x.dtype == INDEX and x.args[0].dtype == np.int32:
        x = x.args[0]  # Widening it changed no value.
    if x.dtype == dtype:
        return x
    return literal(x.detail, dtype) if x.op == "literal" and x.detail in (0, 1) else Expr("cast", dtype, (x,))


def apply(op: str, *args: Expr) -> Expr:
    """An op whose result has the dtype of its last argument."""
    return Expr(op, args[-1].dtype, args)


def compare(op: str, *args: Expr) -> Expr:
    """An op whose result is boolean."""
    return Expr(op, BOOL, args)


@dataclass(eq=False, slots=True)
class Statement:
    """``target[i] = value[i]`` for every index of the target's shape.

    With ``combine``, the values that meet in one element of a broadcast target are reduced by that op;
    with ``running`` too, each partial result along that axis is stored. ``scatter`` is a further offset
    into the target, and such stores happen in C order; but if it ``is_apart``, each index of the first axis has
    memory of its own.
    """

    target: View
    value: Expr
    combine: str | None = None
    running: int | None = None
    scatter: Expr | None = None
    is_apart: bool = False

    @property
    def reads(self) -> list[View]:
        """The views that it reads."""
        return self.value.views + self.scatter.views if self.scatter else self.value.views

    @property
    def writes(self) -> list[View]:
        """The views that it writes."""
        return [self.target]


class Routine(Hashable, Protocol):
    """All that decides the code of one function ``(arguments, bases, task, thread) -> failed``."""

    def emit(self, f: Function) -> None:
        """Write the function's body."""


@dataclass(eq=False, slots=True)
class Call:
    """One row of a program's table. It holds ``reads``, ``writes``, ``objects`` and ``numbers``, in order."""

    routine: Routine
    reads: Sequence[View]
    writes: Sequence[View]
    work: float = 0  # Roughly in cycles.
    tasks: int = 1
    can_fail: bool = False
    objects: Sequence[Any] = ()  # Passed by address: a program's table, a routine or a Python callable.
    numbers: Sequence[int] = ()
    may_overwrite: Sequence[tuple[Buffer, Buffer]] = ()  # A result, and an operand whose memory it may take.


@dataclass(eq=False, slots=True)
class Product:
    """``c = a @ b + addend`` for stacks of matrices. The rows of ``c`` and the addend are contiguous."""

    a: View
    b: View
    c: View
    addend: View | None = None

    @property
    def reads(self) -> list[View]:
        """The views that it reads."""
        return [self.a, self.b, self.addend] if self.addend else [self.a, self.b]

    @property
    def writes(self) -> list[View]:
        """The views that it writes."""
        return [self.c]

    def cubes(self) -> list[View]:
        """``a``, ``b``, ``c`` and any addend, all over the axes (batch, rows, depth, columns)."""
        axis, shape = len(self.a.shape), (*self.a.shape, self.b.shape[-1])
        places = [(self.a, axis), (self.b, axis - 2), (self.c, axis - 1), (self.addend, axis - 1)]
        return [view.insert(place).broadcast(shape) for view, place in places if view]

    @staticmethod
    def from_cubes(cubes: Sequence[View]) -> Product:
        """The inverse of ``cubes``."""
        axis = len(cubes[0].shape) - 1
        places = zip(cubes, (axis, axis - 2, axis - 1, axis - 1))
        return Product(*(view.pick([a for a in range(axis + 1) if a != place]) for view, place in places))


Step = Statement | Product | Call


@dataclass(eq=False, slots=True)
class Program:
    """Calls in order, with a place for each temporary buffer in an arena."""

    calls: list[Call]
    places: dict[Buffer, tuple[int, int]]  # The slot of a base address, and a byte offset from it.
    arena_bytes: int
    host_ops: list[str]

    @property
    def work(self) -> float:
        """Roughly the cycles that a run takes."""
        return sum(call.work for call in self.calls)


ABSOLUTE_SLOT, ARENA_SLOT, FIRST_SLOT = range(3)
"""A run's base addresses are null (for constants), the arena, each input and each output."""
