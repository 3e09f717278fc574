"""Keeps the run short."""

import gc
import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # so that several processes can share a GPU


def pytest_collection_finish():
    gc.freeze()  # or else every full collection would scan the ten thousand collected tests
