"""Many scattered additions to a small array: each task adds its share to a copy, and the copies are summed."""

from tape.backends.native.lowering import Lowering
from tape.backends.native.steps import Expr, Statement, apply, literal, load
from tape.backends.native.views import View, allocate

_MIN_SHARE, _MAX_PARTS = 8192, 8


def add_in_parts(lowering: Lowering, statement: Statement) -> bool:
    """Lower ``target += terms`` in that way, if it pays."""
    target, offsets, buffer = statement.target, statement.scatter, statement.target.buffer
    size, dtype = buffer.size, buffer.dtype
    count = min(target.size // max(4 * size, _MIN_SHARE), *target.shape[:1], _MAX_PARTS)
    if count < 2 or not offsets or target.strides[0] or dtype.kind != "f":
        return False
    count = 1 << count.bit_length() - 1
    each, rest = divmod(target.shape[0], count)

    def head(view: View) -> View:
        return view.narrow(0, 0, rest)

    def shares(view: View) -> View:
        first = view.narrow(0, rest, each)
        return first._replace(shape=(count, *first.shape), strides=(each * view.strides[0], *first.strides))

    parts = lowering.store(literal(0, dtype), (count, -(-size // 16) * 16), (0, 1))
    own = shares(target)
    own = own._replace(buffer=parts.buffer, strides=(parts.strides[0], *own.strides[1:]))
    places, terms, first = (
        offsets.through(shares),
        statement.value.args[1].through(shares),
        statement.value.through(head),
    )
    assert places and terms and first
    lowering.assign(
        own, apply("add", Expr("gather", dtype, (places,), own), terms), scatter=places, is_apart=True
    )
    parts.buffer.version += 1
    lowering.assign(head(target), first, scatter=offsets.through(head))
    total = allocate((size,), dtype)
    whole = total._replace(buffer=buffer)
    lowering.assign(total.broadcast((count, size)), load(parts.narrow(1, 0, size)), combine="add")
    lowering.assign(whole, apply("add", load(whole), load(total)))
    return True
