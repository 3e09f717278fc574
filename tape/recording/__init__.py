"""The recorders that differentiate and batch, and the backward pass."""

from tape.recording import shortcuts

__all__ = ["shortcuts"]  # importing it gives ops their eager path
