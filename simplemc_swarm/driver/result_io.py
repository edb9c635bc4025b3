"""Save a result, and rebuild the problem of a loaded one.

Both need the `problems` and `output` subpackages, which results cannot import directly.
"""

import os
from pathlib import Path

from ..core.arguments import require_path
from ..core.errors import InputError
from ..core.problem import Problem
from ..core.storage import expand_user_path
from ..inference.result import Result, is_result_of
from ..output.folder import Folder
from ..output.options import OutputSettings
from ..output.writers import build_result_writers
from ..problems.from_spec import rebuild_problem


def rebuild_result_problem(
    result: Result, datadir: str | os.PathLike[str] | None = None
) -> Problem | None:
    """Rebuild the problem from the spec of `result`; return None if that fails or differs."""
    problem = rebuild_problem(result.spec, datadir)
    return problem if problem and is_result_of(result, problem) else None


def save_result(result: Result, stem: str | os.PathLike[str], overwrite: bool | None) -> Path:
    """Write the files of `result` with the path prefix `stem`, and return the JSON file's path."""
    require_path("stem", stem)
    if (problem := result.problem) is None:
        raise InputError("this result's problem cannot be rebuilt, so copy its files instead")
    path = expand_user_path(os.fspath(stem).removesuffix(".json"))
    if path.is_dir():
        raise InputError(
            f"stem: expected a file name prefix such as {path / 'mine'}, got the directory {path}"
        )
    output_directory = Folder(path.parent, overwrite)
    output_directory.check([path.name])
    completed_result = result.with_derived().prepare_for_output(problem, with_derived=True)
    return output_directory.publish(
        path.name, build_result_writers(completed_result, problem, OutputSettings(), ())
    ).paths[-1]
