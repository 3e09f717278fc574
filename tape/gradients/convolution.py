"""The rule of convolution."""

from tape.gradients.rules import define
from tape.ops.convolution import convolve
from tape.tensors import Array


def _by_signal(g: Array, v: Array, mode: str) -> Array:
    return convolve(g, v[..., ::-1], mode="valid" if mode == "full" else "full")


def _by_filter(g: Array, a: Array, mode: str) -> Array:
    return convolve(*((g, a[..., ::-1]) if mode == "full" else (a[..., ::-1], g)), mode="valid")


define(convolve, _by_signal, _by_filter)
