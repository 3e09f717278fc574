"""Which device holds a tensor, how it moves, and how ops find their device."""

import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tape import dispatch, nests, ops
from tape.backends.base import Backend
from tape.backends.names import Device, devices, find_backend, jax_module, register_device
from tape.backends.numpy_backend import CPU
from tape.context import Exit, local
from tape.dispatch import Family, Op, failure, offer
from tape.errors import LeakError, TapeValueError, user_line
from tape.postponed import Postponed, value_of
from tape.tensors import Array, Placed, Tensor, is_tracked, wrap

__all__ = ["device", "devices", "place", "register_device", "to_device"]


class Awaited(Placed):
    """The data of a tensor on a device, whose op ``function`` has recorded but not yet run."""

    __slots__ = ("postponed",)
    buffer = property(lambda self: value_of(self.postponed))

    def __init__(self, backend: Backend, postponed: Postponed) -> None:
        self.backend, self.postponed = backend, postponed
        self.shape, self.dtype = postponed.shape, postponed.dtype


@contextmanager
def device(name: Device) -> Iterator[None]:
    """Inside the block, this thread makes new tensors and variables on the device ``name``.

    >>> import tape
    >>> with tape.device("cpu"):
    ...     tape.tensor([1.0, 2.0]).device
    'cpu'
    """
    backend = find_backend(name)
    context = local.context
    previous, context.device = context.device, None if backend is CPU else backend
    try:
        yield
    finally:
        context.device = previous


def place(data: Any, device: Device | None) -> Tensor:
    """A tensor on ``device`` (by default the thread's current one) that takes over the NumPy ``data``."""
    backend = local.context.device if device is None else find_backend(device)
    if backend is None or backend is CPU:
        return wrap(data)
    return wrap(Placed(backend, backend.from_numpy(np.asarray(data))))


def backend_of(x: Array) -> Backend:
    """The backend that holds ``x``."""
    return x._data.backend if isinstance(x, Tensor) and isinstance(x._data, Placed) else CPU


def device_among(values: Iterable[Any]) -> str | None:
    """The device of the first of ``values`` that is not on the host."""
    return next((x.device for x in values if isinstance(x, Tensor) and x.device != "cpu"), None)


def to_device(x: Tensor, device: Device) -> Tensor:
    """``x`` on ``device``. Gradients flow back through the move."""
    target, source = find_backend(device), backend_of(x)
    if target.name == source.name:
        return x
    if _is_sharded(x):
        x._data.to_numpy()  # its device refuses, and says what to do
    return move(x, target)  # type: ignore[no-any-return]


def beside(x: Tensor, other: Tensor) -> Tensor:
    """``x`` on the device of ``other``, and replicated there if ``other`` is."""
    if x.device == other.device and _is_sharded(x) and not _is_sharded(other):
        return move(x, backend_of(other))  # type: ignore[no-any-return]
    return to_device(x, other.device)


def _is_sharded(x: Tensor) -> bool:
    return type(x._data) is Placed and x._data.backend.is_sharded(x._data.buffer)


def wait(values: Any) -> None:
    """Return once the tensors in a nest have been computed. Only code that measures time needs this."""
    for x in nests.flatten(values)[0]:
        if isinstance(x, Tensor) and type(x._data) is Placed:
            x._data.backend.wait(x._data.buffer)


def move(x: Array, target: Backend, split: bool = False) -> Array:
    """``x`` on ``target``, even if it is sharded now. With ``split``, ``target`` shards it."""
    return transfer(x, device=target, source=backend_of(x), split=split)


def _moved(data: Any, device: Any, source: Backend, split: bool) -> Any:
    """The data of a tensor, on ``device``."""
    layout = device.sharded if split else device
    if not isinstance(data, Placed):
        return data if device is CPU else Placed(device, layout.from_numpy(np.asarray(data)))
    buffer = data.backend.send(data.buffer, layout)
    return Placed(device, buffer) if device is not CPU else buffer if buffer.ndim else buffer[()]


# To a plain array, and inside a graph, a move is the identity.
transfer = Op("to_device", lambda x, device, source, split: x, Family.LINEAR)
transfer.eager = _moved

_UNCHANGED = {ops.identity, ops.stop_gradient, ops.copy}  # buffers are immutable, so these can share theirs


class _Following(threading.local):
    depth = 0


_following = _Following()


class Following:
    """In this block host tensors follow the tensors that they meet, as plain arrays do.

    A transform needs that if it has made tensors of plain ``arguments``. Without any, it always holds.
    """

    __slots__ = ("is_needed",)

    def __init__(self, arguments: Iterable[Any] | None = None) -> None:
        self.is_needed = arguments is None
        for x in arguments or ():
            if not isinstance(x, Tensor) or x.is_stand_in:
                self.is_needed = True
                break

    def __enter__(self) -> None:
        _following.depth += self.is_needed

    def __exit__(self, *_: object) -> None:
        _following.depth -= self.is_needed


def _apply(op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Array:
    """Run an op that has an input on a device."""
    if op is transfer or op in _UNCHANGED:
        data = inputs[0]._data
        output: Any = wrap(_moved(data, **attrs) if op is transfer else data)
        offer(op, inputs, attrs, output)
        return output
    in_place = op.destroys and isinstance(inputs[0], Tensor) and _is_sole_holder(inputs[0]._data)
    backend = None
    buffers = []
    for x in inputs:
        if isinstance(x, Tensor):
            data = x._data
            if isinstance(data, Placed) and (backend is None or data.backend.name == backend.name):
                backend, x = data.backend, data.postponed if type(data) is Awaited else data.buffer
            elif isinstance(data, Placed) or data.shape or is_tracked(x):
                return _apply(op, _together(op, inputs), attrs)
            else:
                x = value_of(data)
        buffers.append(x)
    assert backend is not None
    if (postponer := local.context.postponer) and (
        data := postponer.on_device(op, backend, inputs, buffers, attrs)
    ):
        offer(op, inputs, attrs, output := wrap(data))
        return output
    buffers = list(map(value_of, buffers))
    try:
        result = (backend.run_in_place if in_place else backend.run)(op.op_type, op.kernel, buffers, attrs)
    except Exception as error:
        raise failure(op, inputs, error) from error.__cause__
    if isinstance(result, tuple):
        output = tuple(wrap(Placed(backend, buffer)) for buffer in result)
    else:
        output = wrap(Placed(backend, result))
    offer(op, inputs, attrs, output)
    return output


dispatch.on_devices.append(_apply)


def _is_sole_holder(data: Any) -> bool:
    """Whether ``data`` is on a device, and nothing else refers to its buffer."""
    return type(data) is Placed and sys.getrefcount(data.buffer) == 2  # the second is the argument's


def _together(op: Op, inputs: Sequence[Any]) -> list[Any]:
    """``inputs`` on one device. The moves are recorded, so that each gradient finds its way back."""
    backends = [backend for backend in map(backend_of, inputs) if backend is not CPU]
    target = next(
        (b for b in backends if all(b is other or b.adopts(other) for other in backends)), backends[0]
    )

    def brought(x: Any) -> Any:
        if not isinstance(x, Tensor) or x.device == target.name:
            return x
        follows = x.device == "cpu" and (not x.shape or x.is_stand_in or _following.depth)
        if not follows and not target.adopts(backend_of(x)):
            raise TapeValueError(
                f"{op.op_type} got tensors on two devices, {target.name!r} and {x.device!r}. "
                f"Move one with .to_device(...), or make both inside `with tape.device({target.name!r}):`."
            )
        return move(x, target)

    return [brought(x) for x in inputs]


def run_on_device(executable: Any, data: list[Any], updates: Mapping[int, int]) -> list[Placed] | None:
    """Run a compiled graph on the data of its inputs, or return ``None`` as ``Executable.run`` does.

    ``updates`` maps the position of each input that the caller will overwrite to that of the output
    which replaces it. The device may reuse the memory of those that only their tensor and ``data`` hold.
    """
    # The third reference is the argument's.
    spare = {place for place in updates if sys.getrefcount(data[place]) == 3 and _is_sole_holder(data[place])}
    buffers = [x.buffer if isinstance(x, Placed) else x for x in data]
    if updates and hasattr(executable, "run_donating"):
        outputs = executable.run_donating(buffers, updates, spare)
        if outputs is None:
            for place in spare:
                data[place].buffer = buffers[place]
    else:
        outputs = executable.run(*buffers)
    return None if outputs is None else [Placed(executable.backend, buffer) for buffer in outputs]


def dlpack_source(x: Tensor, check: bool = True) -> Any:
    """What speaks DLPack for a tensor on a device."""
    if check:
        if is_tracked(x):
            raise LeakError(
                f"Exporting through DLPack at {user_line()} would lose the gradient of a value that is being "
                "recorded. Pass tape.stop_gradient(tensor), or wrap the other library's code in tape.from_jax."
            )
        for recorder in local.context.recorders:
            recorder.exiting(x, Exit.VALUE)
    data = x._data
    if data.depth or hasattr(data.backend, "sharded") or not hasattr(data.buffer, "__dlpack__"):
        return np.array(data.to_numpy())
    # The receiver may write to what it gets, and a tape may have saved this buffer.
    return data.backend.send(data.buffer, data.backend) if check else data.buffer


def is_on_accelerator(x: Any) -> bool:
    """Whether another library's array is outside the host's memory."""
    return int(x.__dlpack_device__()[0]) not in (1, 3)  # DLPack's codes for plain and pinned host memory


def from_dlpack(x: Any, device: Device | None = None) -> Tensor:
    """A tensor with a copy of another library's array, by default on the same hardware."""
    if not is_on_accelerator(x):
        return place(np.array(np.from_dlpack(x)), device)
    name, buffer = jax_module(".hardware", "Reading an array on an accelerator").from_dlpack(x)
    tensor = wrap(Placed(find_backend(name), buffer))
    return tensor if device is None else to_device(tensor, device)
