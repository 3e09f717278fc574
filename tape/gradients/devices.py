"""The rule of a move between devices."""

from tape import placement
from tape.gradients.rules import define

define(placement.transfer, lambda g, source: placement.move(g, source))
