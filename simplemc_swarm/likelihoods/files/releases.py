"""Files of official data releases, from the user's data directory, the cache, or their URL."""

import hashlib
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from ...core.errors import InputError
from ...core.storage import expand_user_path, write_atomically
from .cache import get_cache_directory
from .downloads import Downloader

#: The environment variable that names the default data directory.
DATA_VARIABLE = "SIMPLEMC_SWARM_DATA"
#: The path of the user's data directory, or None for the default.
Folder = str | os.PathLike[str] | None


class ReleaseFile(NamedTuple):
    """One file of a data release."""

    #: The path relative to the data directory, and to the cache directory.
    path: str
    url: str
    #: The SHA-256 of the file, or its git blob hash if this has 40 digits.
    digest: str

    def matches_file(self, path: Path) -> bool:
        """Return whether the content of the file at `path` has the expected digest."""
        content = path.read_bytes()
        if len(self.digest) == 40:
            return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest() == self.digest
        return hashlib.sha256(content).hexdigest() == self.digest


def locate(
    file: ReleaseFile, data_directory: Folder = None, downloader: Downloader | None = None
) -> Path:
    """Return the path of a copy of `file` with the expected hash, downloading it if needed.

    Args:
        file: The release file.
        data_directory: A directory that is searched before the cache, and never written to.
        downloader: Shared by a series of calls, so that they skip a host that is unavailable.
    """
    directory = data_directory or os.environ.get(DATA_VARIABLE)
    local_path = expand_user_path(directory) / file.path if directory else None
    if local_path is not None and local_path.is_file():
        if not file.matches_file(local_path):
            reason = "is not the official release (its hash differs)"
            raise InputError(f"{local_path} {reason}; replace it with {file.url}")
        return local_path
    target = get_cache_directory() / file.path
    try:
        if not (target.is_file() and file.matches_file(target)):
            with write_atomically(target) as staged_path:
                (downloader or Downloader()).download_file(file.url, staged_path)
                if not file.matches_file(staged_path):
                    raise InputError(f"its hash is wrong: expected {file.digest}")
    except (OSError, InputError) as error:
        cause = f"{error.strerror} in {target.parent}" if isinstance(error, OSError) else error
        alternative = f"as {file.path} in a directory named by {DATA_VARIABLE} or [custom] datadir"
        raise InputError(
            f"could not download {target.name} ({cause}). Get it from {file.url} "
            f"and save it as {local_path or f'{target}, or {alternative}'}"
        ) from error
    return target


def fetch_release_file(
    file: ReleaseFile, data_directory: Folder = None, downloader: Downloader | None = None
) -> Path:
    """Return the path of a verified copy of `file`, downloading it if needed.

    If `data_directory` is given, the file is copied to its relative path in that directory.
    """
    source = locate(file, data_directory, downloader)
    target = expand_user_path(data_directory) / file.path if data_directory else source
    if target != source:
        with write_atomically(target) as staged_path:
            shutil.copyfile(source, staged_path)
    return target
