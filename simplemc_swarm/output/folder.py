"""The output directory, in which files are written atomically and earlier results archived."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.storage import acquire_file_lock, create_staging_directory

#: A function that writes one file to the given path.
Writer = Callable[[Path], object]

#: The suffixes of a comparison's figures, without the extension that the user selects.
FIGURE_SUFFIXES: tuple[str, ...] = (
    "_triangle",
    "_overlay",
    "_swarm",
    "_convergence",
    "_data",
    "_eos",
)
FIGURE_SUFFIXES += ("_predictions", "_ratios", "_tension", "_leave_out")
#: The default suffixes of output files. Other files with the same stem belong to the user.
OUTPUT_SUFFIXES = (
    *("_1.txt", "_1.paramnames", ".paramnames", ".maxlike", ".cov", "_Summary.txt"),
    *("_contours.png", "_snapshots.png", "_fitness.png", "_swarm.gif"),
    *(".ranges", ".properties.ini", ".covmat", "_getdist.png", "_corner.png", "_simpleplot.png"),
    *(f"{name}.png" for name in FIGURE_SUFFIXES),
    *(".png", "_histograms.png", "_whiskers.png", "_residuals.png", "_reconstruction.png"),
    *("_table.tex", "_table.csv", ".csv", ".tex", ".html", ".json"),
)
#: The length of the longest suffix, in characters.
_MAX_SUFFIX_LENGTH = max(map(len, OUTPUT_SUFFIXES))
#: The length of the longest archive directory, relative to the output directory.
_MAX_ARCHIVE_LENGTH = len("earlier/YYYYmmdd-HHMMSS-99")


def text_writer(content: str) -> Writer:
    return partial(Path.write_text, data=content, encoding="utf-8")


def create_rows_writer(table: Array, digits: int = 9) -> Writer:
    """Return a writer of `table`, (rows, columns), rounded to `digits` significant digits.

    It is several times faster than `np.savetxt`, because it uses the JSON encoder, which writes
    the shortest representation that round-trips.
    """

    @np.errstate(all="ignore")
    def write_rows(path: Path) -> None:
        with path.open("wb") as file:
            for start_index in range(0, len(table), 2048):
                rows = table[start_index : start_index + 2048]
                scale = 10 ** (digits - 1 - np.floor(np.log10(np.abs(rows))))
                rounded = np.where(
                    (scale > 0) & (scale < 1e23), np.round(rows * scale) / scale, rows
                )
                text = msgspec.json.encode(rounded.tolist())
                text = text[2:-2].replace(b"],[", b"\n")
                if not np.isfinite(rows).all():
                    text = text.replace(b"null", b"%a") % tuple(rows[~np.isfinite(rows)].tolist())
                file.write(text.replace(b",", b" ") + b"\n")

    return write_rows


class PublishedFiles(NamedTuple):
    """The paths of the files written for one stem."""

    paths: tuple[Path, ...]
    #: The directory to which earlier results with the same stem were moved, if any.
    archive_directory: Path | None


class Folder:
    """An output directory.

    Args:
        path: The directory's path.
        overwrite: The policy for earlier results with the same stem. False raises an error,
            True replaces them, and None moves them to an archive directory.
    """

    def __init__(self, path: Path, overwrite: bool | None) -> None:
        self.path, self._overwrite = path, overwrite

    def check(self, stems: Iterable[str]) -> None:
        """Raise `InputError`, before any computation, if files with `stems` cannot be saved."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise InputError(f"[custom] chainsdir: cannot write to {self.path}: {reason}") from None
        for stem in stems:
            # A name of the longest length, which no result and no other process uses.
            _check_file_name(self.path, stem + os.urandom(16).hex()[:_MAX_SUFFIX_LENGTH])
            existing_paths = self._find_existing_files(stem)
            if existing_paths and self._overwrite is False:
                raise InputError(
                    f"[custom] overwrite: it is False and {existing_paths[0]} exists; "
                    "change chainsdir, or unset overwrite to keep both results"
                )
            if existing_paths:
                with create_staging_directory(self.path, _MAX_ARCHIVE_LENGTH) as directory:
                    _check_file_name(
                        directory, max((path.name for path in existing_paths), key=len)
                    )

    def publish(self, stem: str, writers: Mapping[str, Writer]) -> PublishedFiles:
        """Write one file for each suffix in `writers`, named `stem` plus the suffix.

        After an `OSError`, try to save the files in a temporary directory, and raise an error
        that names it.
        """
        try:
            return self._write_atomically(stem, writers)
        except OSError as error:
            message = f"cannot write to {self.path}: {error.strerror or error}"
            with suppress(OSError):
                fallback_directory = Folder(Path(tempfile.mkdtemp(prefix="simplemc_swarm-")), None)
                fallback_directory._write_atomically(stem, writers)
                message += f"; the results are in {fallback_directory.path}"
            raise OSError(message) from error

    def _write_atomically(self, stem: str, writers: Mapping[str, Writer]) -> PublishedFiles:
        """Write all files to a staging directory, then move them to the output directory."""
        with create_staging_directory(self.path) as staging:
            suffixes = [
                *(suffix for suffix in writers if suffix not in OUTPUT_SUFFIXES),
                *OUTPUT_SUFFIXES,
            ]
            # Without the stem, a staged path is short enough wherever the final path is.
            staged_paths = {
                stem + suffix: staging / f"_{suffix}" for suffix in suffixes if suffix in writers
            }
            for suffix, writer in writers.items():
                writer(staged_paths[stem + suffix])
            with acquire_file_lock(self.path / ".lock", wait=True):
                existing_paths, archive_directory = self._find_existing_files(stem, suffixes), None
                if existing_paths:
                    archive_directory = self._create_archive_directory(
                        existing_paths[-1].stat().st_mtime
                    )
                    # The JSON file is removed first and added last, so it marks a complete set.
                    for path in reversed(existing_paths):
                        path.replace(archive_directory / path.name)
                for name, staged_path in staged_paths.items():
                    staged_path.replace(self.path / name)
                if archive_directory and self._overwrite:
                    shutil.rmtree(archive_directory)
                    with suppress(OSError):
                        archive_directory.parent.rmdir()
                    archive_directory = None
        return PublishedFiles(tuple(self.path / name for name in staged_paths), archive_directory)

    def _find_existing_files(
        self, stem: str, suffixes: Iterable[str] = OUTPUT_SUFFIXES
    ) -> list[Path]:
        """Return the existing files named `stem` plus one of `suffixes` or an MPI rank."""
        # Under MPI, SimpleMC writes one numbered file for each process.
        rank_pattern = re.compile(rf"{re.escape(stem)}(_(?!1\.txt)\d{{1,3}}\.(txt|maxlike))")
        rank_suffixes = [
            match[1] for name in os.listdir(self.path) if (match := rank_pattern.fullmatch(name))
        ]
        paths = (self.path / (stem + suffix) for suffix in (*rank_suffixes, *suffixes))
        return [path for path in paths if path.is_file()]

    def _create_archive_directory(self, modification_time: float) -> Path:
        """Create a unique archive directory, named after the POSIX time `modification_time`."""
        # The files carry the stem. Repeating it here would exceed Windows' 259 characters.
        name = time.strftime("%Y%m%d-%H%M%S", time.localtime(modification_time))
        archive, copy_number = self.path / "earlier" / name, 1
        while archive.exists():
            copy_number += 1
            archive = archive.with_name(f"{name}-{copy_number}")
        archive.mkdir(parents=True)
        return archive


def _check_file_name(directory: Path, name: str) -> None:
    """Raise InputError unless a file called `name`, which must not exist, can be created.

    The limits depend on the file system and on Windows' settings, so only an attempt shows them.
    """
    path = directory / name
    try:
        path.touch(exist_ok=False)
        path.unlink()
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot create the output files, whose names have up to {len(name)} characters and "
            f"whose paths have up to {len(str(path.absolute()))}, such as {path}: "
            f"{getattr(error, 'strerror', error)}. Expected a valid name of at most 255 bytes and, "
            "on Windows without long paths, a path of at most 259 characters; "
            "shorten chainsdir or the name"
        ) from None
