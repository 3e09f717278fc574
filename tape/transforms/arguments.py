"""How values pass into a transformed function, and how results come out."""

import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from tape import nests, ops, placement
from tape.context import local
from tape.creation import tensor, to_plain, used
from tape.errors import NotNumericError, TapeTypeError, TapeValueError
from tape.recording.checks import check_source
from tape.tensors import Tensor, wrap

Argnums = int | Sequence[int]


class Transformed(functools.partial[Any]):
    """What a transform returns. Unlike a closure it can be pickled, as for ``multiprocessing``."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        is_decorator = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_decorator else (transformed, (self.func, *self.args))


def transformed(run: Callable[..., Any], f: Callable[..., Any], *options: Any) -> Callable[..., Any]:
    """The function that calls ``run(f, *options, *args, **kwargs)``, with the name and signature of ``f``."""
    return functools.update_wrapper(Transformed(run, f, *options), f, updated=())


def fresh_sources(leaves: Sequence[Any], structure: nests.Structure, root: str) -> list[Tensor]:
    """A new tensor for each leaf, so that a derivative is by this use of the value and no other."""
    observed = local.context.is_observed()
    device = None  # looked for at the first plain leaf, which follows the tensors beside it
    sources = []
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, Tensor) and not leaf.is_stand_in:
            source = ops.identity(leaf) if observed else wrap(leaf._data)
        else:
            if device is None:
                device = placement.device_among(leaves) or ""
            try:
                source = tensor(leaf, device=device or None)
            except NotNumericError as error:
                raise NotNumericError(f"{nests.leaf_name(root, structure, position)}: {error}") from None
        if source._data.dtype.kind in "biu":
            check_source(source, root, structure, position)
        sources.append(source)
    return sources


class Partialled:
    """``f`` as a function of the leaves of the arguments at ``argnums``, with the others held fixed."""

    __slots__ = ("argnums", "args", "f", "kwargs", "leaves", "structure")

    def __init__(
        self, f: Callable[..., Any], argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        self.f, self.argnums, self.args, self.kwargs = f, argnums, args, kwargs
        try:
            chosen = args[argnums] if isinstance(argnums, int) else tuple([args[p] for p in argnums])
        except IndexError:
            raise TapeTypeError(
                f"argnums={argnums} is out of range for a call with {len(args)} positional argument(s). "
                "Pass the arguments to differentiate by position."
            ) from None
        if not isinstance(argnums, int) and len({p % len(args) for p in argnums}) < len(argnums):
            raise TapeValueError(f"argnums={argnums} names an argument twice.")
        self.leaves, self.structure = nests.flatten(chosen)

    def sources(self) -> list[Tensor]:
        return fresh_sources(self.leaves, self.structure, "The differentiated argument")

    def __call__(self, leaves: Sequence[Any]) -> Any:
        args, chosen = list(self.args), self.structure.unflatten(leaves)
        if isinstance(self.argnums, int):
            args[self.argnums] = chosen
        else:
            for position, value in zip(self.argnums, chosen):
                args[position] = value
        return self.f(*args, **self.kwargs)


def paired(primals: Any, tangents: Any) -> tuple[list[Any], nests.Structure, list[Any]]:
    """The leaves of a tuple of arguments, its structure, and the tangent of each leaf."""
    for name, value in (("primals", primals), ("tangents", tangents)):
        if not isinstance(value, tuple | list):
            raise TapeTypeError(f"{name} must be a tuple with one item per argument; for one, write (x,).")
    leaves, structure = nests.flatten(tuple(primals))
    return leaves, structure, nests.flatten_like(structure, tuple(tangents), "tangents")


def split_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TapeTypeError("With has_aux=True the function must return a pair, (value, aux).")
    return result[0], result[1]


def output_tensors(result: Any) -> tuple[list[Tensor], nests.Structure]:
    """The leaves of a function's result, constants included, as tensors."""
    leaves, structure = nests.flatten(result)
    return [ops.identity(x) if isinstance(x, Tensor) else tensor(x) for x in leaves], structure


def as_given(results: list[Any], arguments: Sequence[Any]) -> list[Any]:
    """NumPy in, NumPy out: with nothing recording, results are tensors only if an argument was one.

    Where no one else holds the memory of a result, it is handed over without a copy.
    """
    context = local.context
    for recorder in context.recorders:
        recorder.returning(results, arguments)
    for argument in arguments:
        if isinstance(argument, Tensor):
            return results
    if not all(recorder.passive for recorder in context.recorders):
        return results
    if any(r.tracks(x) for r in context.elsewhere() for x in results if isinstance(x, Tensor)):
        return results
    return [to_plain(x) if isinstance(x, Tensor) else x for x in results]


def nest_as_given(nest: Any, arguments: Sequence[Any]) -> Any:
    """``as_given`` for a nest whose tensors the user's function may still hold."""
    leaves, structure = nests.flatten(nest)
    handles = list(map(used, leaves))
    return structure.unflatten(as_given(handles, arguments))
