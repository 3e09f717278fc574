"""The entries of a tape, and what they keep alive."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.gradients.rules import OUTPUT
from tape.postponed import Postponed
from tape.recording.plans import Plan
from tape.tensors import Array, Placed, Tensor, is_inexact, wrap
from tape.views import is_slice_of_written

Entry = tuple[Any, Sequence[int], Any, Any, Any]
"""``(plan, parents, shape, dtype, attrs)``: flat, as the garbage collector charges per container.

An entry's position in the trace is its node, and 0 is the node of anything that is not tracked. A
watched value has no plan. An op with several outputs has lists for its shape and dtype, and is
followed by an entry for each output, which has no plan, the op as its parent, and its place as attrs.
"""

FOREIGN, FROM_VARIABLES = -1, -2
"""The nodes of values that another thread computed: from a tracked tensor, or from variables alone."""

_WORTH_SHARING = 2048  # bytes; a smaller array is copied faster than it is compared


class Trace:
    """A growing list of entries. ``saved`` is apart, so that it can be freed and the entries still read."""

    __slots__ = ("copies", "entries", "leaves", "nodes", "on_host", "saved")

    def __init__(self) -> None:
        self.entries: list[Entry] = [(None, (), (), None, None)]
        self.saved: list[Any] = [None]
        self.nodes: dict[int, int] = {}
        self.leaves: list[int] = []
        self.copies: dict[Any, np.ndarray[Any, Any]] = {}
        self.on_host = True

    def add_leaf(self, tensor: Tensor) -> int:
        data = tensor._data
        node = self.nodes[tensor._key] = len(self.entries)
        self.entries.append((None, (), data.shape, data.dtype, None))
        self.saved.append(None)
        self.leaves.append(node)
        if isinstance(data, Placed):
            self.on_host = False
        return node

    def add(
        self, plan: Plan, parents: tuple[int, ...], inputs: Sequence[Any], attrs: Any, output: Any
    ) -> None:
        """Append an op. Its saved list has the values that the plan keeps, then their keys.

        The shortcut saves a tuple of the values alone, since no other recorder knows their keys.
        """
        saved = None
        if plan.kept or plan.reads_shapes:
            kept = [output if position == OUTPUT else inputs[position] for position in plan.kept]
            saved = [*map(self.keep, kept), *map(_key_of, kept)]
            if plan.reads_shapes:
                saved.append([getattr(x, "shape", ()) for x in inputs])
        node = len(self.entries)
        if isinstance(output, Tensor):
            self._add_value(output, plan, parents, attrs, saved)
            return
        shapes, dtypes = [x.shape for x in output], [x.dtype for x in output]
        self.entries.append((plan, parents, shapes, dtypes, attrs))
        self.saved.append(saved)
        for place, item in enumerate(output):
            self._add_value(item, None, (node,), place, None)

    def _add_value(self, value: Tensor, plan: Any, parents: tuple[int, ...], attrs: Any, saved: Any) -> None:
        data = value._data
        if is_inexact(data.dtype):
            self.nodes[value._key] = len(self.entries)
            self.entries.append((plan, parents, data.shape, data.dtype, attrs))
            self.saved.append(saved)
            if isinstance(data, Placed):
                self.on_host = False

    def keys(self) -> dict[int, int]:
        """The key of the value at each node."""
        return dict(zip(self.nodes.values(), self.nodes))

    def sizes(self) -> list[int]:
        """The bytes of each tracked value."""
        specs = (entry[2:4] for entry in self.entries[1:] if type(entry[2]) is tuple)
        return [max(1, math.prod(shape) * dtype.itemsize) for shape, dtype in specs]

    def release(self) -> None:
        """Free every saved value."""
        self.saved = [None] * len(self.entries)
        self.copies.clear()

    def keep(self, x: Any) -> Any:
        """The data of ``x``, safe from later writes."""
        if isinstance(x, Tensor):
            data = x._data
            if isinstance(data, (Placed, Postponed)):
                self.on_host = False
            elif x._link is not None and is_slice_of_written(x):
                return data.copy()
            return data
        if isinstance(x, tuple):
            return tuple(map(self.keep, x))
        return self._copy(x) if isinstance(x, np.ndarray) else x

    def _copy(self, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """A private copy of the caller's array, made once while its contents stay the same."""
        if array.nbytes < _WORTH_SHARING:
            return array.copy()
        if not array.flags.writeable:
            # A read-only view, as from np.broadcast_to, still changes with its base.
            owner = array.base
            while owner is not None and not isinstance(owner, np.ndarray):
                owner = getattr(owner, "base", None)
            if owner is None or not owner.flags.writeable:
                return array
        place = (array.__array_interface__["data"][0], array.shape, array.strides, array.dtype)
        copy = self.copies.get(place)
        if copy is None or not _same_bits(copy, array):
            copy = self.copies[place] = array.copy("K")
        return copy

    def reaching(self, sources: Sequence[int], top: int) -> list[bool]:
        """For each node up to ``top``, whether it depends on one of ``sources``."""
        reaches = [False] * (top + 1)
        for source in sources:
            if source <= top:
                reaches[source] = True
        entries = self.entries
        for node in range(min(sources, default=top) + 1, top + 1):
            for parent in entries[node][1]:
                if reaches[parent]:
                    reaches[node] = True
                    break
        return reaches


def _same_bits(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> bool:
    if a.itemsize > 8:
        return a.tobytes() == b.tobytes()
    return bool((a.view(f"u{a.itemsize}") == b.view(f"u{a.itemsize}")).all())


def _key_of(x: Any) -> Any:
    return x._key if isinstance(x, Tensor) else tuple(map(_key_of, x)) if isinstance(x, tuple) else 0


class Handles(list[Any]):
    """Saved values that are already as a rule on tensors needs them."""


def as_tensors(entry: Entry, node: int, saved: Any, keys: dict[int, int]) -> Sequence[Array]:
    """What ``entry`` saved, with handles that recorders recognise in place of raw data."""
    plan, parents = entry[:2]
    if type(saved) is tuple:
        known = [keys[node] if p == OUTPUT else keys.get(parents[p], 0) for p in plan.kept]
        return [*map(_handle, saved, known), *saved[len(known) :]]
    if type(saved) is not list:
        return saved  # type: ignore[no-any-return]
    count = len(plan.kept)
    return [*map(_handle, saved[:count], saved[count:]), *saved[count:]]


def _handle(data: Any, key: Any) -> Array:
    if isinstance(key, tuple):
        return tuple(map(wrap, data, key))
    return wrap(data, key) if key else data
