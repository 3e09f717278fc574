"""Native code for a ``composite`` function that keeps recurring in eager code.

One call computes the result and every value that the function's ops would have saved. Their entries are then
spliced into the tape, which cannot tell the difference, so no derivative is written a second time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tape import compositions, ops
from tape.compiler.recurring import LaidOutGraph, Signatures
from tape.compositions import Formula
from tape.context import differentiating, local
from tape.graph import Node, Value
from tape.recording import replays
from tape.recording.private_tape import PrivateTape
from tape.recording.trace import Trace
from tape.tensors import Array, Tensor, next_key, wrap

_CALLS = 3  # at the least, before a signature is compiled
_ELEMENTS = 1 << 19  # and as many as it takes for its largest input to add up to this
_FEW = 24  # signatures; after each so many, as when lengths vary, four times the calls are asked for


class _Spliced:
    """One signature of a formula. A call fills a pool with constants, inputs, outputs and views of those."""

    def __init__(self, formula: Formula, data: Sequence[Any], tracked: Sequence[Any], options: Any) -> None:
        builder = self.builder = LaidOutGraph()
        with local.context.only((builder,)):
            given: list[Any] = [x if x is None else builder.take(x) for x in data]
            first_node = len(builder.nodes)
            with PrivateTape([x for x, node in zip(given, tracked) if node]) as t:
                result = formula(*given, **options)
        trace = t.request.trace
        self.pool: list[Any] = [None] * len(builder.inputs)
        self.places = {builder.value_of(x): i for i, x in enumerate(x for x in given if x is not None)}
        self.producers = {node.outputs[0]: node for node in builder.nodes[first_node:]}
        self.output_places: list[int] = []
        self.views: list[tuple[int, Node, int]] = []
        self.kept_inputs: set[int] = set()
        self.result = self._output(builder.value_of(result), result._data)
        self.result_node = trace.nodes.get(result._key, 0)
        first = len(trace.leaves) + 1
        self.entries = [
            (entry, saved and self._recipe(entry[0], saved))
            for entry, saved in zip(trace.entries[first:], trace.saved[first:])
        ]
        self.run = builder.function()
        del self.places, self.producers, self.builder

    def _recipe(self, plan: Any, saved: list[Any]) -> list[int]:
        count = len(plan.kept)
        known = [self.builder.values.get(key) for key in saved[count : 2 * count]]
        items = [*zip(saved[:count], known), *((shapes, None) for shapes in saved[2 * count :])]
        return [self._add(item) if value is None else self._place(value, item) for item, value in items]

    def _add(self, item: Any = None) -> int:
        self.pool.append(item)
        return len(self.pool) - 1

    def _output(self, value: Value, sample: Any) -> int:
        """Have native code deliver a value, laid out as NumPy laid out ``sample``."""
        place = self.places[value] = self._add()
        self.builder.give(value, sample)
        self.output_places.append(place)
        return place

    def _place(self, value: Value, sample: Any = None) -> int:
        if value not in self.places:
            node = self.producers.get(value)
            if node is None or not self._is_view(node):
                return self._output(value, sample)
            source = self._place(node.inputs[0])
            self.places[value] = self._add()
            self.views.append((self.places[value], node, source))
        elif value not in self.producers and value.constant is None:
            self.kept_inputs.add(self.places[value])
        return self.places[value]

    def _is_view(self, node: Node) -> bool:
        """Whether NumPy gives the node's result without a copy, so that native code need not make one."""
        source = self.producers.get(node.inputs[0])
        is_reordered = source is not None and source.kernel is ops.transpose.kernel
        return node.kernel is ops.transpose.kernel or (node.kernel is ops.reshape.kernel and not is_reordered)

    def __call__(self, arrays: list[Array], data: list[Any], trace: Trace | None, parents: list[int]) -> Any:
        outputs = self.run and self.run(data)
        if outputs is None:
            return None
        pool = self.pool.copy()
        for place, output in zip(self.output_places, outputs):
            pool[place] = output
        result = wrap(pool[self.result])
        if trace is not None and self.result_node:
            for place in self.kept_inputs:
                pool[place] = trace.keep(arrays[place])
            for place, node, source in self.views:
                pool[place] = node.kernel(pool[source], **node.attrs)
            start = len(trace.entries)
            moved = [0, *filter(None, parents), *range(start, start + len(self.entries))]
            for (plan, sources, shape, dtype, attrs), recipe in self.entries:
                is_result = len(trace.entries) == moved[self.result_node]
                trace.nodes[result._key if is_result else next_key()] = len(trace.entries)
                trace.entries.append((plan, tuple([moved[node] for node in sources]), shape, dtype, attrs))
                trace.saved.append(recipe and tuple([pool[place] for place in recipe]))
        return result


class _Signature(replays.Counted):
    needed = _CALLS
    spliced: _Spliced | None = None


_signatures = Signatures(_Signature)


def run_composite(formula: Formula, arrays: Sequence[Array], options: dict[str, Any]) -> Array:
    """Call ``formula``: natively if it recurs, on the host, with at most one tape recording."""
    context = local.context
    recorders = context.recorders
    trace = recorders[0].shortcut if len(recorders) == 1 else None
    data = [x._data if isinstance(x, Tensor) else x for x in arrays]
    if (
        (recorders and trace is None)
        or context.overrides
        or len(differentiating) > (1 if context.open else 0)
        or not any(isinstance(x, Tensor) for x in arrays)
        or any(isinstance(option, Tensor | np.ndarray) for option in options.values())
        or not all(x is None or isinstance(x, np.ndarray | np.generic) for x in data)
    ):
        return formula(*arrays, **options)
    parents = [0 if trace is None else recorders[0].node_of(x) for x in arrays]  # type: ignore[attr-defined]
    specs = [x if x is None else (x.shape, x.strides, x.dtype, node > 0) for x, node in zip(data, parents)]
    key = (formula, *specs, *options.items())
    signature = _signatures[key]
    signature.sightings += 1
    if signature.sightings == _CALLS:
        earlier = sum(other.sightings > _CALLS for other in tuple(_signatures.values()))
        largest = max(x.size for x in data if x is not None)
        signature.needed = max(_CALLS, _ELEMENTS // largest) * 4 ** (earlier // _FEW)
    result = None
    if signature.sightings >= signature.needed:
        if signature.spliced is None:
            signature.spliced = _Spliced(formula, data, parents, options)
        given = [x for x in arrays if x is not None]
        result = signature.spliced(given, [x for x in data if x is not None], trace, parents)
    return formula(*arrays, **options) if result is None else result


compositions.accelerators.append(run_composite)
