"""The backward functions of the built-in ops, by topic. Importing this package registers them."""

from tape.gradients import elementwise, indexing, linalg, reductions, shapes

__all__ = ["elementwise", "indexing", "linalg", "reductions", "shapes"]
