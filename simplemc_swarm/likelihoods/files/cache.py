"""The user's cache directory, which holds downloaded files and preprocessed data sets."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from ...core.arrays import Array
from ...core.storage import expand_user_path, read_arrays, write_arrays

#: The environment variable that overrides the cache directory.
CACHE_VARIABLE = "SIMPLEMC_SWARM_CACHE"
#: A part of every cache key. Increment it whenever the same inputs would give different arrays.
_FORMAT_VERSION = 1
#: Arrays with fewer bytes in total are faster to recompute than to read from the cache.
_MIN_CACHED_BYTES = 1 << 20


def get_cache_directory() -> Path:
    return expand_user_path(os.environ.get(CACHE_VARIABLE) or user_cache_path("simplemc_swarm"))


def load_or_compute_arrays(
    inputs: object, compute_arrays: Callable[[], dict[str, Array]]
) -> dict[str, Array]:
    """Return the arrays of `compute_arrays`, from the cache if they are in it.

    The cache only saves time, so a corrupt or read-only cache is not an error.

    Args:
        inputs: An object whose repr determines the arrays. It is hashed to form the cache key.
        compute_arrays: Returns the arrays by name, and is called on a cache miss.
    """
    key = hashlib.sha256(repr((_FORMAT_VERSION, inputs)).encode()).hexdigest()
    path = get_cache_directory() / "prepared" / f"{key}.npz"
    if cached_arrays := read_arrays(path):
        return cached_arrays
    arrays = compute_arrays()
    if sum(array.nbytes for array in arrays.values()) >= _MIN_CACHED_BYTES:
        with suppress(OSError):
            write_arrays(path, arrays)
    return arrays
