"""Serialization of a result to JSON, and loading it with its chain."""

import os
from pathlib import Path
from typing import Any

import msgspec

from .. import __version__
from ..core.arguments import require_path
from ..core.errors import InputError
from ..core.storage import expand_user_path
from ..inference.catalog import ANALYZER_CLASSES
from ..inference.result import Result

#: The version of the JSON layout. `load` rejects files with a higher version.
FORMAT_VERSION = 1


def encode_json(record: Any) -> str:
    """Return `record` as indented JSON, in which NaN and inf are null."""
    return (
        msgspec.json.format(msgspec.json.encode(record, enc_hook=_convert_to_builtin)).decode()
        + "\n"
    )


def _convert_to_builtin(value: Any) -> Any:
    """Convert a NumPy value to a list or number, and any other unsupported value to a string."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def serialize_result(result: Result) -> str:
    return encode_json(
        {"format_version": FORMAT_VERSION, "version": __version__, **result.to_record()}
    )


def load(path: str | os.PathLike[str]) -> Result:
    """Read a saved result.

    Args:
        path: Its JSON file, or the stem of its files. A chain must lie beside it.

    Returns:
        The result, of the kind that its analyzer gives.
    """
    require_path("path", path)
    stem = os.fspath(expand_user_path(path)).removesuffix(".json")
    try:
        record = msgspec.json.decode(Path(f"{stem}.json").read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"it was written by the newer version {record['version']}")
        name = record["analyzer"]
        result_class = ANALYZER_CLASSES[name].from_sections(name, {}).result_class
        return result_class.from_record(record, Path(f"{stem}_1.txt"))
    except OSError as error:
        raise InputError(
            f"cannot read {error.filename or error}: {error.strerror or 'it is missing'}"
        ) from None
    except (ValueError, KeyError, TypeError, IndexError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{stem}.json is not the whole result of one analyzer: {cause}") from None
