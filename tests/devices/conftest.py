"""Gives JAX four CPU devices. pytest imports this file while it collects, before any test starts JAX."""

import pytest

from tests.support import DEVICE

jax = pytest.importorskip("jax")
jax.config.update("jax_num_cpu_devices", 4)
# The tests spend their time compiling tiny programs. An accelerator is tried as its users will run it.
jax.config.update("jax_disable_most_optimizations", DEVICE.startswith("jax:cpu"))


@pytest.fixture
def device():
    """The device under test. Of the CPU's it is not the first, where JAX would put a stray result."""
    return "jax:cpu:1" if DEVICE == "jax:cpu:0" else DEVICE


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
