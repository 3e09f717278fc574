"""Recording the commonest ops without a loop, when one tape is the only recorder.

The general path spends more on its loops and calls than NumPy does on a small array. So for each op,
this module writes out that path for a fixed number of inputs, with its plans worked out beforehand.
Whatever is unusual about a call sends it back to ``GradientTape.record``.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import dispatch
from tape.dispatch import Op
from tape.gradients.rules import OUTPUT
from tape.recording.plans import plan_for
from tape.tensors import Tensor

_MOST_INPUTS = 3

_FIND = """
    if type(x{i}) is Tensor:
        p{i} = nodes.get(x{i}._key, 0)
    elif type(x{i}) in PLAIN_TYPES:
        p{i} = 0
    elif not (p{i} := nodes.get(x{i}._key, 0)):
        return False  # perhaps a variable that is yet to be watched
"""
_KEEP = "(x{i}._data if type(x{i}) is Tensor and x{i}._link is None else x{i} if type(x{i}) is float else keep(x{i}))"
_NOTE = """
def note(trace, inputs, attrs, result, key):
    if len(inputs) != {count}:
        return False
    {names}, = inputs
    nodes = trace.nodes
    {find}
    {branches}
    else:
        return not ({any_parent})
    dtype = result.dtype
    if dtype is FLOAT64 or dtype is FLOAT32 or dtype.kind not in "biu":
        nodes[key] = len(trace.entries)
        trace.entries.append((plan, ({parents},), result.shape, dtype, attrs))
        trace.saved.append(saved)
    return True
"""


def write_note(op: Op, count: int) -> Callable[..., bool]:
    """A function that adds a call of ``op`` to a trace, or returns False if the general path must."""
    if op.constant:
        return lambda *_: True
    if not op.built_in or count > _MOST_INPUTS:
        return lambda *_: False
    namespace: dict[str, Any] = {
        "Tensor": Tensor,
        "PLAIN_TYPES": dispatch.PLAIN_TYPES,
        "FLOAT64": np.dtype(np.float64),
        "FLOAT32": np.dtype(np.float32),
    }
    branches = []
    for number, needed in enumerate(filter(any, itertools.product((True, False), repeat=count))):
        plan = namespace[f"plan{number}"] = plan_for(op, needed, None)
        if plan.users or plan.reads_shapes:
            return lambda *_: False
        test = " and ".join(f"p{i} > 0" if wanted else f"not p{i}" for i, wanted in enumerate(needed))
        branches.append(f"if {test}:\n        plan, saved = plan{number}, {_saved(plan.kept)}")
    source = _NOTE.format(
        count=count,
        names=", ".join(f"x{i}" for i in range(count)),
        find="".join(_FIND.format(i=i) for i in range(count)),
        branches="\n    el".join(branches),
        any_parent=" or ".join(f"p{i}" for i in range(count)),
        parents=", ".join(f"p{i}" for i in range(count)),
    )
    exec(compile(source, f"{__file__} ({op.op_type})", "exec"), namespace)
    return namespace["note"]  # type: ignore[no-any-return]


def _saved(kept: Sequence[int]) -> str:
    items = ["result" if p == OUTPUT else _KEEP.format(i=p).replace("keep(", "trace.keep(") for p in kept]
    return f"({', '.join(items)},)" if items else "None"


dispatch.note_writers.append(write_note)
