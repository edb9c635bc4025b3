"""Atomic file writes, file locks, and array archives that contain no pickles."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `target` atomically if the block succeeds.

    It is in the directory of `target`, so that the file inherits that directory's permissions.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    staged_path = target.with_name(f".{os.urandom(5).hex()}{target.suffix}")
    try:
        yield staged_path
        staged_path.replace(target)
    finally:
        with suppress(OSError):
            staged_path.unlink()


@contextmanager
def create_staging_directory(parent: Path, name_length: int = 16) -> Iterator[Path]:
    """Yield a new hidden directory in `parent`, and delete it with its content afterwards.

    `tempfile` creates directories with mode 0o700. On Windows that is an owner-only ACL, which a
    file inherits and keeps when it is moved out.

    Args:
        parent: An existing directory.
        name_length: The number of characters in the directory's name.
    """
    directory = parent / f".{os.urandom(name_length).hex()}"[:name_length]
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def acquire_file_lock(path: Path, wait: bool) -> Iterator[bool]:
    """Acquire the lock file `path` for the block, and yield whether that succeeded.

    On a file system without lock support, this always yields True.

    Args:
        path: The lock file.
        wait: Whether to block until another process releases the lock.
    """
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        try:
            if _supports_locks(path.parent):
                stack.enter_context(FileLock(path, timeout=-1 if wait else 0))
        except Timeout:
            yield False
        else:
            yield True


def _supports_locks(directory: Path) -> bool:
    """Return whether the file system of `directory` supports file locks."""
    if sys.platform == "win32":
        return True
    import fcntl

    directory.mkdir(parents=True, exist_ok=True)
    with suppress(OSError), tempfile.TemporaryFile(dir=directory) as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def write_arrays(path: Path, arrays: Arrays) -> None:
    """Write `arrays` atomically to the .npz file `path`."""
    with write_atomically(path) as staged_path:
        np.savez(staged_path, _names=list(arrays), **arrays)  # type: ignore[arg-type]


def read_arrays(path: Path) -> Arrays | None:
    """Return the arrays from `write_arrays`, or None if the file is missing or corrupt.

    A corrupt file can raise almost any exception, so all are suppressed.
    """
    with suppress(Exception), path.open("rb") as file:
        archive = np.load(file, allow_pickle=False)
        return {name: archive[name] for name in archive["_names"].tolist()}
    return None


def expand_user_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` with ~ expanded. Unlike `Path.expanduser`, accept a name like ~$table.csv."""
    return Path(os.path.expanduser(path))
