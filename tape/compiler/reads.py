"""Which code is the engine's own."""

from typing import Any


def is_engine(namespace: dict[str, Any]) -> bool:
    return str(namespace.get("__name__")).startswith("tape.")
