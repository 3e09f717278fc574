"""Watching a call, to learn what its Python reads from outside."""

import pickle
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tape.compiler.bytecode import LineReads, Path, Step, Use, reads_by_line
from tape.compiler.source import is_atom
from tape.errors import Line, user_line
from tape.tensors import Tensor

_ON_PUBLIC_NAMES = ("tape.optim", "tape.nn", "tape.random")
_LIBRARIES = {
    "_pytest", "jax", "jaxlib", "joblib", "llvmlite", "ml_dtypes", "numpy", "optree", "pandas", "scipy", "tqdm",
    "ipykernel", "zmq",
}  # fmt: skip
_STRICT = (
    "datetime.", "decimal.", "hashlib.", "json.", "numpy.random.", "pandas.", "random.", "statistics.",
    "tape.numpy.random.",
)  # fmt: skip
"""Libraries that insist on real numbers and arrays."""
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")

_THREADS = "it hands work to another thread or process", "Do that outside the function."
_ENTROPY = (
    "it draws from the operating system's generator, or makes a RandomState, which does",
    "Draw from a tape.random.Generator.",
)
_FORBIDDEN = {
    "threading": {"start": _THREADS},
    "concurrent.futures.thread": {"submit": _THREADS},
    "concurrent.futures.process": {"submit": _THREADS},
    "multiprocessing.pool": {"_check_running": _THREADS},
    "random": {"getrandbits": _ENTROPY},
}
_MAY_DRAW = ("scipy.", "pandas.")
"""Libraries whose code draws from NumPy's global generator, on a path that no line of the user's shows."""
_DRAWS = "it has a library draw random numbers", _ENTROPY[1]
_unwatched_files: set[str] = set()


def is_engine(module: Any) -> bool:
    """Whether the module of this name is one of Tape's that handle tensors from the inside."""
    return (
        isinstance(module, str)
        and module.partition(".")[0] == "tape"
        and not module.startswith(_ON_PUBLIC_NAMES)
    )


def is_watched(module: Any) -> bool:
    """Whether the code of the module of this name is followed line by line. A library's is not."""
    package = str(module).partition(".")[0]
    if package.startswith("namedtuple_"):
        return False
    if package in sys.stdlib_module_names:
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is not None and not file.startswith(_STANDARD_LIBRARY) and file.endswith(".py")
    return package not in _LIBRARIES and not is_engine(module)


@contextmanager
def unwatched() -> Iterator[None]:
    """Spare a long stretch of the engine's own work the cost of being traced."""
    tracer = sys.gettrace()
    if isinstance(getattr(tracer, "__self__", None), Reads):
        sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(tracer)


class Reads:
    """A context manager that traces its thread, and collects the paths that the lines which ran have read.

    Args:
        refuse: Called with a cause, a remedy and a line when the call does what cannot be compiled.
    """

    def __init__(self, refuse: Callable[..., None]) -> None:
        self.refuse = refuse
        self.paths: dict[int, dict[tuple[Any, ...], Line]] = defaultdict(dict)
        """For each object, by identity: ``(steps, use, call site)`` of the paths that start at it."""
        self.held: dict[int, Any] = {}  # so that no identity is reused
        self.globals: dict[tuple[int, str], tuple[dict[str, Any], Line]] = {}
        self.modules: dict[int, ModuleType] = {}
        self.cells: dict[str, Line] = {}
        self.loose_names: set[str] = set()
        self.codes: dict[int, tuple[CodeType, dict[int, LineReads]]] = {}
        self.received: dict[tuple[int, int], set[int]] = defaultdict(set)
        """For each call site, the objects that a watched function took from it as parameters."""
        self._seen: set[tuple[int, int]] = set()
        self._tracer = self._on_call
        self._importing = False
        self._global_draws: Any = None  # the generator's state when such a library was first called

    def __enter__(self) -> None:
        self._previous = sys.gettrace()
        sys.settrace(self._tracer)

    def __exit__(self, *_: object) -> None:
        if sys.gettrace() is self._tracer:
            sys.settrace(self._previous)
        else:
            self.refuse("a debugger took over while it was being recorded", "Call it again without one.")
        if self._global_draws and self._global_draws[0] != _global_generator():
            self.refuse(*_DRAWS, self._global_draws[1])
        del self._tracer, self._previous

    def absorb(self, inner: Reads) -> None:
        """Take in what was read while another ``Reads`` had the thread."""
        for key, paths in inner.paths.items():
            self.paths[key].update(paths)
        for site, received in inner.received.items():
            self.received[site] |= received
        for name in ("held", "globals", "modules", "cells", "loose_names", "codes"):
            getattr(self, name).update(getattr(inner, name))

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        # This runs for each of the engine's own calls too.
        code = frame.f_code
        if code.co_filename in _unwatched_files:
            return None
        module = frame.f_globals.get("__name__")
        if self._importing or code.co_name == "_find_and_load":
            return None if self._importing else self._on_import(frame, event, argument)
        if not is_watched(module):
            if str(module).startswith(_MAY_DRAW):
                if not self._global_draws and not _calling_module(frame).startswith("tape.ops"):
                    self._global_draws = _global_generator(), _watched_line(frame)
                if code.co_name == "rvs":  # a distribution may have a generator of its own
                    self.refuse(*_DRAWS, _watched_line(frame))
            elif module not in _FORBIDDEN:
                if not code.co_filename.startswith("<"):
                    _unwatched_files.add(code.co_filename)
            elif code.co_name in _FORBIDDEN[module] and not is_engine(_calling_module(frame)):
                self.refuse(*_FORBIDDEN[module][code.co_name], _watched_line(frame))
            return None
        if id(code) not in self.codes:
            self.codes[id(code)] = code, reads_by_line(code)
        if caller := frame.f_back:
            parameters = frame.f_locals
            received = self.received[id(caller.f_code), caller.f_lasti]
            for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
                received.add(id(parameters.get(name)))
        return _FrameTracer(self, self.codes[id(code)][1])

    def _on_import(self, frame: FrameType, event: str, argument: Any) -> Any:
        """What an import runs happens once, so it is no part of the call."""
        self._importing = event != "return"
        return self._on_import

    def note(self, frame: FrameType, number: int, line: LineReads, starting: bool) -> None:
        """Note the objects that the paths of a line start at now."""
        code, variables, namespace = frame.f_code, frame.f_locals, frame.f_globals
        if (id(line), id(namespace)) not in self._seen:
            self._seen.add((id(line), id(namespace)))
            self._note_names(frame, Line(code.co_filename, number), line)
        scopes = {"local": variables, "global": namespace, "module": sys.modules}
        roots = [scopes[path.scope].get(path.name) for path in line.paths]
        for path, root in zip(line.paths, roots):
            if isinstance(root, Tensor):
                if (
                    type(root).is_stand_in
                    and starting
                    and path.scope == "local"
                    and _needs_real(frame, line, roots)
                ):
                    variables[path.name] = root._real_value()
            elif not is_atom(root):
                self.held[id(root)] = root
                if type(root) is ModuleType and path.scope != "global":
                    self.modules[id(root)] = root
                steps, use = _resolved(path, variables, namespace)
                site = (id(code), path.call) if len(steps) == len(path.steps) else None
                self.paths[id(root)].setdefault((steps, use, site), Line(code.co_filename, number))

    def is_printing(self) -> bool:
        """Whether the running code was called by a statement that prints or logs."""
        frame: Any = sys._getframe()
        while frame := frame.f_back:
            line = self.codes.get(id(frame.f_code), (None, {}))[1].get(frame.f_lineno)
            if line is not None and frame.f_lasti in line.output:
                return True
        return False

    def _note_names(self, frame: FrameType, place: Line, line: LineReads) -> None:
        self.loose_names |= line.loose_names
        namespace = frame.f_globals
        for path in line.paths:
            if path.scope == "global" and not str(namespace.get("__name__")).startswith("tape."):
                self.globals.setdefault((id(namespace), path.name), (namespace, place))
            elif path.name in frame.f_code.co_freevars:
                self.cells.setdefault(path.name, place)


class _FrameTracer:
    """Looks at a line's variables before it runs and again after, since the line may bind some itself."""

    __slots__ = ("number", "reads", "table")

    def __init__(self, reads: Reads, table: dict[int, LineReads]) -> None:
        self.reads, self.table, self.number = reads, table, 0

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self.number in self.table:
            self.reads.note(frame, self.number, self.table[self.number], False)
        self.number = frame.f_lineno
        if event == "line" and self.number in self.table:
            self.reads.note(frame, self.number, self.table[self.number], True)
        elif event == "exception" and _came_from_an_op(argument[2]):
            remedy = "Test the values with `if`, or handle the error outside the function."
            self.reads.refuse(f"it catches an op's {argument[0].__name__}", remedy, user_line(), False)
        return self


def _global_generator() -> bytes:
    return pickle.dumps(np.random.get_state(legacy=False))


def _needs_real(frame: FrameType, line: LineReads, roots: list[Any]) -> bool:
    """Whether a line could reject a stand-in, or tell it from the value that it stands for."""
    if str(frame.f_globals.get("__name__")).startswith("tape."):
        return False
    for path, root in zip(line.paths, roots):
        if type(root) is ModuleType:
            module = ".".join([root.__name__, *(str(step.key) for step in path.steps[:1])])
        else:
            is_named = issubclass(type(root), type | FunctionType | BuiltinFunctionType)
            module = str((root if is_named else type(root)).__module__)
        if f"{module.lstrip('_')}.".startswith(_STRICT):
            return True
    return line.asks_type


def _resolved(path: Path, variables: Any, namespace: dict[str, Any]) -> tuple[tuple[Step, ...], Use]:
    """The steps of a path, with the present value of each key that is a variable."""
    steps: list[Step] = []
    for step in path.steps:
        if step.kind in ("local", "global"):
            step = Step("item", (variables if step.kind == "local" else namespace).get(step.key))
        if type(step.key) not in (int, str):
            return tuple(steps), Use.REFLECTED if path.use is Use.REFLECTED else Use.WHOLE
        steps.append(step)
    return tuple(steps), path.use


def _came_from_an_op(traceback: Any) -> bool:
    while traceback is not None:
        frame, traceback = traceback.tb_frame, traceback.tb_next
        module = frame.f_globals.get("__name__")
        if is_engine(module) and not module.startswith("tape.compiler"):
            return True
    return False


def _calling_module(frame: Any) -> str:
    """The nearest module up the stack that is not a library's."""
    while frame := frame.f_back:
        module = str(frame.f_globals.get("__name__"))
        if is_watched(module) or is_engine(module):
            return module
    return "tape"


def _watched_line(frame: FrameType) -> Line:
    while frame.f_back and not is_watched(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)
