"""The recorders that differentiate and batch, and the backward pass."""
