"""Losses. ``reduction`` is ``"mean"``, ``"sum"`` or ``"none"``."""

import math

import numpy as np

from tape import ops
from tape.compositions import composite
from tape.errors import TapeValueError
from tape.gradients.partials import cast
from tape.nn._checks import integers, pick, probability, shaped
from tape.nn.activations import log_softmax, logsigmoid
from tape.numpy._arguments import as_array, as_inexact
from tape.ops.softmax import peak_of
from tape.tensors import Array, is_inexact


def _reduced(losses: Array, reduction: str, total_weight: Array = None) -> Array:
    if reduction == "mean":
        return losses.mean() if total_weight is None else losses.sum() / total_weight
    if reduction not in ("sum", "none"):
        raise TapeValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")
    return losses.sum() if reduction == "sum" else losses


def mse_loss(input: Array, target: Array, *, reduction: str = "mean") -> Array:
    """Squared differences. The shapes must be equal, since ``(n, 1)`` against ``(n,)`` is a common slip."""
    x = as_inexact(input)
    return _reduced(np.square(x - shaped(target, x.shape, "target")), reduction)


def binary_cross_entropy_with_logits(
    input: Array, target: Array, weight: Array = None, *, reduction: str = "mean", pos_weight: Array = None
) -> Array:
    """The cross-entropy of ``sigmoid(input)`` and the probabilities ``target``."""
    x = as_inexact(input)
    positive = cast(shaped(target, x.shape, "target"), x.dtype)
    negative = 1 - positive
    if pos_weight is not None:
        positive = positive * pos_weight
    losses = -(positive * logsigmoid(x) + negative * logsigmoid(-x))
    return _reduced(losses if weight is None else losses * weight, reduction)


def cross_entropy(
    input: Array,
    target: Array,
    weight: Array = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """The cross-entropy of ``softmax(input)`` and ``target``.

    Args:
        input: Logits of shape (classes,), (batch, classes) or (batch, classes, ...).
        target: Class numbers, shaped as ``input`` without its classes; or probabilities, shaped as ``input``.
        weight: A weight for each class.
        ignore_index: A class number that marks items to leave out.
        label_smoothing: The share of each target that is spread evenly over the classes.

    >>> import numpy as np, tape
    >>> print(f"{tape.nn.cross_entropy(tape.tensor(np.zeros((3, 10))), [7, 0, 2]):.4f}")
    2.3026
    """
    x, target = as_array(input), as_array(target)
    smoothing = probability(label_smoothing, "label_smoothing")
    if not x.ndim or not is_inexact(x.dtype):
        raise TapeValueError(
            f"input must be floats with an axis of classes, not {x.dtype} of shape {x.shape}."
        )
    axis = min(1, x.ndim - 1)
    classes, items = x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :]
    if weight is not None:
        weight = cast(shaped(weight, (classes,), "weight"), x.dtype)
    if target.shape == x.shape:
        shares = _last(cast(target, x.dtype), axis) * (1 - smoothing) + smoothing / classes
        return _reduced(
            _against_shares(_last(x, axis), shares if weight is None else shares * weight), reduction
        )
    labels = integers(shaped(target, items, f"For input of shape {x.shape}, target"), "target")
    rows = _last(x, axis)
    if len(items) != 1:
        rows, labels = rows.reshape(math.prod(items), classes), labels.reshape(-1)
    counted = labels != ignore_index
    labels = labels * counted
    if weight is None and not smoothing and reduction in ("mean", "sum"):
        total = _total(rows, labels, counted)
        return total if reduction == "sum" else total / counted.astype(x.dtype).sum()
    losses, counts = _against_labels(rows, labels, counted, weight, smoothing)
    return _reduced(losses.reshape(items) if reduction == "none" else losses, reduction, counts.sum())


def _last(x: Array, axis: int) -> Array:
    return x if axis == x.ndim - 1 else ops.transpose(x, axes=(0, *range(2, x.ndim), 1))


def _against_shares(x: Array, shares: Array) -> Array:
    logs = log_softmax(x)
    # A class that is ruled out on both sides adds nothing, rather than 0 * inf.
    return -(shares * ops.where((shares == 0) & np.isinf(logs), 0, logs)).sum(-1)


def _against_labels(
    rows: Array, labels: Array, counted: Array, weight: Array = None, smoothing: float = 0
) -> tuple[Array, Array]:
    """Each row's loss, and its weight in the mean."""
    shifted = rows - peak_of(rows, (1,))
    log_total = np.log(np.exp(shifted).sum(1))
    losses = log_total - pick(shifted, np.arange(len(labels)), labels, name="target")
    counts = counted.astype(rows.dtype)
    if weight is not None:
        counts = counts * pick(weight, labels, name="target")
        losses = losses * counts
    if smoothing:
        every = log_total[:, None] - shifted
        losses = (1 - smoothing) * losses + smoothing * (every if weight is None else every * weight).mean(1)
    return ops.where(counted, losses, 0), counts


@composite
def _total(rows: Array, labels: Array, counted: Array) -> Array:
    return _against_labels(rows, labels, counted)[0].sum()
