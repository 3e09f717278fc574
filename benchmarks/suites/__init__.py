"""One module for each suite. The docstring of `benchmarks` says how to add one."""
