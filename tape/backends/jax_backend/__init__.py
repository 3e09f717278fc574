"""Runs ops and graphs through JAX: on GPUs, TPUs, CPU devices, and several of them at once."""
