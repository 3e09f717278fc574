"""``einsum`` as transposes, sums and matrix products, planned once for each set of shapes."""

import math
import string
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tape import ops, views
from tape.errors import TapeValueError
from tape.numpy._arguments import Shape, as_array, as_dtype, common_dtype
from tape.numpy._products import arranged, matmul
from tape.numpy._protocols import check_cast, constant, deliver, implements
from tape.numpy._shapes import diagonal_view
from tape.tensors import Array, Tensor

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
Sizes = dict[str, int]
Step = Callable[..., Array]


def _parse(subscripts: str, shapes: Sequence[Shape]) -> tuple[list[str], str]:
    """The labels of each operand and of the output, with letters in place of ``...``."""
    np.einsum(subscripts, *(np.zeros((1,) * len(shape)) for shape in shapes))  # NumPy checks the syntax
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    counts = [len(shape) - len(term.replace("...", "")) for term, shape in zip(terms, shapes)]
    spare = "".join(letter for letter in _LETTERS if letter not in subscripts)[: max(counts)]
    if not arrow:
        output = "..." + "".join(sorted(x for x in inputs if x.isalpha() and inputs.count(x) == 1))
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, counts)]
    return terms, output.replace("...", spare)


def _sizes(terms: Sequence[str], shapes: Sequence[Shape]) -> Sizes:
    sizes: Sizes = {}
    for term, shape in zip(terms, shapes):
        for label, length in zip(term, shape):
            known = sizes.get(label, 1)
            if length != shape[term.index(label)] or (length != known and 1 not in (length, known)):
                raise TapeValueError(
                    f"In einsum, the label {label!r} has different lengths in shapes {shapes}."
                )
            sizes[label] = known if length == 1 else length
    return sizes


def _summed(x: Array, axes: Shape) -> Array:
    return as_dtype(ops.sum(x, axis=axes, keepdims=False), x.dtype) if axes else x


def _simplify(term: str, shape: Shape, sizes: Sizes, needed: str) -> tuple[Step, str]:
    """Take an operand's diagonals, and sum over the labels that it alone has or that it broadcasts."""
    lengths, diagonals = dict(zip(term, shape)), []
    while repeated := next((label for label in term if term.count(label) > 1), None):
        first = term.index(repeated)
        diagonals.append((first, term.index(repeated, first + 1)))
        term = term.replace(repeated, "", 2) + repeated
    kept = "".join(label for label in term if label in needed and lengths[label] == sizes[label])
    axes = tuple(i for i, label in enumerate(term) if label not in kept)

    def step(x: Array) -> Array:
        for pair in diagonals:
            x = diagonal_view(x, 0, *pair, writeable=True)
        return _summed(x, axes)

    return step, kept


def _contract(left: str, right: str, sizes: Sizes, needed: str) -> tuple[Step, str]:
    """Multiply two operands, and sum over the labels that nothing later needs."""
    batch = "".join(label for label in left if label in right and label in needed)
    inner = "".join(label for label in left if label in right and label not in needed)
    rows = "".join(label for label in left if label not in right)
    columns = "".join(label for label in right if label not in left)
    labels = batch + rows + columns

    def size(group: str) -> int:
        return math.prod(sizes[label] for label in group)

    if not inner or (batch and size(rows) == size(columns) == 1):  # nothing here for BLAS
        order = labels + inner
        axes = tuple(range(len(labels), len(order)))
        a, b = (
            (
                tuple(term.index(x) for x in order if x in term),
                tuple(sizes[x] if x in term else 1 for x in order),
            )
            for term in (left, right)
        )
        return lambda x, y: _summed(np.multiply(arranged(x, *a), arranged(y, *b)), axes), labels

    def as_matrices(term: str, *groups: str) -> tuple[Shape, Shape]:
        lengths = [size(group) for group in groups if group or batch]
        return tuple(map(term.index, batch + "".join(groups))), (*map(sizes.__getitem__, batch), *lengths)

    a, b = as_matrices(left, rows, inner), as_matrices(right, inner, columns)
    shape = tuple(sizes[label] for label in labels)
    return lambda x, y: arranged(matmul(arranged(x, *a), arranged(y, *b)), (), shape), labels


def _pairs(terms: Sequence[str], output: str, sizes: Sizes) -> list[Shape]:
    """Which two operands to multiply at each step. Their product goes to the end of the list."""
    if len(terms) < 3:
        return [(0, 1)] * (len(terms) - 1)
    ghosts = [np.broadcast_to(0.0, [max(sizes[label], 1) for label in term]) for term in terms]
    path = np.einsum_path(f"{','.join(terms)}->{output}", *ghosts, optimize=("greedy", 2**62))[0][1:]
    if all(len(pair) == 2 for pair in path):
        return [tuple(sorted(pair)) for pair in path]
    return [(0, 1)] * (len(terms) - 1)


@lru_cache(maxsize=1024)
def _plan(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[Step], list[tuple[Shape, Step]], Shape]:
    """A step for each operand, a step for each pair, and the last transpose."""
    given, output = _parse(subscripts, shapes)
    sizes = _sizes(given, shapes)
    full = ["".join(x for x, n in zip(term, shape) if n == sizes[x]) for term, shape in zip(given, shapes)]
    singles, terms, products = [], [], []
    for i, (term, shape) in enumerate(zip(given, shapes)):
        step, labels = _simplify(term, shape, sizes, "".join([output, *full[:i], *full[i + 1 :]]))
        singles.append(step)
        terms.append(labels)
    for pair in _pairs(terms, output, sizes):
        right, left = terms.pop(pair[1]), terms.pop(pair[0])
        step, labels = _contract(left, right, sizes, "".join([output, *terms]))
        products.append((pair, step))
        terms.append(labels)
    return singles, products, tuple(map(terms[0].index, output))


def _from_sublists(operands: Sequence[Any]) -> tuple[Any, ...]:
    """``einsum(a, [0, 1], b, [1], [0])`` as ``einsum("AB,B->A", a, b)``."""

    def spell(labels: Sequence[Any]) -> str:
        return "".join("..." if label is ... else _LETTERS[label] for label in labels)

    output = f"->{spell(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(spell, operands[1::2])) + output, *operands[: len(operands) // 2 * 2 : 2]


@implements(np.einsum)
def einsum(
    *operands: Any, out: Array = None, optimize: Any = False, dtype: Any = None, order: str = "K",
    casting: str = "safe",
) -> Array:  # fmt: skip
    subscripts, *given = operands if isinstance(operands[0], str) else _from_sublists(operands)
    arrays = [*map(as_array, given)]
    singles, products, axes = _plan(subscripts, tuple([x.shape for x in arrays]))
    if dtype is not None or len({x.dtype for x in arrays}) > 1:
        dtype = common_dtype(*arrays) if dtype is None else dtype
        for x in arrays:
            check_cast(x.dtype, dtype, casting)
        arrays = [as_dtype(x, dtype) for x in arrays]
    arrays = [step(x) for step, x in zip(singles, arrays)]
    for (first, second), step in products:
        right = arrays.pop(second)
        arrays.append(step(arrays.pop(first), right))
    result = arrays[0] if axes or products else ops.identity(arrays[0])
    if axes and (not products or axes != tuple(range(len(axes)))):
        result = views.view(ops.transpose, result, {"axes": axes})
    return deliver(result, out, casting)


@constant(np.einsum_path)
def einsum_path(*operands: Any, **options: Any) -> Any:
    shaped = [np.broadcast_to(0.0, x.shape) if isinstance(x, Tensor) else x for x in operands]
    return np.einsum_path(*shaped, **options)
