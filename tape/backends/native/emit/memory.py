"""Operands, and vector loads and stores at any stride."""

from dataclasses import dataclass

from tape.backends.native.emit.ir import Function, Register
from tape.backends.native.machine import MACHINE
from tape.backends.native.views import DType

_MAX_SHUFFLED_STRIDE = 4


def stored_type(dtype: DType) -> str:
    """The IR type of an element in memory."""
    return {"f": "float", "d": "double"}.get(dtype.char) or f"i{8 * dtype.itemsize}"


def element_type(dtype: DType) -> str:
    """The IR type of an element in a register."""
    return "i1" if dtype.kind == "b" else stored_type(dtype)


def operand(f: Function, index: Register | int) -> Register:
    """The address of a routine's operand: its row gives a slot among the bases, and an offset."""
    arguments, bases, *_ = f.parameters
    return bases.word(arguments.word(index * 2), "ptr").at(arguments.word(index * 2 + 1))


@dataclass(frozen=True, slots=True)
class Lanes:
    """The lanes of a vector that hold elements: the first ``count``, or else those of ``mask``."""

    width: int
    count: int
    mask: Register | None = None

    @property
    def is_full(self) -> bool:
        """Whether every lane does."""
        return self.mask is None and self.count == self.width

    @property
    def is_short(self) -> bool:
        """Whether to move exactly ``count`` elements: a load cannot take its data from a masked store."""
        return self.mask is None and (self.count < 8 or not MACHINE.has_masks)

    def active(self, f: Function) -> Register:
        """The mask."""
        return self.mask or f.vector([int(lane < self.count) for lane in range(self.width)], "i1")


def _masked(f: Function, kind: str, value: Register, address: Register, lanes: Lanes) -> Register:
    name, rest = (
        f"llvm.masked.{kind}.{value.suffix}.{address.suffix}",
        [address, f.constant(1, "i32"), lanes.active(f)],
    )
    if kind in ("store", "scatter"):
        return f.call(name, "void", [value, *rest])
    return f.call(name, value.element, [*rest, value], value.lanes)


def lane_offsets(f: Function, stride: int, width: int) -> Register:
    """Each lane's distance from the first."""
    return f.vector([lane * stride for lane in range(width)], "i64")


def gather(addresses: Register, element: str, lanes: Lanes) -> Register:
    """Load from an address for each lane."""
    f = addresses.f
    return _masked(f, "gather", f.constant(0, element, lanes.width), addresses, lanes)


def load_vector(address: Register, element: str, stride: int, lanes: Lanes) -> Register:
    """Load elements ``stride`` apart. No memory beyond the active ones is touched."""
    f, width, count, mask = address.f, lanes.width, lanes.count, lanes.mask
    if stride == 0 or width == 1:
        return address.load(element).splat(width)
    if stride == 1:
        if lanes.is_full:
            return address.load(element, width)
        if lanes.is_short:
            return address.load(element, count).shuffle([min(lane, count) for lane in range(width)])
        return _masked(f, "load", f.constant(0, element, width), address, lanes)
    if mask is None and abs(stride) <= _MAX_SHUFFLED_STRIDE:
        low, span = min(0, (count - 1) * stride), (count - 1) * abs(stride) + 1
        block = load_vector(address.at(low, element), element, 1, Lanes(1 << (span - 1).bit_length(), span))
        return block.shuffle([min(lane, count - 1) * stride - low for lane in range(width)])
    if mask is None:
        result = f.constant(0, element, width)
        for lane in range(count):
            item = address.at(lane * stride, element).load(element)
            result = f.assign(element, width, f"insertelement {result}, {item}, i32 {lane}")
        return result
    return gather(address.at(lane_offsets(f, stride, width), element), element, lanes)


def store_vector(address: Register, value: Register, stride: int, lanes: Lanes) -> None:
    """Store the active lanes, ``stride`` apart."""
    f, width, count, mask = address.f, lanes.width, lanes.count, lanes.mask
    if width == 1:  # With two types of access, LLVM would keep a scan's carry in an integer register.
        address.store(value.first())
    elif stride == 1 and lanes.is_full:
        address.store(value)
    elif stride == 1 and not lanes.is_short:
        _masked(f, "store", value, address, lanes)
    elif stride in (1, -1) and mask is None:
        address.at(min(0, (count - 1) * stride), value.element).store(value.shuffle(range(count)[::stride]))
    elif 1 < stride <= _MAX_SHUFFLED_STRIDE and mask is None and MACHINE.has_masks:
        places = range(1 << (width * stride - 1).bit_length())
        taken = f.vector([int(place % stride == 0 and place < count * stride) for place in places], "i1")
        spread = value.shuffle([min(place // stride, width - 1) for place in places])
        _masked(f, "store", spread, address, Lanes(len(places), len(places), taken))
    else:
        _masked(f, "scatter", value, address.at(lane_offsets(f, stride, width), value.element), lanes)
