"""How the names that Tape does not define reach SciPy."""

import functools
import importlib
import importlib.util
import inspect
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tape.errors import LeakError, UnsupportedError, user_line
from tape.numpy._mirror import Function, forwarding


def _explaining(function: Function, name: str) -> Function:
    """``function``, whose error for a recorded tensor does not just point back to ``tape.scipy``."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except LeakError as error:
            raise UnsupportedError(
                f"{name} at {user_line()} has no gradient in Tape. Compose it from other functions, wrap it "
                "with tape.register_op, or pass tape.stop_gradient(x) if no gradient should flow."
            ) from error

    call.__module__ = f"tape.{name.rpartition('.')[0]}"  # where pickle finds it
    return call


def rest_of(module: ModuleType, adapt: Callable[[Any], Any] = lambda member: member) -> Callable[[str], Any]:
    """The ``__getattr__`` of a namespace that mirrors ``module``. ``adapt`` sees what is not a function."""

    @functools.cache
    def look_up(name: str) -> Any:
        member = forwarding(module)(name)
        return (
            _explaining(member, f"{module.__name__}.{name}") if inspect.isfunction(member) else adapt(member)
        )

    return look_up


class OtherSubpackages:
    """An import hook, so that ``from tape.scipy.integrate import quad`` finds SciPy's."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name.startswith("tape.scipy.") and importlib.util.find_spec(name.removeprefix("tape.")):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        original = importlib.import_module(module.__name__.removeprefix("tape."))
        vars(module).update(__getattr__=forwarding(original), __all__=getattr(original, "__all__", []))
