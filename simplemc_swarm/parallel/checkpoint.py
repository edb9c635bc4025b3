"""Store completed work on disk, so that an interrupted run can resume."""

import glob
import itertools
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ..core.arrays import Array
from ..core.model_interface import BatchFunction
from ..core.storage import Arrays, acquire_file_lock, read_arrays, write_arrays

#: Minimum number of seconds between writes. A shorter run writes no checkpoint.
SAVE_INTERVAL_SECONDS = 2.0
#: The name of the chunk that holds the key, seed and fingerprint of the run.
_SETTINGS_CHUNK = "settings"


class Checkpoint:
    """A directory of named chunks of arrays. That of a different run is renamed, never deleted.

    Args:
        directory: The checkpoint directory.
        key: Identifies the settings of the run.
        seed: The seed of the run.
        accepts_any_seed: Whether a run with another seed may be resumed. The attribute `seed` is
            then the seed of that run.
    """

    def __init__(self, directory: Path, key: str, seed: int, accepts_any_seed: bool) -> None:
        self._directory, self._key, self.seed = directory, key, seed
        self._last_write_time = time.monotonic()
        self._pending: dict[str, Arrays | Callable[[], Arrays]] = {}
        #: Warnings about an earlier checkpoint.
        self.cautions: list[str] = []
        #: The directories with matching settings, by the fingerprint of their χ².
        self._candidates: dict[str, Path] = {}
        for candidate in sorted(directory.parent.glob(f"{glob.escape(directory.name)}*")):
            saved = read_arrays(candidate / f"{_SETTINGS_CHUNK}.npz")
            if saved and saved["key"] == key and (accepts_any_seed or saved["seed"] == self.seed):
                self.seed, accepts_any_seed = int(saved["seed"]), False
                self._candidates[str(saved["fingerprint"])] = candidate

    def confirm_fingerprint(self, fingerprint: str) -> None:
        """Select the checkpoint whose χ² has this `fingerprint`. Call it before `load_chunk`."""
        matching_directory = self._candidates.get(fingerprint)
        if self._directory.exists() and matching_directory != self._directory:
            self._move_to_backup()
        if matching_directory:
            matching_directory.rename(self._directory)
        else:
            settings = {"key": self._key, "seed": self.seed, "fingerprint": fingerprint}
            self._pending[_SETTINGS_CHUNK] = {
                name: np.array(value) for name, value in settings.items()
            }

    def _move_to_backup(self) -> None:
        """Rename the checkpoint directory of a different run, and record a warning."""
        backup_paths = (
            Path(f"{self._directory}.set-aside-{number}") for number in itertools.count(1)
        )
        backup_path = next(backup_path for backup_path in backup_paths if not backup_path.exists())
        self._directory.rename(backup_path)
        self.cautions.append(
            "an interrupted run had other settings, data, code or seed, so it was not resumed; "
            f"its checkpoint is now {backup_path}"
        )

    def load_chunk(self, name: str) -> Arrays | None:
        """Return the chunk `name`, or None if it is missing or corrupt and must be recomputed."""
        return read_arrays(self._directory / f"{name}.npz")

    def store_chunk(self, name: str, chunk: Arrays | Callable[[], Arrays]) -> None:
        """Queue a chunk for the next write. A callable `chunk` is evaluated only at that write."""
        self._pending[name] = chunk
        if time.monotonic() - self._last_write_time >= SAVE_INTERVAL_SECONDS:
            self.flush_chunks()

    def flush_chunks(self) -> None:
        """Write the pending chunks, unless only the settings are pending."""
        if self._pending.keys() - {_SETTINGS_CHUNK}:
            # If the disk is full, the checkpoint is lost but the run continues.
            with suppress(OSError):
                for name, chunk in self._pending.items():
                    write_arrays(
                        self._directory / f"{name}.npz", chunk() if callable(chunk) else chunk
                    )
            self._pending, self._last_write_time = {}, time.monotonic()


@contextmanager
def open_checkpoint(
    directory: Path, key: str, seed: int, accepts_any_seed: bool
) -> Iterator[Checkpoint | None]:
    """Yield a locked `Checkpoint`, or None if another process holds the lock.

    The directory is deleted if the block completes. If the block raises, the pending chunks are
    written and the directory is kept. The arguments are those of `Checkpoint`.
    """
    lock = directory.with_name(f".{directory.name}.lock")
    with acquire_file_lock(lock, wait=False) as is_acquired:
        if not is_acquired:
            yield None
            return
        try:
            checkpoint = Checkpoint(directory, key, seed, accepts_any_seed)
            try:
                yield checkpoint
            except BaseException:
                checkpoint.flush_chunks()
                raise
            shutil.rmtree(directory, ignore_errors=True)
        finally:
            with suppress(OSError):
                lock.unlink()


class Journal:
    """A log of the χ² of every batch, keyed by the batch number and a checksum of its points.

    A sampler is deterministic given its seed, so it resumes by replaying these values, and no other
    state needs to be saved.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._saved: dict[tuple[int, ...], Array] = {}
        self._unsaved: dict[tuple[int, ...], Array] = {}
        self._chunk_count = self._batch_count = 0
        #: The number of χ² evaluations that were read from the checkpoint.
        self.resumed_count = 0
        while chunk := checkpoint.load_chunk(f"journal-{self._chunk_count}"):
            batches = np.split(chunk["values"], chunk["sizes"].cumsum()[:-1])
            self._saved.update(zip(map(tuple, chunk["keys"].tolist()), batches, strict=True))
            self._chunk_count += 1

    def replay_batch(self, compute_chi2: BatchFunction, columns: Array) -> Array:
        """Return χ², (n,), at `columns`, (d, n): the saved values, or new ones that are logged."""
        self._batch_count += 1
        key = (self._batch_count, zlib.crc32(columns.tobytes()))
        if key in self._saved:
            self.resumed_count += columns.shape[1]
            return self._saved.pop(key)
        values = self._unsaved[key] = compute_chi2(columns)
        self._checkpoint.store_chunk(f"journal-{self._chunk_count}", self._pop_unsaved_chunk)
        return values

    def _pop_unsaved_chunk(self) -> Arrays:
        """Return the unsaved batches as one chunk, and start the next chunk."""
        unsaved, self._unsaved = self._unsaved, {}
        self._chunk_count += 1
        return {
            "keys": np.array(list(unsaved)),
            "sizes": np.array([len(values) for values in unsaved.values()]),
            "values": np.concatenate(list(unsaved.values())),
        }
