"""``function``: the callable that users get, and its pickling."""

import functools
import gc
import inspect
import operator
import sys
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tape.compiler.cache import Cache
from tape.compiler.source import MISS
from tape.compiler.specs import InputSignature
from tape.context import local
from tape.errors import TapeTypeError


class Function:
    """A function that runs as compiled code whenever that gives what its Python would."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, f: Callable[..., Any], input_signature: Sequence[Any] | None = None) -> None:
        if not callable(f):
            raise TapeTypeError(f"tape.function takes a function, not a {type(f).__name__}.")
        functools.update_wrapper(self, f, updated=())
        self._signature = None if input_signature is None else InputSignature(f, input_signature)
        self._cache = Cache(f)
        self._latest: Callable[..., Any] = _miss
        self._recording = threading.Lock()

    @property
    def compile_count(self) -> int:
        """How many graphs have been compiled."""
        return self._cache.compile_count

    def explain(self) -> str:
        """What was compiled, what runs outside native code, and why the function recompiled or fell back."""
        return self._cache.explain()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Every benchmark row pays for these lines, so the common case comes first and calls nothing else.
        context = local.context
        if not (context.recorders or context.open):
            latest = self._latest  # read once: another thread may change it
            result = latest(args, kwargs, context)
            if result is not MISS:
                return result
            for entry in self._cache.entries:
                if entry.call is not latest and (result := entry.call(args, kwargs, context)) is not MISS:
                    self._latest = entry.call
                    return result
        if self._signature is not None:
            self._signature.check(args, kwargs, skip=self._cache.is_method)
        if context.recorders or context.open or self._recording.locked():
            return self.__wrapped__(*args, **kwargs)
        with self._recording, _collector_paused():
            self._latest = _miss
            return self._cache.record(args, kwargs)

    def __set_name__(self, owner: type, name: str) -> None:
        self._cache.is_method = inspect.isfunction(self.__wrapped__)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return types.MethodType(self, instance) if binds and not inspect.ismethod(self.__wrapped__) else self

    def __repr__(self) -> str:
        return f"<tape.function of {self.__wrapped__!r}>"

    def __reduce__(self) -> Any:
        specs = self._signature and self._signature.specs
        if _named(self.__module__, getattr(self, "__qualname__", "")) is not self:
            return Function, (self.__wrapped__, specs)
        if self.__module__ != "__main__" or not inspect.isfunction(self.__wrapped__):
            return self.__qualname__
        return _restore, (self._portable, specs)

    @functools.cached_property
    def _portable(self) -> Any:
        """A copy of the function under a name that leads to it, since its own leads to this object.

        ``pickle`` then sends the name, and cloudpickle, whose workers cannot import ``__main__``, the code.
        """
        f: Any = self.__wrapped__
        copy = types.FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, f.__closure__)
        copy.__kwdefaults__, copy.__module__ = f.__kwdefaults__, self.__module__
        copy.__qualname__ = f"{self.__qualname__}._portable"
        return copy


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A collection would rescan the growing graph, and run callbacks that look like part of the call."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def _miss(*_: Any) -> Any:
    return MISS


def _named(module: str, qualname: str) -> Any:
    try:
        return operator.attrgetter(qualname)(sys.modules.get(module))
    except AttributeError:
        return None


def _restore(portable: Any, specs: Any) -> Function:
    owner = _named(portable.__module__, portable.__qualname__.removesuffix("._portable"))
    if isinstance(owner, Function) and owner._portable is portable:
        return owner
    restored = Function(portable, specs)
    restored._cache.is_method = "." in portable.__qualname__.removesuffix("._portable")
    return restored


def function(f: Callable[..., Any] | None = None, input_signature: Sequence[Any] | None = None) -> Any:
    """Compile ``f``, with its gradients and updates, without changing what it means.

    The first two calls with each set of shapes and dtypes run the Python and record it. If they agree,
    later calls run one compiled graph, for as long as the state that the Python read and the values that
    it branched on stay the same. Otherwise the Python runs, and a ``FallbackWarning`` says why.

    Args:
        f: A function or a method. Without it, the result is a decorator.
        input_signature: A ``TensorSpec``, or a nest of them, for each leading argument.

    >>> import numpy as np, tape
    >>> step = tape.function(lambda x, lr: x - lr * tape.grad(lambda x: np.sum(x**2))(x))
    >>> x = np.ones(2)
    >>> for lr in (0.25, 0.125, 0.25, 0.125):
    ...     x = step(x, lr)
    >>> x, step.compile_count
    (array([0.140625, 0.140625]), 1)
    """
    if f is None:
        return functools.partial(Function, input_signature=input_signature)
    return Function(f, input_signature)
