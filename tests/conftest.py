"""Keeps the run short."""

import gc


def pytest_collection_finish():
    gc.freeze()  # or else every full collection would scan the ten thousand collected tests
