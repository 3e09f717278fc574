"""Functions that turn a function into another: its derivatives, its batched form, its custom rule."""
