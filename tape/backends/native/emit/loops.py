"""The code of a fused loop nest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from tape.backends.native.emit import arithmetic, memory
from tape.backends.native.emit.ir import Function, Register
from tape.backends.native.emit.memory import Lanes, element_type, stored_type
from tape.backends.native.machine import MACHINE
from tape.backends.native.nests import Nest, Op
from tape.backends.native.steps import op_cost
from tape.backends.native.views import DType

_MAX_SINGLE_PRECISION_TERMS = 128  # Longer float32 sums accumulate in float64.
_MASK_FROM_COST = 6  # From here, masking every iteration is cheaper than compiling the body twice.


@dataclass(frozen=True)
class Loops:
    """The routine that runs a nest."""

    nest: Nest

    def emit(self, f: Function) -> None:
        """Write the function."""
        write_nest(f, self.nest, partial(memory.operand, f))
        f.leave(f.constant(0, "i32"))


def write_nest(f: Function, nest: Nest, address: Callable[[int], Register]) -> None:
    """Write a nest's loops, given the address of each operand by number."""
    _Writer(f, nest).write(address)


class _Scope(NamedTuple):
    """What is known inside some of the loops."""

    addresses: list[Register]
    values: dict[int, Register]
    starts: tuple[
        Register | None, ...
    ]  # For each loop, whether this is its first iteration, if that matters.
    lanes: Lanes


class _Writer:
    """Writes each op in the outermost loop that it can stand in, and reduces in registers where it can."""

    def __init__(self, f: Function, nest: Nest) -> None:
        self.f, self.nest, self.body = f, nest, nest.body
        body, depth = nest.body, len(nest.body.shape)
        self.first_store = len(body.strides) - len(body.stores)
        self.dependence = body.dependence()
        self.depths = [max(axes, default=-1) + 1 for axes in self.dependence]
        self.dtypes: dict[int, DType] = {
            op.detail: op.dtype for op in body.ops if op.name in ("load", "gather")
        }
        # For each reduction, the depth from which all further loops are reduced, and its accumulator's dtype.
        self.reductions: dict[int, tuple[int, DType]] = {}
        for index, (store, strides) in enumerate(body.targets):
            dtype = self.dtypes[self.first_store + index] = body.ops[store.value].dtype
            if store.running:
                self.reductions[index] = depth - 1, dtype
            elif store.combine:
                start = max((axis + 1 for axis, stride in enumerate(strides) if stride), default=0)
                terms = prod(map(self._trips, range(start, depth)))
                is_long = store.combine == "add" and dtype.char == "f" and terms > _MAX_SINGLE_PRECISION_TERMS
                self.reductions[index] = start, np.dtype(np.float64) if is_long else dtype
        self.totals: list[Register] = []
        self.open: list[int] = []  # The stores that ``totals`` belong to.

    def _trips(self, axis: int) -> int:
        extent = self.nest.chunk if axis == self.nest.split else self.body.shape[axis]
        return -(-extent // self.nest.width) if axis == self.nest.vector else extent

    def _stride(self, operand: int) -> int:
        return 0 if self.nest.vector is None else self.body.strides[operand][self.nest.vector]

    def write(self, address: Callable[[int], Register]) -> None:
        f, width = self.f, self.nest.width
        addresses = [
            address(operand) if operand in self.dtypes else f.constant(0)
            for operand in range(len(self.body.strides))
        ]
        for index, _, size in self.nest.partial:
            operand = self.first_store + index
            addresses[operand] = addresses[operand].at(
                f.parameters[2] * size, stored_type(self.dtypes[operand])
            )
        self._level(0, _Scope(addresses, {}, (), Lanes(width, width)))

    def _level(self, depth: int, scope: _Scope) -> None:
        for number, op in enumerate(self.body.ops):
            if self.depths[number] == depth:
                scope.values[number] = self._compute(op, scope)
        opened = [index for index, (start, _) in self.reductions.items() if start == depth]
        for index in opened:
            dtype, combine = self.reductions[index][1], self.body.stores[index].combine
            assert combine
            self.totals.append(
                self.f.constant(arithmetic.identity(combine, dtype), element_type(dtype), self.nest.width)
            )
            self.open.append(index)
        if depth == len(self.body.shape):
            self._innermost(scope)
        else:
            self._loop(depth, scope)
        for _ in opened:
            self._finish(self.open.pop(), self.totals.pop(), scope)

    def _loop(self, axis: int, scope: _Scope) -> None:
        f, nest, extent = self.f, self.nest, self.body.shape[axis]
        step = nest.width if axis == nest.vector else 1
        whole, rest = extent - extent % step, extent % step
        is_masked = bool(rest and whole) and self._masks_every_iteration()
        end = extent if is_masked else whole
        start: Register | int = 0
        stop: Register | int = end
        if axis == nest.split:
            start = f.parameters[2] * nest.chunk
            stop = (start + nest.chunk).intrinsic("smin", end)

        def iterate(index: Register, lanes: Lanes) -> None:
            addresses = [
                self._advance(operand, address, index * row[axis]) if row[axis] else address
                for operand, (address, row) in enumerate(zip(scope.addresses, self.body.strides))
            ]
            self._level(
                axis + 1, _Scope(addresses, dict(scope.values), (*scope.starts, index.equals(start)), lanes)
            )

        def main() -> None:
            with f.loop(start, stop, step, self.totals) as index:
                lanes = scope.lanes
                if is_masked:
                    left = (index.like(extent) - index).intrinsic("smin", step).convert("trunc", "i32")
                    lanes = Lanes(step, step, f.vector(range(step), "i32") < left.splat(step))
                iterate(index, lanes)

        if is_masked or not rest:
            main()
        elif isinstance(start, int):
            if whole:
                main()
            iterate(f.constant(whole), Lanes(step, rest))
        else:
            with f.when(start < stop, self.totals):
                main()
            with f.when(f.parameters[2].equals(nest.tasks - 1), self.totals):
                iterate(f.constant(whole), Lanes(step, rest))

    def _masks_every_iteration(self) -> bool:
        is_dense = all(self._stride(operand) in (0, 1) for operand in self.dtypes)
        return (
            MACHINE.has_masks
            and is_dense
            and sum(op_cost(op.name) for op in self.body.ops) >= _MASK_FROM_COST
        )

    def _advance(self, operand: int, address: Register, offset: Register) -> Register:
        return (
            address.at(offset, stored_type(self.dtypes[operand]))
            if operand in self.dtypes
            else address + offset
        )

    def _load(self, operand: int, address: Register, lanes: Lanes) -> Register:
        dtype = self.dtypes[operand]
        return arithmetic.from_memory(
            memory.load_vector(address, stored_type(dtype), self._stride(operand), lanes), dtype
        )

    def _compute(self, op: Op, scope: _Scope) -> Register:
        f, width, args = self.f, self.nest.width, [scope.values[arg] for arg in op.args]
        if op.name == "literal":
            return f.constant(op.detail, element_type(op.dtype), width)
        if op.name == "load":
            return self._load(op.detail, scope.addresses[op.detail], scope.lanes)
        if op.name == "position":
            start: Register = scope.addresses[op.detail]
            return start.splat(width) + memory.lane_offsets(f, self._stride(op.detail), width)
        if op.name == "gather":
            address, element = scope.addresses[op.detail], stored_type(op.dtype)
            if self.nest.vector not in self.dependence[op.args[0]]:
                return self._load(op.detail, address.at(args[0].first(), element), scope.lanes)
            offsets = args[0] + memory.lane_offsets(f, self._stride(op.detail), width)
            return arithmetic.from_memory(
                memory.gather(address.at(offsets, element), element, scope.lanes), op.dtype
            )
        if op.name == "ufunc":
            return arithmetic.call_ufunc(op.detail[0], args, op.detail[1], scope.lanes)
        source = self.body.ops[op.args[-1]].dtype
        if op.name == "cast":
            return arithmetic.convert(args[0], source, op.dtype)
        return arithmetic.compute(op.name, source, args)

    def _store(self, operand: int, address: Register, value: Register, lanes: Lanes) -> None:
        memory.store_vector(address, arithmetic.to_memory(value), self._stride(operand), lanes)

    def _innermost(self, scope: _Scope) -> None:
        for index, store in enumerate(self.body.stores):
            operand, value = self.first_store + index, scope.values[store.value]
            address = scope.addresses[operand]
            if store.combine:
                value = self._accumulate(index, scope)
                if not store.running:
                    continue
            if store.scatter is not None:
                address = self._advance(operand, address, scope.values[store.scatter].first())
            self._store(operand, address, value, scope.lanes)

    def _accumulate(self, index: int, scope: _Scope) -> Register:
        store, place, dtype = self.body.stores[index], self.open.index(index), self.reductions[index][1]
        op, total = self.body.ops[store.value], self.totals[place]
        assert store.combine
        if store.running and self.nest.vector == len(self.body.shape) - 1:
            result = arithmetic.compute(
                "add", dtype, [total, arithmetic.running_sums(scope.values[store.value], dtype)]
            )
            self.totals[place] = result.shuffle([result.lanes - 1] * result.lanes)
            return result
        if (
            store.combine == "add"
            and op.name == "multiply"
            and op.dtype == dtype
            and total.is_float
            and not store.running
        ):
            result = scope.values[op.args[0]].intrinsic("fmuladd", scope.values[op.args[1]], total)
        else:
            value = scope.values[store.value]
            value = value if op.dtype == dtype else arithmetic.convert(value, op.dtype, dtype)
            result = arithmetic.compute(store.combine, dtype, [value, total])
        if not scope.lanes.is_full and not self._stride(self.first_store + index):
            result = scope.lanes.active(self.f).select(result, total)
        self.totals[place] = result
        return result

    def _finish(self, index: int, total: Register, scope: _Scope) -> None:
        """Store an accumulator, joining it with what earlier iterations of outer loops left."""
        store, operand, lanes = self.body.stores[index], self.first_store + index, scope.lanes
        if store.running:
            return
        assert store.combine
        wide, dtype, address = self.reductions[index][1], self.dtypes[operand], scope.addresses[operand]
        if not self._stride(operand):
            lanes = Lanes(1, 1)
            while total.lanes > 1:
                half = total.lanes // 2
                halves = [total.shuffle(range(half)), total.shuffle(range(half, 2 * half))]
                total = arithmetic.compute(store.combine, wide, halves)
        total = total if wide == dtype else arithmetic.convert(total, wide, dtype)
        is_first = None
        for start, stride in zip(scope.starts, self.body.strides[operand]):
            if start and not stride:
                is_first = is_first & start if is_first else start
        if is_first:
            joined = [total]
            with self.f.when(~is_first, joined):
                joined[0] = arithmetic.compute(
                    store.combine, dtype, [total, self._load(operand, address, lanes)]
                )
            total = joined[0]
        self._store(operand, address, total, lanes)
