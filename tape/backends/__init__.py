"""Backends run the kernels of ops, one at a time or as a whole graph."""
