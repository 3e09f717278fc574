"""Gives JAX four CPU devices. pytest imports this file while it collects, before any test starts JAX."""

import os

import pytest

jax = pytest.importorskip("jax")
jax.config.update("jax_num_cpu_devices", 4)
# The tests spend their time compiling tiny programs.
jax.config.update("jax_disable_most_optimizations", True)
if jax.__version_info__ < (0, 11):  # XLA aborts on a flag that it no longer knows
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")


@pytest.fixture
def device():
    """The device under test: set TAPE_TEST_DEVICE=gpu:0 to try an accelerator."""
    return os.environ.get("TAPE_TEST_DEVICE", "jax:cpu:1")


@pytest.fixture
def host_ops(monkeypatch):
    """The op types that a JAX device hands to NumPy during the test."""
    from tape.backends.base import Backend

    seen, run = [], Backend.run

    def spy(self, op_type, *rest):
        seen.append(op_type)
        return run(self, op_type, *rest)

    monkeypatch.setattr(Backend, "run", spy)
    return seen
