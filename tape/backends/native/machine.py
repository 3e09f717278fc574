"""What the processor offers."""

from typing import NamedTuple

import llvmlite.binding as llvm

from tape.backends.native.views import DType


class Machine(NamedTuple):
    """The processor that code is generated for."""

    name: str
    features: str
    vector_bytes: int
    registers: int
    has_masks: bool  # Masked loads and stores cost no more than plain ones.
    has_fma: bool
    is_x86: bool

    def lanes(self, dtype: DType) -> int:
        """How many elements to put in a vector."""
        return self.vector_bytes // max(dtype.itemsize, 4)


def _host() -> Machine:
    features = llvm.get_host_cpu_features()
    is_x86, is_wide = "sse2" in features, bool(features.get("avx512vl"))
    vector_bytes = 64 if is_wide else 32 if features.get("avx") else 16
    registers = 16 if is_x86 and not is_wide else 32
    has_fma = not is_x86 or bool(features.get("fma"))
    return Machine(
        llvm.get_host_cpu_name(), features.flatten(), vector_bytes, registers, is_wide, has_fma, is_x86
    )


MACHINE = _host()
