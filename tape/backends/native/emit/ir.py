"""A small writer of LLVM IR as text.

It writes SSA form directly, so that the code needs no optimisation pass before instruction selection.
"""

import ctypes
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

type Operand = Register | float
_FLOATS = {"float": 32, "double": 64}


def vector_type(element: str, lanes: int) -> str:
    """The name of a vector type, or of a scalar one if ``lanes`` is zero."""
    return f"<{lanes} x {element}>" if lanes else element


class Register:
    """A value in a function. Operators write instructions: signed on integers, ordered on floats."""

    __slots__ = ("element", "f", "lanes", "name", "type")

    def __init__(self, f: Function, element: str, lanes: int, name: str) -> None:
        self.f, self.element, self.lanes, self.name = f, element, lanes, name
        self.type = vector_type(element, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_float(self) -> bool:
        """Whether the elements are floating-point."""
        return self.element in _FLOATS

    @property
    def bits(self) -> int:
        """The size of an element."""
        return _FLOATS.get(self.element) or int(self.element[1:])

    @property
    def suffix(self) -> str:
        """The type as it is spelled in the names of intrinsics."""
        element = "p0" if self.element == "ptr" else f"f{self.bits}" if self.is_float else self.element
        return f"v{self.lanes}{element}" if self.lanes else element

    def like(self, other: Operand) -> Register:
        """A number as a constant of this type; a register as it is."""
        return other if isinstance(other, Register) else self.f.constant(other, self.element, self.lanes)

    def binary(self, instruction: str, other: Operand) -> Register:
        """An instruction with two operands of one type."""
        if instruction == "mul" and self.name.isdigit() and isinstance(other, int):
            return self.like(int(self.name) * other)  # Constant offsets let stack memory become registers.
        return self.f.assign(self.element, self.lanes, f"{instruction} {self}, {self.like(other).name}")

    def compare(self, on_floats: str, on_integers: str, other: Operand) -> Register:
        """A comparison, by the predicate that suits the type."""
        test = f"fcmp {on_floats}" if self.is_float else f"icmp {on_integers}"
        return self.f.assign("i1", self.lanes, f"{test} {self}, {self.like(other).name}")

    def convert(self, instruction: str, element: str) -> Register:
        """A cast of each element."""
        if element == self.element:
            return self
        return self.f.assign(
            element, self.lanes, f"{instruction} {self} to {vector_type(element, self.lanes)}"
        )

    def intrinsic(self, name: str, *others: Operand) -> Register:
        """An intrinsic whose operands and result have one type."""
        args = [self, *map(self.like, others)]
        return self.f.call(f"llvm.{name}.{self.suffix}", self.element, args, self.lanes)

    def select(self, chosen: Operand, otherwise: Operand) -> Register:
        """``chosen`` where this is true. At least one of the two must be a register."""
        model = chosen if isinstance(chosen, Register) else otherwise
        assert isinstance(model, Register)
        text = f"select {self}, {model.like(chosen)}, {model.like(otherwise)}"
        return self.f.assign(model.element, model.lanes, text)

    def shuffle(self, picks: Sequence[int], other: Register | None = None) -> Register:
        """The given lanes of this vector followed by ``other``."""
        lanes = self.f.vector(picks, "i32")
        return self.f.assign(
            self.element, len(picks), f"shufflevector {self}, {other or self.like(0)}, {lanes}"
        )

    def splat(self, lanes: int) -> Register:
        """A scalar in every lane."""
        single = vector_type(self.element, 1)
        first = self.f.assign(self.element, 1, f"insertelement {single} poison, {self}, i32 0")
        if lanes == 1:
            return first
        text = f"shufflevector {first}, {single} poison, <{lanes} x i32> zeroinitializer"
        return self.f.assign(self.element, lanes, text)

    def first(self) -> Register:
        """Lane zero, as a scalar."""
        return self.f.assign(self.element, 0, f"extractelement {self}, i32 0")

    def at(self, offset: Register | int, element: str = "i8") -> Register:
        """This pointer, ``offset`` elements further on."""
        if isinstance(offset, int):
            return self.at(self.f.constant(offset), element) if offset else self
        return self.f.assign("ptr", offset.lanes, f"getelementptr {element}, {self}, {offset}")

    def load(self, element: str = "i64", lanes: int = 0) -> Register:
        """Read through this pointer, whatever its alignment."""
        return self.f.assign(element, lanes, f"load {vector_type(element, lanes)}, {self}, align 1")

    def store(self, value: Register) -> None:
        """Write through this pointer, whatever its alignment."""
        self.f.write(f"store {value}, {self}, align 1")

    def word(self, index: Register | int, element: str = "i64") -> Register:
        """Read an entry of the table of 64-bit words that this points to."""
        return self.at(index, "i64").load(element)

    def __add__(self, other: Operand) -> Register:
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Operand) -> Register:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Operand) -> Register:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> Register:
        # LLVM takes a lane that it knows to be 0 / 0 for zero, and then drops the select that discards it.
        return self.binary("fdiv", other).intrinsic("arithmetic.fence")

    def __floordiv__(self, other: Operand) -> Register:
        return self.binary("udiv", other)

    def __mod__(self, other: Operand) -> Register:
        return self.binary("urem", other)

    def __and__(self, other: Operand) -> Register:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Register:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Register:
        return self.binary("xor", other)

    def __lshift__(self, other: Operand) -> Register:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Register:
        return self.binary("ashr", other)

    def __neg__(self) -> Register:
        return (
            self.f.assign(self.element, self.lanes, f"fneg {self}") if self.is_float else self.like(0) - self
        )

    def __invert__(self) -> Register:
        return self ^ -1

    def __abs__(self) -> Register:
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def __lt__(self, other: Operand) -> Register:
        return self.compare("olt", "slt", other)

    def __gt__(self, other: Operand) -> Register:
        return self.compare("ogt", "sgt", other)

    def equals(self, other: Operand) -> Register:
        """``==``, which is false for NaN."""
        return self.compare("oeq", "eq", other)

    def differs(self, other: Operand) -> Register:
        """``!=``, which is true for NaN."""
        return self.compare("une", "ne", other)


class Function:
    """One function being written.

    ``loop`` and ``when`` take a list of the registers that their block replaces, and merge its entries.
    """

    def __init__(self, name: str, result: str, parameters: Sequence[str]) -> None:
        self.parameters = [Register(self, kind, 0, f"%p{i}") for i, kind in enumerate(parameters)]
        self.declarations: set[str] = set()
        self.promotes_stack = False  # Whether to spend a pass on keeping stack memory in registers.
        self._head = f"define {result} @{name}({', '.join(map(str, self.parameters))})"
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self._block = "entry"

    def text(self, attributes: str) -> str:
        """The finished definition."""
        return "\n".join([f"{self._head} {attributes} {{", "entry:", *self._stack, *self._lines, "}"])

    @property
    def size(self) -> int:
        """The number of lines so far."""
        return len(self._lines)

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def write(self, instruction: str) -> None:
        """Add an instruction that has no result."""
        self._lines.append(instruction)

    def assign(self, element: str, lanes: int, instruction: str) -> Register:
        """Add an instruction and name its result."""
        name = self._fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return Register(self, element, lanes, name)

    def constant(self, number: float, element: str = "i64", lanes: int = 0) -> Register:
        """A number, in every lane. For ``ptr`` it is an address."""
        if element in _FLOATS:
            exact = ctypes.c_float(number).value if element == "float" else number
            text = "0x" + struct.pack(">d", exact).hex()
        elif element == "ptr":
            text = f"inttoptr (i64 {number} to ptr)" if number else "null"
        else:
            text = str(int(number) % (1 << int(element[1:])))
        return Register(self, element, lanes, f"splat ({element} {text})" if lanes else text)

    def vector(self, numbers: Sequence[int], element: str) -> Register:
        """A constant vector of integers."""
        return Register(
            self, element, len(numbers), "<" + ", ".join([f"{element} {n}" for n in numbers]) + ">"
        )

    def reserve(self, nbytes: int) -> Register:
        """Memory on the stack."""
        name = self._fresh("%s")
        self._stack.append(f"{name} = alloca [{nbytes} x i8], align 16")
        return Register(self, "ptr", 0, name)

    def call(
        self, callee: Register | str | int, result: str, args: Sequence[Register], lanes: int = 0
    ) -> Register:
        """Call a pointer, an address, or a function by name."""
        kind = vector_type(result, lanes)
        if isinstance(callee, str):
            self.declarations.add(f"declare {kind} @{callee}({', '.join([arg.type for arg in args])})")
            name = f"@{callee}"
        else:
            name = (self.constant(callee, "ptr") if isinstance(callee, int) else callee).name
        text = f"call {kind} {name}({', '.join(map(str, args))})"
        if result != "void":
            return self.assign(result, lanes, text)
        self.write(text)
        return self.constant(0)

    def python(self, name: str, result: str, *args: Register) -> Register:
        """Call a function of Python's C API."""
        address: Any = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value
        return self.call(address, result, args)

    def _start(self, block: str) -> None:
        self._lines.append(f"{block}:")
        self._block = block

    def leave(self, value: Register) -> None:
        """Return from the function."""
        self.write(f"ret {value}")

    def leave_if(self, condition: Register, value: Register) -> None:
        """Return early."""
        early, onward = self._fresh("b"), self._fresh("b")
        self.write(f"br {condition}, label %{early}, label %{onward}")
        self._start(early)
        self.leave(value)
        self._start(onward)

    @contextmanager
    def when(self, condition: Register, state: list[Register] | None = None) -> Iterator[None]:
        """Run the block only if the condition holds."""
        before, origin, inside, after = list(state or ()), self._block, self._fresh("b"), self._fresh("b")
        self.write(f"br {condition}, label %{inside}, label %{after}")
        self._start(inside)
        yield
        end = self._block
        self.write(f"br label %{after}")
        self._start(after)
        for index, old in enumerate(before):
            assert state
            text = f"phi {old.type} [{old.name}, %{origin}], [{state[index].name}, %{end}]"
            state[index] = self.assign(old.element, old.lanes, text)

    @contextmanager
    def repeat(self, state: list[Register]) -> Iterator[list[Register]]:
        """Run the block, and again while the condition that it appends to the yielded list holds."""
        before, origin, top, after = list(state), self._block, self._fresh("b"), self._fresh("b")
        self.write(f"br label %{top}")
        self._start(top)
        place = len(self._lines)
        state[:] = merged = [self.assign(old.element, old.lanes, "phi") for old in before]
        again: list[Register] = []
        yield again
        for index, (old, new) in enumerate(zip(before, state)):
            sources = f"[{old.name}, %{origin}], [{new.name}, %{self._block}]"
            self._lines[place + index] = f"{merged[index].name} = phi {old.type} {sources}"
        self.write(f"br {again[0]}, label %{top}, label %{after}")
        self._start(after)

    @contextmanager
    def loop(
        self, start: Register | int, stop: Register | int, step: int = 1, state: list[Register] | None = None
    ) -> Iterator[Register]:
        """Run the block for each index of a range that is not empty."""
        first = self.constant(start) if isinstance(start, int) else start
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            yield first
            return
        state = [] if state is None else state
        state.append(first)
        with self.repeat(state) as again:
            index = state.pop()
            yield index
            state.append(index.binary("add nsw", step))
            again.append(state[-1] < stop)
        state.pop()

    @contextmanager
    def each(self, count: Register, state: list[Register] | None = None) -> Iterator[Register]:
        """Run the block for each index below ``count``, which may be zero."""
        with self.when(count > 0, state), self.loop(0, count, 1, state) as index:
            yield index
