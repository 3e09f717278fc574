"""Generators of LLVM IR."""
