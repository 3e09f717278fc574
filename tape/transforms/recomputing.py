"""``recompute_grad``: trading a second forward pass for the memory of the first."""

import functools
import gc
import inspect
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tape import nests, ops
from tape.context import differentiating, local, no_gradients
from tape.creation import used
from tape.dispatch import Op
from tape.errors import TapeRuntimeError
from tape.ops.formulas import conjugate
from tape.recording.custom import Spy, attach, spying
from tape.recording.operations import Operation
from tape.recording.private_tape import PrivateTape
from tape.registry import override_gradient
from tape.tensors import Placed, Tensor, is_inexact
from tape.transforms.arguments import output_tensors


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """A version of ``f`` that keeps none of its intermediate values, and runs again in the backward pass.

    The second run sees the same variables and the same random draws, and leaves no trace on either.
    Gradients reach the arguments and whatever tensors ``f`` closes over.

    >>> import numpy as np, tape
    >>> print(tape.grad(tape.recompute_grad(lambda x: np.exp(2 * x)))(0.0))
    2.0
    """
    name = getattr(f, "__name__", "the function")

    @functools.wraps(f, updated=())
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        if not differentiating:
            return f(*args, **kwargs)
        leaves, structure = nests.flatten((args, kwargs))
        leaves = [np.copy(x) if type(x) is np.ndarray else used(x) for x in leaves]
        places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
        generators = _generator_states(f, leaves)
        overrides = local.context.overrides

        def run(witness: _Witness, own: Sequence[Tensor]) -> tuple[list[Tensor], nests.Structure]:
            given = dict(zip(places, own))
            args, kwargs = structure.unflatten([given.get(place, leaf) for place, leaf in enumerate(leaves)])
            witness.made.update(x._key for x in own)
            with spying(witness):
                return output_tensors(f(*args, **kwargs))

        first = _Witness()
        with no_gradients():
            outputs, nesting = run(first, [ops.identity(leaves[place]) for place in places])
        captured = first.captured(outputs)
        digest, as_things_were = first.digest, first.as_things_were()

        def backward(op: Operation, *grads: Tensor) -> list[Any]:
            second = _Witness()
            own = [ops.identity(leaves[place]) for place in places]
            inputs = [*own, *captured]
            needed = [position for position in range(len(inputs)) if position not in op.unneeded_gradients]
            with (
                as_things_were(),
                _rewound(generators),
                override_gradient(overrides),
                PrivateTape([inputs[position] for position in needed]) as recording,
            ):
                again, _ = run(second, own)
            if second.digest != digest:
                raise TapeRuntimeError(
                    f"recompute_grad ran {name} again and it used other values: an array that it reads has "
                    "changed, or it draws random numbers from a generator out of reach. Pass those as arguments, "
                    "or use tape.random.Generator."
                )
            seeds = [(y, conjugate(g)) for y, g in zip(again, grads) if is_inexact(y.dtype)]
            found = dict(zip(needed, recording.pull_back(seeds)))
            return [found.get(position) for position in range(len(inputs))]

        with as_things_were():
            inputs = [*(leaves[place] for place in places), *captured]
            return nesting.unflatten(attach("recompute_grad", backward, inputs, outputs) if outputs else [])

    return recomputed


class _Witness(Spy):
    """Also keeps a checksum of the plain values that enter the body, to tell whether two runs agree."""

    def __init__(self) -> None:
        super().__init__()
        self.digest = 0
        self.made: set[int] = set()

    def record(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any], output: Any) -> None:
        super().record(op, inputs, attrs, output)
        for x in inputs:
            if isinstance(x, Tensor):
                if x._key < self.start or x._key in self.made or isinstance(x._data, Placed):
                    continue
                x = x._data
            self.digest = zlib.crc32(np.asarray(x).tobytes(), self.digest)
        self.made.update(y._key for y in (output if isinstance(output, tuple) else (output,)))


def _generator_states(f: Any, arguments: Sequence[Any]) -> list[tuple[Any, Any]]:
    """The state of NumPy's global generator, and of those that ``f`` names or is given, or that they hold."""
    near = [f, getattr(f, "__self__", None), *arguments]
    if inspect.isfunction(function := getattr(f, "__func__", f)):
        near += gc.get_referents(*function.__closure__ or ())  # the contents of the cells that are filled
        near += [function.__globals__.get(name) for name in function.__code__.co_names]
    near += [held for x in near if not inspect.ismodule(x) for held in getattr(x, "__dict__", {}).values()]
    found = [x.bit_generator for x in near if isinstance(x, np.random.Generator)]
    found.append(np.random.mtrand.get_bit_generator())
    return [(generator, generator.state) for generator in found]


@contextmanager
def _rewound(states: Sequence[tuple[Any, Any]]) -> Iterator[None]:
    present = [(generator, generator.state) for generator, _ in states]
    try:
        for generator, state in states:
            generator.state = state
        yield
    finally:
        for generator, state in present:
            generator.state = state
