"""Where checkpoints live: paths and URLs, which are replaced whole or not at all."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tape.errors import TapeError, TapeTypeError, TapeValueError

Location = str | os.PathLike[str]


class CheckpointError(TapeValueError):
    """A file is not a readable checkpoint, or does not fit the nest that it should restore."""


class CheckpointNotFoundError(TapeError, FileNotFoundError):
    """There is no file at a checkpoint's path."""


class CheckpointWriteError(TapeError, OSError):
    """A checkpoint could not be written, as when the disk is full."""


def is_url(path: Location) -> bool:
    if not isinstance(path, str | os.PathLike):
        raise TapeTypeError(f"The first argument must be the checkpoint's path, not a {type(path).__name__}.")
    return "://" in os.fspath(path)


def _draft_name(path: str) -> str:
    return f"{path}.{secrets.token_hex(4)}.partial"


@contextmanager
def replacing(path: str) -> Iterator[Path]:
    """A file to fill, which then takes the place of ``path`` in one step."""
    target = Path(path).resolve()
    if target.is_dir():
        raise TapeValueError(f"{path!r} is a directory. Give the checkpoint a file name.")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(_draft_name(str(target)))
    draft.touch(exist_ok=False)
    try:
        mode = (target if target.exists() else draft).stat().st_mode  # safetensors would leave it private
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _remote(url: str) -> Iterator[tuple[Any, str, Path]]:
    """The file system of ``url``, its path there, and a local scratch file."""
    try:
        import fsspec
    except ImportError:
        raise TapeValueError(
            f"{url!r} is a URL, which needs fsspec. Install tape-autodiff[remote]."
        ) from None
    try:
        system, path = fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise TapeValueError(f"fsspec cannot open {url!r}: {error}") from None
    with tempfile.TemporaryDirectory() as folder:
        yield system, path, Path(folder, "checkpoint")


@contextmanager
def uploading(url: str) -> Iterator[Path]:
    with _remote(url) as (system, path, local):
        if system.isdir(path):
            raise TapeValueError(f"{url!r} is a directory. Give the checkpoint a file name.")
        yield local
        draft = _draft_name(path)
        system.makedirs(system._parent(path), exist_ok=True)
        try:
            system.put_file(str(local), draft)
            system.mv(draft, path)
        finally:
            if system.exists(draft):
                system.rm_file(draft)


@contextmanager
def local_copy(path: Location) -> Iterator[str]:
    if not is_url(path):
        if os.path.isdir(path):
            raise CheckpointError(f"{os.fspath(path)!r} is a directory. Name the checkpoint's file.")
        yield os.fspath(path)
        return
    with _remote(os.fspath(path)) as (system, remote, local):
        system.get_file(remote, str(local))
        yield str(local)
