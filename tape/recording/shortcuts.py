"""The eager path, written out for one op and a fixed number of inputs.

The general path spends more on its loops and calls than NumPy does on a small array. The code made
here covers NumPy data with at most one tape recording, and its plans are worked out beforehand.
Whatever is unusual about a call sends it back to ``apply_generally`` or ``offer``.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import dispatch
from tape.context import differentiating, local
from tape.dispatch import INFIX, PLAIN_TYPES, Op, apply_generally, apply_placed, failure, offer, output_of
from tape.gradients.rules import OUTPUT
from tape.recording.plans import Plan, plan_for
from tape.tensors import Placed, Tensor, next_key

_MOST_INPUTS = 3

_UNWRAP = """
    if type(x{i}) is Tensor or (type(x{i}) not in REAL_TYPES and isinstance(x{i}, Tensor)):
        a{i} = x{i}._data
        k{i} = x{i}._key
        if type(a{i}) not in REAL_TYPES:
            return (apply_placed if isinstance(a{i}, Placed) else apply_generally)(op, {inputs}, attrs)
    elif type(x{i}) in REAL_TYPES:
        a{i} = x{i}
        k{i} = 0
    else:
        return apply_generally(op, {inputs}, attrs)"""

_RUN = """
    context = local.context
    if not ({any_key}) or context.postponer:
        return apply_generally(op, {inputs}, attrs)
    try:
        if large_shapes and ({any_large}):
            result = for_large[0](op, ({values},), attrs)
        else:
            result = {call}
    except Exception as error:
        raise failure(op, {inputs}, error) from error.__cause__
    if type(result) not in REAL_TYPES:
        return output_of(op, {inputs}, attrs, result)
    output = new(Tensor)
    output._data = result
    output._key = key = next_key()
    output._link = None
    recorders = context.recorders
    if len(recorders) == 1 == len(differentiating) and not context.overrides:
        trace = recorders[0].shortcut
        if trace is not None:{record}
    if recorders or differentiating:
        offer(op, {inputs}, attrs, output)
    return output
"""

# An input that is on no node may be a variable that is yet to be watched, which is not for here.
_RECORD = """
            nodes = trace.nodes
            {parents}
            {branches}
            elif {all_constant}:
                return output
            else:
                plan = None
            if plan is not None:
                dtype = result.dtype
                if dtype is FLOAT64 or dtype is FLOAT32 or dtype.kind not in "biu":
                    entries = trace.entries
                    nodes[key] = len(entries)
                    entries.append((plan, ({parent_names},), result.shape, dtype, attrs))
                    trace.saved.append(saved)
                return output"""
_CONSTANT = "(not k{i} or (not p{i} and type(x{i}) is Tensor))"
_KEEP = "(a{i} if (x{i}._link is None if k{i} else type(a{i}) is float) else trace.keep(x{i}))"

_NAMES = {
    "__name__": __name__,
    "Tensor": Tensor, "new": object.__new__, "next_key": next_key, "local": local, "offer": offer,
    "differentiating": differentiating, "apply_generally": apply_generally, "failure": failure,
    "output_of": output_of, "apply_placed": apply_placed, "Placed": Placed,
    "large_shapes": dispatch.large_shapes, "for_large": dispatch.for_large,
    "FLOAT64": np.dtype(np.float64), "FLOAT32": np.dtype(np.float32),
    "REAL_TYPES": PLAIN_TYPES - {complex},
}  # fmt: skip


def write_out(op: Op, count: int, order: Sequence[int] | None = None) -> Callable[..., Any]:
    """A function of ``(inputs, attrs)`` that applies ``op``, or with ``order``, of those inputs alone."""
    if order is None and not (op.built_in and 0 < count <= _MOST_INPUTS):
        return functools.partial(apply_generally, op)
    places = range(count)
    inputs = f"({''.join(f'x{i}, ' for i in places)})"
    namespace: dict[str, Any] = {**_NAMES, "op": op, "kernel": op.eager, "attrs": {}}
    if order is None:
        source = f"def run(inputs, attrs):\n    {inputs} = inputs"
    else:
        source = f"def run({', '.join(f'x{i}' for i in order)}):"
    values = [f"a{i}" for i in places]
    call = f"kernel({', '.join(values)}{', **attrs' if order is None else ''})"
    source += "".join(_UNWRAP.format(i=i, inputs=inputs) for i in places) + _RUN.format(
        inputs=inputs,
        values=", ".join(values),
        any_large=" or ".join(f"k{i} and a{i}.shape in large_shapes" for i in places),
        any_key=" or ".join(f"k{i}" for i in places),
        call=f" {INFIX[op.eager]} ".join(values) if op.eager in INFIX else call,
        record=" return output" if op.constant else _record(op, count, namespace),
    )
    exec(compile(source, f"{__file__} ({op.op_type})", "exec"), namespace)
    return namespace["run"]  # type: ignore[no-any-return]


def _record(op: Op, count: int, namespace: dict[str, Any]) -> str:
    places = range(count)
    branches = []
    for number, needed in enumerate(filter(any, itertools.product((True, False), repeat=count))):
        plan = namespace[f"plan{number}"] = plan_for(op, needed, None)
        if plan.users:  # it has no formulas
            return " pass"
        test = " and ".join(
            f"p{i} > 0" if wanted else _CONSTANT.format(i=i) for i, wanted in enumerate(needed)
        )
        branches.append(f"if {test}:\n                plan, saved = plan{number}, {_saved(plan)}")
    return _RECORD.format(
        parents="; ".join(f"p{i} = nodes.get(k{i}, 0)" for i in places),
        branches="\n            el".join(branches),
        all_constant=" and ".join(_CONSTANT.format(i=i) for i in places),
        parent_names=", ".join(f"p{i}" for i in places),
    )


def _saved(plan: Plan) -> str:
    items = ["result" if position == OUTPUT else _KEEP.format(i=position) for position in plan.kept]
    if plan.reads_shapes:
        shapes = [f"getattr(a{i}, 'shape', ())" for i in range(plan.count)]
        items.append(f"[{', '.join(shapes)}]")
    return f"({', '.join(items)},)" if items else "None"


dispatch.writers.append(write_out)
