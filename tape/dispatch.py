"""Running one op: on the backend of its inputs, and then past the active recorders."""

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import numpy as np

from tape import registry
from tape.context import differentiating, local
from tape.errors import NotNumericError, translate
from tape.postponed import Postponed, value_of
from tape.tensors import Array, Placed, Tensor, wrap


class Family(Enum):
    """How an op depends on its inputs, from which its forward rule and its ``vmap`` rule follow."""

    ELEMENTWISE = "elementwise"  # broadcasts its inputs; each output element depends on one of each
    REDUCTION = "reduction"  # one input, with the attributes axis (a sorted tuple) and keepdims
    MOVE = "move"  # linear, and only rearranges elements
    LINEAR = "linear"  # linear in all its differentiable inputs together
    BILINEAR = "bilinear"  # linear in each of two inputs
    GENERAL = "general"  # forward mode transposes the backward rule


class Op:
    """A primitive. Call it with its inputs by position and its attributes by keyword.

    If no input is a tensor, the result is the kernel's own, so a formula made of ops also serves
    plain ndarrays.

    Args:
        op_type: NumPy's name for the op.
        kernel: Its definition on ndarrays. It returns a tuple if there are several outputs.
        inputs: Names by which rules ask for the inputs. A last ``*name`` takes all the rest.
        constant: The derivative is zero wherever it exists, so nothing is recorded.
        linear: An elementwise op or reduction whose rules never multiply by an input's value.
        discards: A move that can leave elements of its first input out.
        core_dims: For a stack of problems, as in ``linalg``: how many trailing axes of each input
            make one problem. ``vmap`` needs this, or an attribute named ``axis`` or ``axes``, or a
            rule of its own.
        built_in: False for the ops of users, whose rules are looked up as late as possible.
    """

    def __init__(
        self,
        op_type: str,
        kernel: Callable[..., Any],
        family: Family = Family.GENERAL,
        inputs: str = "x",
        *,
        constant: bool = False,
        linear: bool = False,
        discards: bool = False,
        core_dims: tuple[int, ...] | None = None,
        built_in: bool = True,
    ) -> None:
        self.op_type = op_type
        self.kernel = kernel
        self.family = family
        self.input_names = inputs.split()
        self.constant = constant
        self.linear = linear or family in (Family.MOVE, Family.LINEAR)
        self.discards = discards
        self.core_dims = core_dims
        self.built_in = built_in
        # What runs on the data of tensors, and on plain arrays: the kernel, or a faster equal of it.
        self.eager = self.plain = kernel
        # The same on tensors, in ops that native code has, where it would otherwise call the kernel.
        self.formula: Callable[..., Array] | None = None
        # A twin whose eager kernel overwrites the first input; see `overwrite`.
        self.in_place: Op | None = None
        self.destroys = False
        # Set on the op of one call to a custom function, in place of a rule in the registry.
        self.rule: Callable[..., Any] | None = None
        # For an op that contains others: its rule takes and gives ``Masked`` gradients.
        self.keeps_masks = False
        self.plans: dict[int, Any] = {}
        self.paths: dict[int, Callable[..., Array]] = {}  # by the number of inputs
        if built_in:
            registry.built_in_ops.add(op_type)
            OPS.setdefault(op_type, self)

    def __repr__(self) -> str:
        return f"<op {self.op_type}>"

    def __call__(self, *inputs: Array, **attrs: Any) -> Array:
        return (self.paths.get(len(inputs)) or _new_path(self, len(inputs)))(inputs, attrs)


OPS: dict[str, Op] = {}
"""The built-in ops by ``op_type``."""

PLAIN_TYPES = {np.ndarray, bool, int, float, complex, *np.sctypeDict.values()} - {
    np.object_, np.str_, np.bytes_, np.void, np.datetime64, np.timedelta64,
}  # fmt: skip
"""Types that a kernel takes as they are."""

converters: list[Callable[[Any], Array]] = []
"""``tape.numpy`` puts here its conversion of lists that may hold tensors."""


writers: list[Callable[..., Callable[..., Array]]] = []
"""``tape.recording.shortcuts`` puts here what writes out the eager path for one op."""

INFIX: dict[Any, str] = {operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/"}
"""The eager kernels that generated code can spell as an operator, which saves a call."""

large_shapes: set[tuple[int, ...]] = set()
"""The shapes that the large ops of recurring tapes take. An op that is given one may be worth native code."""

for_large: list[Callable[..., Any]] = []
"""``tape.compiler`` puts here what runs such an op."""

on_devices: list[Callable[..., Array]] = []
"""``tape.placement`` puts here how it runs an op whose inputs are on a device."""


def as_operand(x: Any) -> Array:
    """``x`` as a tensor, an ndarray or a scalar. Python scalars stay weak."""
    if type(x) in PLAIN_TYPES or isinstance(x, Tensor):
        return x
    if isinstance(x, (list, tuple)):
        return converters[0](x)
    if isinstance(x, (np.ma.MaskedArray, np.matrix)):
        raise NotNumericError(
            f"A {type(x).__name__} has its own arithmetic, which Tape does not follow. Pass np.asarray(x), "
            "and apply any mask with np.where."
        )
    return numeric(np.asarray(x), x)


foreign: list[Callable[..., Array]] = [lambda op, inputs, attrs: apply(op, [*map(as_operand, inputs)], attrs)]
"""How to run an op that has a list or another library's array as an input; ``tape.numpy`` refines it."""


def numeric(array: Any, source: Any) -> Any:
    """``array``, once it is known to hold numbers."""
    if array.dtype.kind in "OUSMmT" or array.dtype.names:
        raise NotNumericError(
            f"Tensors hold numbers, but this {type(source).__name__} gives dtype {array.dtype}. "
            "Convert it to a numeric array first."
        )
    return array


def apply(op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Array:
    """Run ``op`` and offer it to the recorders."""
    return (op.paths.get(len(inputs)) or _new_path(op, len(inputs)))(inputs, attrs)


def _new_path(op: Op, count: int) -> Callable[..., Array]:
    if local.context.postponer:  # a recording takes the general path, so none is written for it
        return functools.partial(apply_generally, op)
    return op.paths.setdefault(count, writers[0](op, count))


def entry_point(op: Op, reflected: bool = False) -> Callable[..., Array]:
    """The fastest way to call an op without attributes. With ``reflected``, it takes its inputs in reverse."""
    order = range(len(op.input_names))[:: -1 if reflected else 1]

    # It is written on first use, when the op has its rules, and then turns into that very function.
    def first(inputs: tuple[Any, ...]) -> Array:
        if local.context.postponer and len(inputs) == len(order):
            return apply_generally(op, inputs[:: order.step], {})
        written: Any = writers[0](op, len(order), order)
        entry.__globals__.update(written.__globals__)
        entry.__code__ = written.__code__
        return entry(*inputs)

    code = compile("lambda *inputs: first(inputs)", __file__, "eval")
    entry = eval(code, {"__name__": __name__, "first": first})
    return entry  # type: ignore[no-any-return]


def apply_generally(op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Array:
    """``apply`` for any inputs and any recorders."""
    values = []
    plain, postponed = True, False
    kernel = op.eager
    for x in inputs:
        if isinstance(x, Tensor):
            plain = False
            x = x._data
            if isinstance(x, Placed):
                return apply_placed(op, inputs, attrs)
            postponed = postponed or type(x) is Postponed
        elif type(x) is complex:  # as an operator's left operand it would turn np.float64 into its own type
            kernel = op.kernel
        elif type(x) not in PLAIN_TYPES:
            return foreign[0](op, inputs, attrs)
        values.append(x)
    postponer = None if plain else local.context.postponer
    if postponer and (result := postponer.on_host(op, kernel, inputs, values, attrs)) is not None:
        return output_of(op, inputs, attrs, result)
    if postponed:
        values = list(map(value_of, values))
    try:
        if plain:
            return op.plain(*values, **attrs)
        result = kernel(*values, **attrs)
    except Exception as error:
        raise failure(op, inputs, error) from error.__cause__
    return output_of(op, inputs, attrs, result)


def output_of(op: Op, inputs: Sequence[Any], attrs: dict[str, Any], result: Any) -> Array:
    """Wrap what a kernel returned, and offer the op to the recorders."""
    output = tuple(map(wrap, result)) if isinstance(result, tuple) else wrap(result)
    offer(op, inputs, attrs, output)
    return output


def offer_elsewhere(inputs: Sequence[Any], output: Any) -> None:
    """Let tapes on other threads see that a value of theirs was used where they cannot record."""
    for recorder in local.context.elsewhere():
        recorder.record_elsewhere(inputs, output)


def apply_placed(op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Array:
    """``apply`` when an input is on a device or batched."""
    deepest, depth = None, 0
    for x in inputs:
        if isinstance(x, Tensor):
            if isinstance(data := x._data, Placed) and data.depth > depth:
                deepest, depth = data, data.depth
        elif type(x) not in PLAIN_TYPES:
            return foreign[0](op, inputs, attrs)
    return on_devices[0](op, inputs, attrs) if deepest is None else deepest.apply(op, inputs, attrs)


def offer(op: Op, inputs: Sequence[Any], attrs: dict[str, Any], output: Any, start: int = 0) -> None:
    """Tell the recorders, from position ``start`` on, about an op that has run."""
    context = local.context
    for recorder in context.recorders[start:]:
        recorder.record(op, inputs, attrs, output)
    if len(differentiating) > (1 if context.open else 0):
        offer_elsewhere(inputs, output)


def failure(op: Op, inputs: Sequence[Any], error: Exception) -> Exception:
    """The error to raise when the kernel of ``op`` fails."""
    if not op.built_in:
        return error
    shapes = ", ".join(str(getattr(x, "shape", ())) for x in inputs)
    if "broadcast" in str(error) or "core dimension" in str(error):
        error.args = (f"{str(error).strip()}. Reshape or transpose an operand so that the shapes agree.",)
    translated = translate(error, f"{op.op_type} of shapes {shapes}")
    translated.__suppress_context__ = True
    return translated


def is_exclusive(tensor: Tensor) -> bool:
    """Whether no other tensor, view or tape can see the memory of ``tensor``."""
    # The two references are the tensor's and the argument's.
    return (
        type(tensor._data) is np.ndarray
        and sys.getrefcount(tensor._data) == 2
        and tensor._data.base is None
        and tensor._data.flags.writeable
    )


def overwrite(op: Op, target: Array, *inputs: Array, **attrs: Any) -> Array:
    """Run ``op``, reusing the memory of ``target`` if possible. The caller must drop ``target``."""
    if op.in_place is not None and isinstance(target, Tensor):
        for recorder in local.context.recorders:
            recorder.writing(target, inputs[0])
        if is_exclusive(target) or (isinstance(target._data, Placed) and sys.getrefcount(target._data) == 2):
            op = op.in_place
    return apply(op, (target, *inputs), attrs)


def with_in_place(op: Op, kernel: Callable[..., Any]) -> Op:
    """Give ``op`` a twin that computes the same with ``kernel``, which overwrites its first input."""
    twin = op.in_place = Op(op.op_type, op.kernel, op.family, " ".join(op.input_names), discards=op.discards)
    twin.eager, twin.destroys = kernel, True
    return op
