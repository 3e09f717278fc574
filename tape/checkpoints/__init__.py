"""Saving and restoring nests of state, as plain safetensors files."""

import importlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
lazy import safetensors.numpy

from tape import views
from tape.checkpoints.files import (
    CheckpointError,
    CheckpointNotFoundError,
    CheckpointWriteError,
    Location,
    is_url,
    local_copy,
    replacing,
    uploading,
)
from tape.creation import like
from tape.errors import TapeTypeError, TapeValueError
from tape.nn._state import Steps, dotted, flatten, named_state, paths
from tape.recording import replays
from tape.tensors import Tensor, read

__all__ = ["CheckpointError", "CheckpointNotFoundError", "CheckpointWriteError", "load", "restore", "save"]

FORMAT_VERSION = 1

Arrays = dict[str, np.ndarray[Any, Any]]

_VERSION_KEY = "tape.format_version"
_PAIRS_KEY = "tape.complex128"  # safetensors lacks the dtype, so these arrays are stored as float64 pairs


def save(path: Location, tree: Any) -> None:
    """Write a nest of variables, arrays, numbers, modules, optimizers and random generators.

    Each array's key is its dotted path in ``tree``. An existing file is replaced only once the new one
    is complete. ``path`` may be a URL that fsspec knows.

    >>> import tape
    >>> path = getfixture("tmp_path") / "run.safetensors"
    >>> tape.save(path, {"layers": [tape.Variable([1.0, 2.0])], "epoch": 3})
    >>> tape.load(path)
    {'epoch': array(3), 'layers.0': array([1., 2.])}
    """
    writing = uploading if is_url(path) else replacing
    arrays = {key: _to_array(key, leaf) for key, leaf in _entries(tree).items()}
    metadata = {_VERSION_KEY: str(FORMAT_VERSION)}
    if pairs := [key for key, array in arrays.items() if array.dtype == np.complex128]:
        metadata[_PAIRS_KEY] = json.dumps(pairs)
        arrays.update({key: arrays[key][..., None].view(np.float64) for key in pairs})
    with writing(os.fspath(path)) as draft:
        try:
            safetensors.numpy.save_file(arrays, draft, metadata)
        except safetensors.SafetensorError as error:
            raise CheckpointWriteError(f"{os.fspath(path)!r} was left as it was: {error}") from None
    replays.start_counting()


def load(path: Location) -> Arrays:
    """The arrays of any safetensors file, by key."""
    try:
        with local_copy(path) as local, safetensors.safe_open(local, "np") as file:
            metadata = file.metadata() or {}
            _check_version(path, metadata.get(_VERSION_KEY, "1"))
            arrays = {key: _read_array(path, file, key) for key in file.keys()}  # noqa: SIM118
    except FileNotFoundError:
        raise CheckpointNotFoundError(f"There is no checkpoint at {os.fspath(path)!r}.") from None
    except safetensors.SafetensorError as error:
        raise CheckpointError(
            f"{os.fspath(path)!r} is truncated, damaged or not a safetensors file ({error})."
        ) from None
    try:
        for key in json.loads(metadata.get(_PAIRS_KEY, "[]")):
            arrays[key] = arrays[key].view(np.complex128)[..., 0]
    except (LookupError, TypeError, ValueError) as error:
        raise CheckpointError(f"{os.fspath(path)!r} has a damaged {_PAIRS_KEY!r} entry: {error}") from None
    return arrays


def restore(path: Location, tree: Any, *, prefix: str = "", strict: bool = True) -> Any:
    """Load a checkpoint into ``tree`` in place, or raise and change nothing.

    Keys, shapes and dtypes must match. Variables stay on their devices. A number cannot be changed in
    place, so it is replaced in the list, dict or dataclass that holds it, and in the nest that is returned.

    Args:
        prefix: Restore from this part of the file alone, such as ``"model"``.
        strict: With False, the file may hold keys that ``tree`` lacks.
    """
    stored, entries = load(path), _entries(tree, prefix)
    problems = [f"the file lacks {key!r}" for key in entries if key not in stored]
    if strict:
        inside = (key for key in stored if not prefix or f"{key}.".startswith(f"{prefix}."))
        problems += [f"the nest lacks {key!r}" for key in inside if key not in entries]
    problems += [
        f"{key!r} {problem}"
        for key, leaf in entries.items()
        if key in stored and (problem := _mismatch(key, leaf, stored[key]))
    ]
    if problems:
        more = f"; and {len(problems) - 8} more" if len(problems) > 8 else ""
        raise CheckpointError(
            f"{os.fspath(path)!r} does not fit the nest, so nothing was restored: {'; '.join(problems[:8])}"
            f"{more}. Build the nest as it was when saved, or use prefix= or strict=False for a part of it."
        )
    # Moving to a device can fail, so every value is moved before any is written.
    values = {key: like(stored[key], leaf) for key, leaf in entries.items()}
    for key, leaf in entries.items():
        _write(leaf, values[key])
    replays.start_counting()
    return _with_numbers(tree, lambda steps: values[_key(prefix, steps)])


def _key(prefix: str, steps: Steps) -> str:
    return dotted((prefix, *steps) if prefix else steps) or "value"


def _entries(tree: Any, prefix: str = "") -> dict[str, Any]:
    """What is saved, by key."""
    entries: dict[str, Any] = {}
    leaves, structure = flatten(tree)
    for steps, leaf in zip(paths(structure), leaves):
        state = named_state(leaf)
        found = [(steps, leaf)] if state is None else [((*steps, name), v) for name, v in state.items()]
        for where, value in found:
            if (key := _key(prefix, where)) in entries or key == "__metadata__":
                raise TapeValueError(f"The key {key!r} is taken by something else in the file. Rename one.")
            entries[key] = value
    return entries


def _to_array(key: str, leaf: Any) -> np.ndarray[Any, Any]:
    if isinstance(leaf, np.random.Generator):  # its state holds 128-bit integers
        text = json.dumps(leaf.bit_generator.state, default=np.ndarray.tolist)
        return np.frombuffer(text.encode(), np.uint8)
    array = np.asarray(read(leaf) if isinstance(leaf, Tensor) else leaf)
    if array.dtype.kind in "OUSMmT" or array.dtype.names or array.dtype.char in "gG" or np.ma.is_masked(leaf):
        raise TapeTypeError(
            f"{key!r} is a {type(leaf).__name__} of dtype {array.dtype}, which a checkpoint cannot hold. "
            "Store numbers and numeric arrays, or make the class a tape.nn.Module or a dataclass."
        )
    # safetensors copies raw memory, whatever the strides say.
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def _mismatch(key: str, leaf: Any, stored: np.ndarray[Any, Any]) -> str | None:
    if isinstance(leaf, np.random.Generator):
        kind = type(leaf.bit_generator)
        try:
            _write(np.random.Generator(kind()), stored)
        except LookupError, TypeError, ValueError:
            return f"is not the state of a {kind.__name__} generator"
        return None
    model = leaf if isinstance(leaf, Tensor | np.ndarray) else _to_array(key, leaf)
    if stored.shape != model.shape:
        return f"has shape {stored.shape} in the file and {model.shape} in the nest"
    if stored.dtype != model.dtype.newbyteorder("="):
        return f"has dtype {stored.dtype} in the file and {model.dtype} in the nest"
    if isinstance(leaf, np.ndarray):
        return None if leaf.flags.writeable else "is read-only in the nest"
    if isinstance(leaf, Tensor):
        return None if getattr(leaf._link, "writeable", True) else "is read-only in the nest"
    return None if np.isscalar(leaf) else f"is a {type(leaf).__name__}, which cannot be written in place"


def _write(leaf: Any, value: Any) -> None:
    if isinstance(leaf, Tensor):
        views.replace(leaf, value)
    elif isinstance(leaf, np.ndarray):
        leaf[...] = value
    elif isinstance(leaf, np.random.Generator):
        leaf.bit_generator.state = json.loads(value.tobytes())


def _with_numbers(tree: Any, stored: Callable[[Steps], Any]) -> Any:
    """``tree`` with the file's value for each number."""
    leaves, structure = flatten(tree)
    for place, (steps, accessor) in enumerate(zip(paths(structure), structure.accessors())):
        if not np.isscalar(leaves[place]):
            continue
        value = stored(steps)
        leaves[place] = number = value[()] if isinstance(leaves[place], np.generic) else value.item()
        holder = accessor[:-1](tree)
        if isinstance(holder, list | dict):
            holder[steps[-1]] = number
        elif steps and not isinstance(holder, tuple):
            with suppress(AttributeError):  # a frozen dataclass
                setattr(holder, steps[-1], number)
    return structure.unflatten(leaves)


def _check_version(path: Location, version: str) -> None:
    if not version.isdecimal() or int(version) > FORMAT_VERSION:
        raise CheckpointError(
            f"{os.fspath(path)!r} has format version {version}, but this release of Tape reads up to "
            f"version {FORMAT_VERSION}. Upgrade Tape."
        )


def _read_array(path: Location, file: Any, key: str) -> Any:
    dtype = file.get_slice(key).get_dtype()
    try:
        if dtype == "BF16":
            importlib.import_module("ml_dtypes")  # teaches NumPy the dtype
        return file.get_tensor(key)
    except ImportError, AttributeError, TypeError:
        fix = "Install ml_dtypes." if dtype == "BF16" else "Convert it with the tool that wrote it."
        raise CheckpointError(
            f"{key!r} in {os.fspath(path)!r} has dtype {dtype}, which NumPy lacks. {fix}"
        ) from None
