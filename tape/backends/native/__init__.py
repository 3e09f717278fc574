"""The native CPU backend: a graph becomes one call into generated code."""

from tape.backends.native.executable import Executable, compile_graph

__all__ = ["Executable", "compile_graph"]
