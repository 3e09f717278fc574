"""Ops written out as a Python function that makes their NumPy calls, and computes into dead arrays."""

import operator
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tape.dispatch import INFIX, Family, Op
from tape.recording.rehearsals import Run, Translator
from tape.tensors import Array, Tensor

_LARGE = 16_384  # bytes; below this, reusing or freeing an array early gains nothing


@dataclass
class _Step:
    op: Op
    arguments: list[str]
    attrs: str
    targets: list[str]


class StraightLine(Translator):
    """Only names of its own making enter the text that it writes."""

    consumes = True

    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        self.layouts: dict[str, Any] = {}  # of the large arrays
        self.namespace: dict[str, Any] = {"__name__": __name__, "references": sys.getrefcount, "SOLE": _SOLE}
        self.inputs: list[str] = []
        self.steps: list[_Step] = []

    def constant(self, value: Any) -> str:
        name = f"c{len(self.namespace)}"
        self.namespace[name] = (
            value.copy() if isinstance(value, np.ndarray) and value.flags.writeable else value
        )
        return name

    def name(self, x: Any) -> str:
        if not isinstance(x, Tensor):
            return self.constant(x)
        return self.names.get(x._key) or self.constant(x._data)

    def declare(self, tensor: Tensor) -> str:
        name = self.names[tensor._key] = f"v{len(self.names)}"
        if (data := tensor._data).nbytes >= _LARGE:
            self.layouts[name] = data.shape, data.strides, data.dtype
        return name

    def add_input(self, tensor: Tensor) -> Tensor:
        self.inputs.append(self.declare(tensor))
        return tensor

    def record(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any], output: Any) -> None:
        if op.eager in INFIX and output.shape:  # NumPy would convert a Python scalar anew on each call
            inputs = [np.array(x, output.dtype) if type(x) in (int, float) else x for x in inputs]
        arguments = list(map(self.name, inputs))
        keywords = "".join(f", {name}={self.constant(value)}" for name, value in attrs.items())
        targets = [*map(self.declare, output), ""] if isinstance(output, tuple) else [self.declare(output)]
        self.steps.append(_Step(op, arguments, keywords, targets))

    def finish(self, outputs: Sequence[Array]) -> Run:
        returned = list(map(self.name, outputs))
        lines, live = [f"return [{', '.join(returned)}]"], set(returned)
        for step in reversed(self.steps):
            if not live.isdisjoint(step.targets):
                dying = [
                    name for name in dict.fromkeys(step.arguments) if name[0] == "v" and name not in live
                ]
                lines += [f"del {name}" for name in dying if name in self.layouts]
                lines.append(f"{', '.join(step.targets)} = {self.call(step, dying)}")
                live.update(step.arguments)
        lines += ["inputs.clear()", f"[{', '.join(self.inputs)}] = inputs", "def run(inputs):"]
        exec(compile("\n    ".join(reversed(lines)), f"{__file__} (run)", "exec"), self.namespace)
        return np.errstate(all="ignore")(self.namespace.pop("run"))  # type: ignore[no-any-return]

    def call(self, step: _Step, dying: list[str]) -> str:
        op, arguments = step.op, ", ".join(step.arguments) + step.attrs
        first, layout = step.arguments[0], self.layouts.get(step.targets[0])
        if op.in_place or op.destroys:
            fresh = f"{self.constant(op.kernel)}({arguments})"
            in_place = f"{self.constant((op.in_place or op).eager)}({arguments})"
            return f"{in_place} if {_is_spare(first)} else {fresh}" if first in dying else fresh
        spare = [name for name in dying if layout and self.layouts.get(name) == layout]
        is_ufunc = op.family is Family.ELEMENTWISE and getattr(op.kernel, "nout", 0) == 1
        if spare and is_ufunc and op.eager in (op.kernel, operator.neg, *INFIX):
            out = "".join(f"{name} if {_is_spare(name)} else " for name in spare)
            return f"{self.constant(op.kernel)}({arguments}, out={out}None)"
        if op.eager in INFIX and not isinstance(self.namespace.get(first), complex):
            return f"{first} {INFIX[op.eager]} {step.arguments[1]}"
        return f"{self.constant(op.kernel if op.eager in INFIX else op.eager)}({arguments})"


def _is_spare(name: str) -> str:
    """The test that nothing but the local ``name`` can see an array."""
    return f"references({name}) == SOLE and {name}.base is None and {name}.flags.writeable"


def _sole_count() -> int:
    local_name = object()
    return sys.getrefcount(local_name)  # a local is lent to a call, which adds no reference


_SOLE = _sole_count()
