"""Checks on what users ask of tapes, accumulators and transforms."""

from typing import Any

from tape import nests
from tape.creation import like, tensor, used
from tape.errors import TapeRuntimeError, TapeTypeError, TapeValueError, user_line
from tape.gradients.partials import cast
from tape.tensors import Tensor, is_inexact


def check_source(x: Any, root: str, structure: nests.Structure, position: int) -> None:
    """Raise unless ``x``, a leaf of the argument ``root``, is something to differentiate by."""
    if not isinstance(x, Tensor):
        raise TapeTypeError(
            f"{nests.leaf_name(root, structure, position)} is {kind_of(x)}, whose uses cannot be recorded. "
            "Wrap it with tape.tensor or tape.Variable, and compute with that."
        )
    if not is_inexact(x.dtype):
        raise TapeTypeError(
            f"{nests.leaf_name(root, structure, position)} has dtype {x.dtype}, and an integer or boolean "
            "has no gradient. Make it a float: write 3.0 for 3, or use .astype(float)."
        )


def matching(given: Any, value: Tensor, root: str, structure: nests.Structure, position: int) -> Tensor:
    """``given``, a leaf of the argument ``root``, as a tangent or a gradient for ``value``."""
    result = used(given) if isinstance(given, Tensor) else tensor(given, device=value.device)
    if result.shape != value.shape:
        raise TapeValueError(
            f"{nests.leaf_name(root, structure, position)} has shape {result.shape}, "
            f"but must have the shape of the value that it belongs to, {value.shape}."
        )
    if result.dtype.kind == "c" and value.dtype.kind != "c":
        raise TapeTypeError(
            f"{nests.leaf_name(root, structure, position)} is complex, but the value that it belongs to is real."
        )
    return like(cast(result, value.dtype), value)  # type: ignore[no-any-return]


def check_unconnected(mode: str) -> None:
    if mode not in ("zero", "none", "raise"):
        raise TapeValueError(f"unconnected_gradients must be 'zero', 'none' or 'raise', not {mode!r}.")


def kind_of(x: Any) -> str:
    return f"a tensor of dtype {x.dtype}" if isinstance(x, Tensor) else f"a plain {type(x).__name__}"


def computed_too_late(recorder: str) -> Exception:
    return TapeValueError(
        f"The target was computed after the {recorder}'s block had ended, so it was not recorded. "
        "Move that computation, indexing and sums included, inside the `with` block."
    )


def from_another_thread() -> Exception:
    return TapeRuntimeError(
        f"A value at {user_line()} was computed from a watched tensor on another thread, where it cannot be "
        "recorded. Compute it on the thread that is recording, or take its gradient in the other one."
    )
